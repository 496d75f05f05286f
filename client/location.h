// Which side of the buffer's edge a path is on, as it is followed back and forth across it.
#pragma once

#include <sys/stat.h>

#include <new>

#include "client/open_file.h"
#include "client/settings.h"
#include "client/stand_in.h"
#include "fs/path.h"

namespace headpond::client {

// Whether an absolute path may lead through one of /proc's links to a descriptor or a working directory.
[[gnu::always_inline]] inline bool may_be_process_link(const char* text) {
  if (text[1] == 'd') {
    return text[2] == 'e' && text[3] == 'v' && text[4] == '/' &&
           ((text[5] == 'f' && text[6] == 'd') || (text[5] == 's' && text[6] == 't'));
  }
  return text[1] == 'p' && text[2] == 'r' && text[3] == 'o' && text[4] == 'c' && text[5] == '/';
}

// As skip_mount, for a path relative to a working directory above the mount path. See Context::way_to_mount.
[[gnu::always_inline]] inline const char* skip_way_to_mount(const char* text, uint32_t way) {
  return skip_mount(text[0] == '.' && text[1] == '/' ? text + 2 : text, way);
}

// One path operand of a call. Methods that return long give 0 or a negative errno.
class Location {
 public:
  // `follow` is for the last component. An empty path names the descriptor itself if `may_be_empty`.
  Location(const Request& request, Operand operand, fs::Follow follow, bool may_be_empty)
      : request_(request), operand_(operand), follow_(follow), may_be_empty_(may_be_empty) {}

  [[gnu::always_inline]] long locate() {
    if (self.workspace == nullptr && !make_workspace()) [[unlikely]]
      return -ENOMEM;
    Workspace::Room& room = self.workspace->rooms[operand_.path != request_.rule.first.path];
    path_ = new (&room.inside) fs::Path(fs::Node::kNone, {});
    buffer_ = room.outside;
    const char* text = request_.argument<const char*>(operand_.path);
    directory_ = request_.descriptor(operand_);
    if (text != nullptr && text[0] == '/') {
      if (const char* rest = skip_mount(text)) {
        const long status = enter_at_root(rest);
        return settings.mount_bytes + path_->text.size() >= fs::kMaxPathBytes ? -ENAMETOOLONG : status;
      }
    }
    return locate_slowly(text);
  }

  fs::Follow follow() const { return follow_; }
  bool inside() const { return inside_; }
  fs::Path& path() { return *path_; }  // While inside.

  // The descriptor of ours that the path began at, or -1.
  int origin() const { return origin_; }

  // After the volume has answered kLeftVolume.
  long leave_volume();

  // While outside, and without FUSE: looks for a way in that the kernel cannot take, such as a symbolic link.
  bool find_way_in();

  // While outside: the kernel's error in walking to the last component, or through it if `whole`.
  long check_outside(bool whole);

  // Puts the path into a call for the kernel. If it is inside, that needs FUSE.
  long fill_in(hook::Call& call);
  bool rewritten() const { return rewritten_; }

 private:
  [[gnu::always_inline]] long enter_at(fs::Node start, const char* rest) {
    path_->start = start;
    path_->text = rest;
    inside_ = true;
    return 0;
  }

  [[gnu::always_inline]] long enter_at_root(const char* rest) {
    if (const fs::Status status = connect()) return not_connected(status);
    return enter_at(process.volume.root(), rest);
  }

  [[gnu::cold]] static bool make_workspace();
  static long not_connected(fs::Status status);
  long locate_slowly(const char* text);
  long classify(const char* text);
  long classify_relative(const char* text);
  long classify_process_link(const char* text);
  long enter_at_descriptor(int number, const char* rest);
  bool rewrite(std::string_view head, std::string_view tail);

  const Request& request_;
  Operand operand_;
  fs::Follow follow_;
  bool may_be_empty_;
  bool inside_ = false;
  bool rewritten_ = false;
  int origin_ = -1;
  int directory_ = AT_FDCWD;       // What `outside_` is relative to.
  const char* outside_ = nullptr;  // The user's text, or `buffer_`.
  fs::Path* path_ = nullptr;       // These two are in the thread's workspace, from locate() on.
  char* buffer_ = nullptr;
};

// Gives the kernel a call whose path is outside. Returns kPassOn if libc may as well make it.
long ask_kernel(const Request& request, Location& location);

// Whether the kernel's answer may come from meeting the regular file that is at the mount path without FUSE.
[[gnu::always_inline]] inline bool met_mount_file(const Request& request, long result) {
  if (settings.mounted) return false;
  if (result != 0) return result == -ENOTDIR;
  const long number = request.call.number;
  if (number == SYS_statx) return request.argument<const struct statx*>(4)->stx_ino == settings.mount_inode;
  if (number != SYS_stat && number != SYS_lstat && number != SYS_newfstatat) return false;
  const auto* found = request.after_operand<const struct stat*>(0);
  return settings.is_mount_file(found->st_dev, found->st_ino);
}

// Serves a call on one path: `inside` gets the fs::Path, and `outside` makes the call in the kernel.
template <typename Inside, typename Outside>
[[gnu::always_inline]] inline long follow_path(const Request& request, Location& location,
                                               const Inside& inside, const Outside& outside) {
  for (long status = location.locate();;) {
    if (status != 0) return status;
    if (location.inside()) [[likely]] {
      const long result = inside(location.path());
      if (result != -fs::kLeftVolume) [[likely]]
        return result;
      status = location.leave_volume();
    } else {
      const long result = outside();
      if (!met_mount_file(request, result) || !location.find_way_in()) return result;
    }
  }
}

template <typename Inside>
[[gnu::always_inline]] inline long with_path(const Request& request, fs::Follow follow,
                                             const Inside& inside) {
  Location location(request, request.rule.first, follow, (request.flags() & AT_EMPTY_PATH) != 0);
  return follow_path(request, location, inside, [&] { return ask_kernel(request, location); });
}

inline fs::Follow follow_of(const Request& request) {
  return (request.flags() & AT_SYMLINK_NOFOLLOW) != 0 ? fs::Follow::kNo : fs::Follow::kYes;
}

// Calls `act` with the inode that a path names. If that is gone by then, the name may have been given to
// another by a rename, so it is looked up again.
template <typename Act>
[[gnu::always_inline]] inline long act_on_path(fs::Path& path, const fs::Credentials& who, fs::Follow follow,
                                               const Act& act) {
  for (fs::Node gone = fs::Node::kNone;;) {
    const auto node = fs::resolve(self.session, who, path, follow);
    if (!node) return as_result(node.error());
    if (*node == gone) return -ENOENT;
    const long result = act(*node);
    if (result != -ENOENT) return result;
    gone = *node;
  }
}

// The inode of a descriptor that gives access to it, as fchmod and its kin want.
long node_of_open_file(int number, fs::Node& node);

// Calls `act` with the inode that the call's first operand names, be that a path or a descriptor.
template <typename Act>
[[gnu::always_inline]] inline long with_node(const Request& request, const Act& act) {
  const Operand operand = request.rule.first;
  if (operand.path < 0) {
    fs::Node node{};
    const long status = node_of_open_file(request.descriptor(operand), node);
    return status != 0 ? status : act(node);
  }
  const fs::Follow follow = follow_of(request);
  return with_path(request, follow,
                   [&](fs::Path& path) { return act_on_path(path, self.credentials, follow, act); });
}

}  // namespace headpond::client
