// The way back: from an inode to its path.
#include <charconv>

#include "fs/open_file.h"
#include "fs/path.h"
#include "fs/sharing.h"

namespace headpond::fs {
namespace {

// Builds a path from its end.
class Backwards {
 public:
  explicit Backwards(std::span<char> buffer) : buffer_(buffer), start_(buffer.size()) {}

  Status prepend(std::string_view name) {
    if (name.size() >= start_) return ENAMETOOLONG;
    start_ -= name.size() + 1;
    buffer_[start_] = '/';
    std::memcpy(&buffer_[start_ + 1], name.data(), name.size());
    return 0;
  }

  std::string_view text() const { return {buffer_.data() + start_, buffer_.size() - start_}; }

 private:
  std::span<char> buffer_;
  size_t start_;
};

// Requires the inode's lock, which keeps the entries that name it as they are.
bool names(const Volume& volume, Offset entry, const Handle& file) {
  const UnlockedRead unlocked;  // Any other entry may be reused meanwhile, but not for this inode.
  const Class of = volume.block_class(raw(entry) / kBlockBytes).get();
  return is_entry(of) && raw(entry) % bytes_of(of) == 0 && volume.at<Entry>(entry).inode.get() == file.id();
}

// Requires the inode's lock. Adds its name, and gives its directory.
Status prepend_name(const Volume& volume, const Handle& file, Offset hint, Backwards& path, Node& parent,
                    bool& deleted) {
  if (names(volume, hint, file)) {
    const InodeId directory = volume.at<Entry>(hint).parent.get();
    parent = make_node(directory, volume.shadow(directory).generation.get());
    return path.prepend(volume.at<Entry>(hint).name());
  }
  const Offset entry = file.shadow->entry.get();
  parent = file.shadow->parent.get();
  deleted = deleted || file.inode->links.get() == 0 || entry == Offset::kNone;
  if (entry != Offset::kNone) return path.prepend(volume.at<Entry>(entry).name());
  char number[24] = "#";
  return path.prepend({number, std::to_chars(number + 1, std::end(number), raw(file.id())).ptr});
}

// A file's home knows only one directory that it may be in, so asking may not help.
constexpr unsigned kMaxAsksForEntry = 3;

bool is_named_elsewhere(const Volume& volume, const Handle& file, Offset hint) {
  return file.inode->keeping.get() != Inode::kByName && file.shadow->entry.get() == Offset::kNone &&
         file.inode->links.get() != 0 && !names(volume, hint, file);
}

Result<FoundPath> trace(Session& session, const Node start, Offset hint, std::span<char> buffer) {
  Backwards path(buffer);
  bool deleted = false;
  for (Node node = start; node != session.volume().root(); hint = Offset::kNone) {
    unsigned asks_left = kMaxAsksForEntry;
    const Status error = with_inode(session, node, [&](const Handle& file) {
      if (is_named_elsewhere(session.volume(), file, hint) && asks_left-- != 0)
        return want_lease(session, Lease::kEntry, node, Need::kRead);
      return prepend_name(session.volume(), file, hint, path, node, deleted);
    });
    if (error == ENOENT && node != start) return FoundPath{path.text(), true};
    if (error != 0) return Error{error};
  }
  return FoundPath{path.text(), deleted};
}

}  // namespace

Result<FoundPath> path_of(Session& session, Node node, std::span<char> buffer) {
  return trace(session, node, Offset::kNone, buffer);
}

Result<FoundPath> path_of(Session& session, Description description, std::span<char> buffer) {
  const OpenFile& record = record_of(session.volume(), description);
  return trace(session, record.node.get(), record.entry.get(), buffer);
}

}  // namespace headpond::fs
