#include <fcntl.h>

#include "fs/attributes.h"
#include "fs/description.h"
#include "fs/file.h"
#include "fs/finally.h"
#include "fs/lending.h"
#include "fs/names.h"
#include "fs/shared_contents.h"
#include "fs/version.h"
#include "fs/xattr.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/base/volume_access.h"
#include "services/staging/store.h"

namespace headpond::services {
namespace {

constexpr size_t kEntriesAtOnce = 512;
constexpr size_t kMaxLentRuns = 64;  // A network is slower with more pieces than a copy is.

fs::Description description(Store::Handle handle) { return static_cast<fs::Description>(handle); }

template <typename Call>
Status read_sized(std::string& bytes, const Call& call) {
  Result<size_t> size = call(std::span<char>());
  if (!size) return size.error();
  bytes.resize(*size);
  if (*size > 0) size = call(std::span<char>(bytes));
  if (size) bytes.resize(*size);
  return size.error();
}

class VolumeStore final : public Store {
 public:
  VolumeStore(fs::Volume& volume, fs::Holder holder, std::string mount_path, AmendVersion amend)
      : volume_(volume),
        holder_(holder),
        mount_path_(std::move(mount_path)),
        amend_(std::move(amend)),
        who_(own_credentials()) {
    who_.privileged = true;
  }

  Status resolve(std::string& text) override {
    fs::Path path(volume_.root(), text);
    Result<fs::Node> node = fs::resolve(session(), who_, path, fs::Follow::kYes);
    while (node.error() == fs::kLeftVolume) {
      if (!is_within(path.text, mount_path_)) return fs::kLeftVolume;
      path.start = volume_.root();
      path.text.remove_prefix(mount_path_.size());
      node = fs::resolve(session(), who_, path, fs::Follow::kYes);
    }
    if (!node) return node.error() == ENOENT ? 0 : node.error();
    if (path.links_followed == 0) return 0;
    char buffer[fs::kMaxPathBytes];
    const Result<fs::FoundPath> found = fs::path_of(session(), *node, buffer);
    if (!found || found->deleted) return found ? ENOENT : found.error();
    text = found->text.empty() ? "." : std::string(found->text.substr(1));
    return 0;
  }
  bool is_off_limits(const std::string& /*path*/) override { return false; }

  Result<Handle> open_path(const std::string& text, bool make) override {
    std::string walked;
    for (const std::string& name : make ? split(text, "/") : std::vector<std::string>()) {
      fs::Path path(volume_.root(), walked.append("/").append(name));
      const Status status = fs::make_node(session(), who_, path, S_IFDIR | 0755).error();
      if (status != 0 && status != EEXIST) return fs::Error{status};
    }
    return open_from(volume_.root(), text, O_RDONLY | O_DIRECTORY, 0);
  }
  Result<Handle> open(Handle directory, const std::string& name, int flags, mode_t mode) override {
    return open_from(node(directory), name, flags | O_NOFOLLOW, mode);
  }
  Status close(Handle handle) override {
    const Status status = fs::publish(session(), description(handle));
    fs::release(session(), description(handle), holder_);
    return status;
  }

