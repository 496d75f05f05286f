// Making, removing, renaming and listing names.
#include <dirent.h>

#include <cstdio>

#include "client/calls.h"
#include "client/gate.h"
#include "client/location.h"
#include "client/process_link.h"
#include "fs/attributes.h"
#include "fs/description.h"
#include "fs/names.h"

namespace headpond::client::calls {
namespace {

mode_t permitted(mode_t mode) { return mode & ~context().umask.load(std::memory_order_relaxed); }

long make(const Request& request, mode_t mode, dev_t device) {
  return with_path(request, fs::Follow::kNo, [&](fs::Path& path) {
    return as_result(fs::make_node(self.session, self.credentials, path, permitted(mode), device).error());
  });
}

// Follows a path until it is outside, or until `walk` succeeds inside.
template <typename Walk>
long settle(Location& location, const Walk& walk) {
  while (location.inside()) {
    const fs::Status status = walk(location.path());
    if (status != fs::kLeftVolume) return as_result(status);
    if (const long failure = location.leave_volume()) return failure;
  }
  return 0;
}

fs::Status walk_to_parent(fs::Path& path) { return fs::resolve_parent(self.session, self.credentials, path); }

// Serves a call on two paths. `act` runs if both are inside. As in Linux, a fault in the first is reported
// before one in the second, and either before EXDEV. The first must exist if `needs_first`.
template <typename Act>
[[gnu::always_inline]] inline long with_two_paths(const Request& request, Location& from, Location& to,
                                                  bool needs_first, const Act& act) {
  const auto walk_first = [&](fs::Path& path) {
    return needs_first ? fs::resolve(self.session, self.credentials, path, from.follow()).error()
                       : walk_to_parent(path);
  };
  if (const long status = from.locate()) return status;
  for (long second = to.locate();;) {
    if (const long status = settle(from, walk_first)) return status;
    if (second == 0) second = settle(to, walk_to_parent);
    if (from.inside() && second != 0) return second;
    if (from.inside() && to.inside()) {
      const long result = act();
      return result == -fs::kLeftVolume ? kRestart : result;  // A link was swapped in since the walk.
    }
    // One that seems outside may yet lead in through a link. With FUSE the kernel can judge that.
    if (second != 0 || from.inside() || to.inside()) {
      Location& outer = from.inside() ? to : from;
      // Asked first, since the search spells out links, and one in /proc may name a deleted file.
      const long outside = outer.check_outside(needs_first && &outer == &from);
      if (!settings.mounted && outer.find_way_in()) continue;
      if (outside != 0) return outside;
      if (second != 0 || !settings.mounted) return second != 0 ? second : -EXDEV;
    }
    hook::Call call = request.call;
    if (const long status = from.fill_in(call)) return status;
    if (const long status = to.fill_in(call)) return status;
    if (settings.mounted && !from.rewritten() && !to.rewritten()) return kPassOn;
    const long result = call_kernel_on_paths(call);
    if (!met_mount_file(request, result) || !(from.find_way_in() || to.find_way_in())) return result;
  }
}

long copy_link_text(std::span<char> buffer, std::initializer_list<std::string_view> parts) {
  size_t length = 0;
  for (const std::string_view part : parts) {
    const size_t taken = std::min(part.size(), buffer.size() - length);
    std::copy_n(part.data(), taken, buffer.data() + length);
    length += taken;
  }
  return static_cast<long>(length);
}

// Returns kPassOn unless the path is a link in /proc to a file of ours.
[[gnu::noinline]] long read_process_link(const char* text, std::span<char> buffer) {
  const auto link = parse_process_link(text);
  if (!link || link->alias || link->rest[0] != '\0') return kPassOn;
  const auto target = borrow_link_target(*link);
  if (!target) return as_result(target.error());
  if (*target == fs::Description::kNone) return kPassOn;
  char room[fs::kMaxPathBytes];
  const auto found = link->number == AT_FDCWD
                         ? fs::path_of(self.session, fs::node_of(self.session, *target), room)
                         : fs::path_of(self.session, *target, room);
  if (!found) return as_result(found.error());
  return copy_link_text(buffer, {settings.mount(), found->text, found->deleted ? " (deleted)" : ""});
}

// Both of the kernel's records begin alike. The old one has the type in its last byte, the new before the
// name.
size_t put_entry(const fs::DirectoryEntry& entry, bool old_layout, std::span<char> room) {
  const size_t length = round_up(offsetof(dirent64, d_name) + entry.name.size() + 1, alignof(dirent64));
  if (length > room.size()) return 0;
  const struct {
    uint64_t inode, next;
    uint16_t length;
  } head{entry.inode_number, entry.next, static_cast<uint16_t>(length)};
  constexpr size_t kHeadBytes = offsetof(dirent64, d_type);
  std::memcpy(room.data(), &head, kHeadBytes);
  char* name = room.data() + kHeadBytes + (old_layout ? 0 : 1);
  std::memcpy(name, entry.name.data(), entry.name.size());
  name[entry.name.size()] = '\0';
  room[old_layout ? length - 1 : kHeadBytes] = static_cast<char>(entry.type);
  return length;
}

}  // namespace

long make_directory(const Request& request) {
  return make(request, S_IFDIR | (request.after_operand<mode_t>(0) & (ACCESSPERMS | S_ISVTX)), 0);
}

long make_node(const Request& request) {
  mode_t mode = request.after_operand<uint16_t>(0);
  if ((mode & S_IFMT) == 0) mode |= S_IFREG;
  if (S_ISDIR(mode)) return -EPERM;
  const bool is_device = S_ISCHR(mode) || S_ISBLK(mode);
  if (!is_device && !S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode)) return -EINVAL;
  return make(request, mode, is_device ? request.after_operand<uint32_t>(1) : 0);
}

