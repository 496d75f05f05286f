#include "fs/attributes.h"

#include <sys/syscall.h>

#include <algorithm>
#include <vector>

#include "fs/file.h"
#include "fs/sharing.h"
#include "fs/xattr.h"
#include "services/fuse/call.h"
#include "services/fuse/caller.h"

namespace headpond::services {
namespace {

void reply_with_attributes(const Call& call, fs::Node node, bool in_passing) {
  struct stat attributes {};
  const fs::Status status = in_passing ? fs::stat_in_passing(call.session, node, attributes)
                                       : fs::stat(call.session, node, attributes);
  if (status != 0) return call.reply(status);
  fuse_reply_attr(call.request, &attributes, 0);
}

// Where the kernel checks modes, it asks for the attributes of each directory on a path just as it does for
// stat. Only the caller's system call can tell that nobody will see a shared directory's times.
bool is_only_passing(const Call& call, fs::Node node) {
  if (!call.system.kernel_checks_modes ||
      !fs::has_any(fs::Handle(call.system.volume, node), fs::Shadow::kLacksSummary)) {
    return false;
  }
  const long number = call_of(call.thread(), std::chrono::milliseconds(20)).number;
  constexpr long kShowNoTimes[] = {
      SYS_openat,    SYS_mkdirat,   SYS_mknodat,    SYS_symlinkat, SYS_linkat,  SYS_unlinkat,
      SYS_renameat2, SYS_faccessat, SYS_readlinkat, SYS_chdir,     SYS_execve,
#ifdef SYS_open
      SYS_open,      SYS_creat,     SYS_mkdir,      SYS_rmdir,     SYS_symlink, SYS_link,
      SYS_unlink,    SYS_rename,    SYS_renameat,   SYS_access,    SYS_readlink
#endif
  };
  return std::ranges::count(kShowNoTimes, number) != 0;
}

void get_attributes(fuse_req_t request, fuse_ino_t id, fuse_file_info* /*info*/) {
  const Call call(request);
  reply_with_attributes(call, call.node(id), is_only_passing(call, call.node(id)));
}

timespec time_to_set(int changes, int given, int now, timespec time) {
  if ((changes & now) != 0) return {0, UTIME_NOW};
  return (changes & given) != 0 ? time : timespec{0, UTIME_OMIT};
}

void set_attributes(fuse_req_t request, fuse_ino_t id, struct stat* wanted, int changes,
                    fuse_file_info* info) {
  const Call call(request);
  const fs::Node node = call.node(id);
  const auto changing = [&](int which) { return (changes & which) != 0; };
  fs::Status status = 0;
  if (changing(FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) {
    status = fs::set_owner(call.session, call.who, node, changing(FUSE_SET_ATTR_UID) ? wanted->st_uid : -1,
                           changing(FUSE_SET_ATTR_GID) ? wanted->st_gid : -1);
  }
  if (status == 0 && changing(FUSE_SET_ATTR_MODE)) {
    status = fs::set_mode(call.session, call.who, node, wanted->st_mode & ALLPERMS);
  }
  if (status == 0 && changing(FUSE_SET_ATTR_SIZE)) {
    status = info != nullptr ? fs::truncate(call.session, *open_file_of(info).use(), wanted->st_size)
                             : fs::truncate(call.session, call.who, node, wanted->st_size);
  } else if (status == 0 && changing(FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)) {
    status =
        fs::set_times(call.session, call.who, node,
                      time_to_set(changes, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wanted->st_atim),
                      time_to_set(changes, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wanted->st_mtim));
  }
  if (status != 0) return call.reply(status);
  reply_with_attributes(call, node, true);  // The kernel keeps none of them for a stat.
}

void check_access(fuse_req_t request, fuse_ino_t id, int wanted) {
  const Call call(request);
  call.reply(fs::access(call.session, call.who, call.node(id), wanted));
}

void describe_volume(fuse_req_t request, fuse_ino_t /*id*/) {
  const Call call(request);
  call.system.closings.wait();  // The preload counts on this: see fs/bridge.h.
  struct statfs volume {};
  call.system.volume.describe(volume);
  struct statvfs reply {};
  reply.f_bsize = volume.f_bsize;
  reply.f_frsize = volume.f_frsize;
  reply.f_blocks = volume.f_blocks;
  reply.f_bfree = volume.f_bfree;
  reply.f_bavail = volume.f_bavail;
  reply.f_files = volume.f_files;
  reply.f_ffree = volume.f_ffree;
  reply.f_namemax = volume.f_namelen;
  fuse_reply_statfs(request, &reply);
}

// A buffer of no size asks how large one is needed.
void reply_with_bytes(const Call& call, const std::vector<char>& buffer, fs::Result<size_t> length) {
  if (!length) return call.reply(length.error());
  if (buffer.empty()) {
    fuse_reply_xattr(call.request, *length);
  } else {
    fuse_reply_buf(call.request, buffer.data(), *length);
  }
}

void get_xattr(fuse_req_t request, fuse_ino_t id, const char* name, size_t size) {
  const Call call(request);
  std::vector<char> value(size);
  reply_with_bytes(call, value, fs::get_xattr(call.session, call.who, call.node(id), name, value));
}

void list_xattrs(fuse_req_t request, fuse_ino_t id, size_t size) {
  Call call(request);
  call.who.privileged = call.who.uid == 0;  // The kernel does not filter the list.
  std::vector<char> names(size);
  reply_with_bytes(call, names, fs::list_xattrs(call.session, call.who, call.node(id), names));
}

void set_xattr(fuse_req_t request, fuse_ino_t id, const char* name, const char* value, size_t size,
               int flags) {
  const Call call(request);
  call.reply(fs::set_xattr(call.session, call.who, call.node(id), name, {value, size}, flags));
}

void remove_xattr(fuse_req_t request, fuse_ino_t id, const char* name) {
  const Call call(request);
  call.reply(fs::remove_xattr(call.session, call.who, call.node(id), name));
}

}  // namespace

void add_attribute_operations(fuse_lowlevel_ops& operations) {
  operations.getattr = get_attributes;
  operations.setattr = set_attributes;
  operations.access = check_access;
  operations.statfs = describe_volume;
  operations.getxattr = get_xattr;
  operations.listxattr = list_xattrs;
  operations.setxattr = set_xattr;
  operations.removexattr = remove_xattr;
}

}  // namespace headpond::services