  Status stat(Handle handle, const std::string& name, struct stat& result) override {
    const Result<fs::Node> found = find(handle, name);
    return found ? fs::stat(session(), *found, result) : found.error();
  }
  Status version(Handle handle, const std::string& name, bool find_writer, Version& result) override {
    const Result<fs::Node> found = find(handle, name);
    if (!found) return found.error();
    result = {.identity = fs::raw(*found)};
    const Status status = fs::stat(session(), *found, result.attributes);
    // A node's copy of a shared inode may go, and come again as another.
    if (fs::is_shared(fs::Handle(volume_, *found))) result.identity = result.attributes.st_ino;
    if (status != 0 || !S_ISREG(result.attributes.st_mode)) return status;
    const auto is_written = [&] {
      return result.has_writer = find_writer && *fs::has_writer(session(), *found);
    };
    // First so as not to hold a writer up, and again because one may have come meanwhile.
    if (is_written()) return 0;
    const Result<fs::FileVersion> version = fs::version_of(session(), *found);
    if (!version || is_written()) return version.error();
    result.changes = version->changes;
    result.was_mapped = version->was_mapped;
    if (amend_ && fs::is_shared(fs::Handle(volume_, *found))) {
      if (const Status error = amend_(*found, find_writer, result)) return error;
    }
    return fs::stat(session(), *found, result.attributes);
  }
  Status set_owner(Handle handle, const std::string& name, uid_t uid, gid_t gid) override {
    const Result<fs::Node> found = find(handle, name);
    if (found && is_persistent() && *found == volume_.root()) return 0;
    return found ? fs::set_owner(session(), own_credentials(), *found, uid, gid) : found.error();
  }
  Status set_mode(Handle handle, const std::string& name, mode_t mode) override {
    const Result<fs::Node> found = find(handle, name);
    if (!found || !is_persistent())
      return found ? fs::set_mode(session(), who_, *found, mode) : found.error();
    // A colleague's directory that we copy into keeps its mode.
    const Status status =
        *found == volume_.root() ? 0 : fs::set_mode(session(), own_credentials(), *found, mode);
    return status == EPERM ? 0 : status;
  }
  Status set_times(Handle handle, const std::string& name, timespec accessed, timespec modified) override {
    const Result<fs::Node> found = find(handle, name);
    return found ? fs::set_times(session(), who_, *found, accessed, modified) : found.error();
  }
  Status get_attributes(Handle handle, std::vector<Attribute>& attributes) override {
    std::string names;
    const Status listed = read_sized(
        names, [&](std::span<char> bytes) { return fs::list_xattrs(session(), who_, node(handle), bytes); });
    if (listed != 0) return listed;
    for (const std::string& name : split(names, std::string_view("\0", 1))) {
      std::string value;
      const Status status = get_attribute(handle, name, value);
      if (status == 0) attributes.push_back({name, std::move(value)});
      if (status != 0 && status != ENODATA) return status;
    }
    return 0;
  }
  Status get_attribute(Handle handle, const std::string& key, std::string& value) override {
    return read_sized(value, [&](std::span<char> bytes) {
      return fs::get_xattr(session(), who_, node(handle), key, bytes);
    });
  }
  Status set_attribute(Handle handle, const Attribute& attribute) override {
    return fs::set_xattr(session(), who_, node(handle), attribute.name, attribute.value, 0);
  }

  Status list(Handle directory, std::vector<Entry>& entries) override {
    entries.clear();
    const auto take = [&](const fs::DirectoryEntry& entry) {
      if (entries.size() == kEntriesAtOnce) return false;
      entries.push_back({std::string(entry.name), entry.type, entry.next});
      return true;
    };
    const uint64_t position = fs::offset_of(session(), description(directory));
    const Result<uint64_t> next = fs::read_directory(session(), node(directory), position, take);
    if (next) fs::set_offset(session(), description(directory), *next);
    return next.error();
  }
  Status seek_directory(Handle directory, uint64_t position) override {
    return fs::seek(session(), description(directory), static_cast<int64_t>(position), SEEK_SET).error();
  }
  Status read_link(Handle directory, const std::string& name, std::string& target) override {
    const Result<fs::Node> found = find(directory, name);
    if (!found) return found.error();
    char buffer[fs::kMaxPathBytes];
    const Result<size_t> size = fs::read_link(session(), *found, buffer);
    if (size) target.assign(buffer, *size);
    return size.error();
  }
  Status make_node(Handle directory, const std::string& name, mode_t mode, dev_t device) override {
    fs::Path path(node(directory), name);
    if (is_persistent() && (S_ISCHR(mode) || S_ISBLK(mode)) && !own_credentials().privileged) return EPERM;
    return fs::make_node(session(), who_, path, mode, device).error();
  }
  Status make_symlink(Handle directory, const std::string& name, const std::string& target) override {
    fs::Path path(node(directory), name);
    return fs::make_symlink(session(), who_, path, target).error();
  }
  Status link(Handle from, const std::string& text, Handle directory, const std::string& name) override {
    const Result<fs::Node> found = find(from, text);
    fs::Path path(node(directory), name);
    return found ? fs::link(session(), who_, *found, path) : found.error();
  }
  Status rename(Handle directory, const std::string& from, const std::string& to, unsigned flags) override {
    fs::Path from_path(node(directory), from);
    fs::Path to_path(node(directory), to);
    return fs::rename(session(), who_, from_path, to_path, flags);
  }
  Status unlink(Handle directory, const std::string& name) override {
    fs::Path path(node(directory), name);
    return fs::unlink(session(), who_, path);
  }
  Status remove_directory(Handle directory, const std::string& name) override {
    fs::Path path(node(directory), name);
    return fs::remove_directory(session(), who_, path);
  }