long make_symlink(const Request& request) {
  return with_path(request, fs::Follow::kNo, [&](fs::Path& path) -> long {
    const std::string_view target = request.argument<const char*>(0);
    if (target.empty()) return -ENOENT;
    if (target.size() >= fs::kMaxPathBytes) return -ENAMETOOLONG;
    return as_result(fs::make_symlink(self.session, self.credentials, path, target).error());
  });
}

long link(const Request& request) {
  const int flags = request.flags();
  if ((flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) != 0) return -EINVAL;
  const fs::Follow follow = (flags & AT_SYMLINK_FOLLOW) != 0 ? fs::Follow::kYes : fs::Follow::kNo;
  Location from(request, request.rule.first, follow, (flags & AT_EMPTY_PATH) != 0);
  Location to(request, request.rule.second, fs::Follow::kNo, false);
  return with_two_paths(request, from, to, true, [&] {
    return act_on_path(from.path(), self.credentials, follow, [&](fs::Node target) {
      return as_result(fs::link(self.session, self.credentials, target, to.path()));
    });
  });
}

long unlink(const Request& request) {
  const int flags = request.flags();
  if ((flags & ~AT_REMOVEDIR) != 0) return -EINVAL;
  return with_path(request, fs::Follow::kNo, [&](fs::Path& path) {
    return as_result(flags != 0 ? fs::remove_directory(self.session, self.credentials, path)
                                : fs::unlink(self.session, self.credentials, path));
  });
}

long rename(const Request& request) {
  const auto flags = static_cast<unsigned>(request.flags());
  if ((flags & RENAME_EXCHANGE) != 0 && flags != RENAME_EXCHANGE) return -EINVAL;
  Location from(request, request.rule.first, fs::Follow::kNo, false);
  Location to(request, request.rule.second, fs::Follow::kNo, false);
  return with_two_paths(request, from, to, false, [&] {
    return as_result(fs::rename(self.session, self.credentials, from.path(), to.path(), flags));
  });
}

long read_link(const Request& request) {
  const int size = request.after_operand<int>(1);
  if (size <= 0) return -EINVAL;
  const auto buffer = [&] { return request.array<char>(request.rule.first.last() + 1, size); };
  const char* text = request.argument<const char*>(request.rule.first.path);
  if (text[0] == '/' && may_be_process_link(text)) {
    if (const long result = read_process_link(text, buffer()); result != kPassOn) return result;
  }
  const long result = with_path(request, fs::Follow::kNo, [&](fs::Path& path) {
    return act_on_path(path, self.credentials, fs::Follow::kNo,
                       [&](fs::Node node) { return as_result(fs::read_link(self.session, node, buffer())); });
  });
  return result == -EINVAL && text[0] == '\0' ? -ENOENT : result;
}

long read_directory(const Request& request) {
  const std::span buffer = request.array<char>(1, request.argument<unsigned>(2));
  const bool old_layout = request.call.number == SYS_getdents;
  return with_description(request.argument<int>(0), [&](fs::Description description) -> long {
    if (is_path_only(description)) return -EBADF;
    if (!S_ISDIR(fs::type_of(self.session, description))) return -ENOTDIR;
    size_t filled = 0;
    bool full = false;
    const auto take = [&](const fs::DirectoryEntry& entry) {
      const size_t length = put_entry(entry, old_layout, buffer.subspan(filled));
      filled += length;
      full = length == 0;
      return !full;
    };
    const auto position = fs::read_directory(self.session, fs::node_of(self.session, description),
                                             fs::offset_of(self.session, description), take);
    if (!position) return as_result(position.error());
    fs::set_offset(self.session, description, *position);
    return full && filled == 0 ? -EINVAL : static_cast<long>(filled);
  });
}

}  // namespace headpond::client::calls