  Result<Range> find_data(Handle file, uint64_t offset) override {
    const Result<uint64_t> start = fs::seek(session(), description(file), offset, SEEK_DATA);
    const Result<uint64_t> end = start ? fs::seek(session(), description(file), *start, SEEK_HOLE) : start;
    if (!end) return fs::Error{end.error()};
    return Range{*start, *end};
  }
  Result<size_t> read(Handle file, std::span<char> buffer, uint64_t offset) override {
    const iovec piece{buffer.data(), buffer.size()};
    return fs::read(session(), description(file), {&piece, 1}, offset);
  }
  Result<size_t> write(Handle file, std::span<const char> bytes, uint64_t offset) override {
    const iovec piece{const_cast<char*>(bytes.data()), bytes.size()};
    return fs::write(session(), description(file), {&piece, 1}, offset);
  }
  Status truncate(Handle file, uint64_t size) override {
    return fs::truncate(session(), description(file), size);
  }

  Status lend(Handle file, Range range, Loan loan, fs::Callback<Status(Memory)> use) override {
    if (const Status status = fs::pin(session(), description(file), holder_)) return status;
    const fs::Finally unpin{[&] { fs::unpin(session(), description(file), holder_); }};
    std::vector<std::span<char>> runs;
    const auto take = [&](const fs::MappedRun& run) {
      runs.emplace_back(volume_.pool_base() + run.pool_offset, run.length);
      return runs.size() > kMaxLentRuns ? ENOTSUP : 0;
    };
    const uint64_t length = range.end - range.start;
    const auto borrow = loan == Loan::kToRead ? fs::lend_to_read : fs::lend_to_write;
    Status status = borrow(session(), description(file), range.start, length, take);
    if (status == 0) status = use(runs);
    if (status != 0 || loan == Loan::kToRead) return status;
    return fs::finish_lent_write(session(), description(file), range.start, length);
  }

  void start_sync(Handle /*file*/, Range /*range*/) override {}
  void drop_cache(Handle /*file*/) override {}
  Status write_back(Handle /*file*/, Range /*range*/) override { return 0; }
  Status sync(Handle handle) override { return fs::sync(session(), description(handle)); }
  bool can_sync_all(Handle /*handle*/) override { return true; }
  Status sync_all(Handle /*handle*/) override { return volume_.sync(); }

 private:
  fs::Session& session() { return session_of(volume_); }
  // Then the verifier refuses what our user could not have done, and the root's group and mode share the
  // buffer.
  bool is_persistent() const { return volume_.access() == fs::Access::kCheckpointed; }
  fs::Node node(Handle handle) { return fs::node_of(session(), description(handle)); }

  Result<fs::Node> find(Handle handle, const std::string& name) {
    if (name.empty()) return node(handle);
    fs::Path path(node(handle), name);
    return fs::resolve(session(), who_, path, fs::Follow::kNo);
  }

  Result<Handle> open_from(fs::Node start, const std::string& text, int flags, mode_t mode) {
    fs::Path path(start, text);
    const Result<fs::Description> opened = fs::open(session(), who_, holder_, path, flags, mode);
    if (!opened) return fs::Error{opened.error() == fs::kSpecialFile ? ENXIO : opened.error()};
    return static_cast<Handle>(*opened);
  }

  fs::Volume& volume_;
  fs::Holder holder_;
  std::string mount_path_;
  AmendVersion amend_;
  fs::Credentials who_;
};

}  // namespace

std::unique_ptr<Store> make_volume_store(fs::Volume& volume, fs::Holder holder, std::string mount_path,
                                         AmendVersion amend) {
  return std::make_unique<VolumeStore>(volume, holder, std::move(mount_path), std::move(amend));
}

fs::Node node_of(fs::Volume& volume, Store::Handle handle) {
  return fs::node_of(session_of(volume), description(handle));
}

}  // namespace headpond::services
