// Reading and setting an inode's attributes.
#include <linux/magic.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#include "client/calls.h"
#include "client/location.h"
#include "client/romio.h"
#include "fs/attributes.h"
#include "fs/description.h"
#include "fs/sharing.h"

namespace headpond::client::calls {
namespace {

constexpr int kLookupFlags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
constexpr int kStatFlags = kLookupFlags | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE;

long stat_descriptor(int number, struct stat* result) {
  return with_description(number, [&](fs::Description description) {
    return as_result(fs::stat(self.session, fs::node_of(self.session, description), *result));
  });
}

statx_timestamp to_timestamp(const timespec& time) {
  return {.tv_sec = time.tv_sec, .tv_nsec = static_cast<uint32_t>(time.tv_nsec)};
}

void fill_statx(const struct stat& status, const timespec& birth, struct statx& result) {
  result = {};
  result.stx_mask = STATX_BASIC_STATS | STATX_BTIME;
  result.stx_blksize = status.st_blksize;
  result.stx_nlink = status.st_nlink;
  result.stx_uid = status.st_uid;
  result.stx_gid = status.st_gid;
  result.stx_mode = status.st_mode;
  result.stx_ino = status.st_ino;
  result.stx_size = status.st_size;
  result.stx_blocks = status.st_blocks;
  result.stx_atime = to_timestamp(status.st_atim);
  result.stx_btime = to_timestamp(birth);
  result.stx_ctime = to_timestamp(status.st_ctim);
  result.stx_mtime = to_timestamp(status.st_mtim);
  result.stx_rdev_major = major(status.st_rdev);
  result.stx_rdev_minor = minor(status.st_rdev);
  result.stx_dev_major = major(status.st_dev);
  result.stx_dev_minor = minor(status.st_dev);
}

// The accessed and the modified time, from whichever form the call has them in.
fs::Status read_times(const Request& request, std::array<timespec, 2>& times) {
  const void* given = request.after_operand<const char*>(0);
  for (size_t index = 0; index < times.size(); ++index) {
    timespec& time = times[index];
    if (given == nullptr) {
      time = {0, UTIME_NOW};
    } else if (request.call.number == SYS_utimensat) {
      time = static_cast<const timespec*>(given)[index];
    } else if (request.call.number == SYS_utime) {
      const auto* pair = static_cast<const utimbuf*>(given);
      time = {index == 0 ? pair->actime : pair->modtime, 0};
    } else {
      const timeval& coarse = static_cast<const timeval*>(given)[index];
      if (coarse.tv_usec < 0 || coarse.tv_usec >= 1'000'000) return EINVAL;
      time = {coarse.tv_sec, coarse.tv_usec * 1000};
    }
  }
  return 0;
}

bool is_valid(const timespec& time) {
  return time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT ||
         (time.tv_nsec >= 0 && time.tv_nsec < 1'000'000'000);
}

}  // namespace

long stat(const Request& request) {
  if ((request.flags() & ~kStatFlags) != 0) return -EINVAL;
  const auto result = [&] { return request.after_operand<struct stat*>(0); };
  if ((request.flags() & AT_EMPTY_PATH) != 0) {  // This is how some versions of glibc make fstat.
    const char* text = request.argument<const char*>(1);
    const int number = request.argument<int>(0);
    if (text != nullptr && text[0] == '\0' && number >= 0) return stat_descriptor(number, result());
  }
  return with_node(request,
                   [&](fs::Node node) { return as_result(fs::stat(self.session, node, *result())); });
}

long stat_open_file(const Request& request) {
  return stat_descriptor(request.argument<int>(0), request.argument<struct stat*>(1));
}

long statx(const Request& request) {
  const int flags = request.flags();
  if ((flags & ~kStatFlags) != 0 || (flags & AT_STATX_SYNC_TYPE) == AT_STATX_SYNC_TYPE ||
      (request.argument<unsigned>(3) & STATX__RESERVED) != 0)
    return -EINVAL;
  return with_node(request, [&](fs::Node node) {
    struct stat status;
    timespec birth;
    const fs::Status failure = fs::stat(self.session, node, status, &birth);
    if (failure == 0) fill_statx(status, birth, *request.argument<struct statx*>(4));
    return as_result(failure);
  });
}

long stat_file_system(const Request& request) {
  const auto describe = [&](fs::Node node) {
    auto& result = *request.argument<struct statfs*>(1);
    process.volume.describe(result);
    if (fs::is_shared(fs::Handle(process.volume, node)) && is_from_romio(request.call))
      result.f_type = NFS_SUPER_MAGIC;
    return 0L;
  };
  if (request.call.number == SYS_fstatfs) {
    return with_description(request.argument<int>(0), [&](fs::Description description) {
      return describe(fs::node_of(self.session, description));
    });
  }
  return with_node(request, describe);
}

long access(const Request& request) {
  const int wanted = request.after_operand<int>(0), flags = request.flags();
  if ((wanted & ~(R_OK | W_OK | X_OK)) != 0 || (flags & ~(kLookupFlags | AT_EACCESS)) != 0) return -EINVAL;
  return with_path(request, follow_of(request), [&](fs::Path& path) {
    const fs::Credentials& who = (flags & AT_EACCESS) != 0 ? self.credentials : self.real_credentials;
    return act_on_path(path, who, follow_of(request),
                       [&](fs::Node node) { return as_result(fs::access(self.session, who, node, wanted)); });
  });
}

long set_mode(const Request& request) {
  if ((request.flags() & ~kLookupFlags) != 0) return -EINVAL;
  return with_node(request, [&](fs::Node node) {
    return as_result(
        fs::set_mode(self.session, self.credentials, node, request.after_operand<mode_t>(0) & ALLPERMS));
  });
}

long set_owner(const Request& request) {
  if ((request.flags() & ~kLookupFlags) != 0) return -EINVAL;
  return with_node(request, [&](fs::Node node) {
    return as_result(fs::set_owner(self.session, self.credentials, node, request.after_operand<uid_t>(0),
                                   request.after_operand<gid_t>(1)));
  });
}

long set_times(const Request& request) {
  std::array<timespec, 2> times{};
  if (const fs::Status status = read_times(request, times)) return as_result(status);
  if (times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT) return 0;
  const auto set = [&](fs::Node node) -> long {
    if (!is_valid(times[0]) || !is_valid(times[1])) return -EINVAL;
    return as_result(fs::set_times(self.session, self.credentials, node, times[0], times[1]));
  };
  // With no path it is futimens.
  const bool has_path = request.argument<const char*>(request.rule.first.path) != nullptr;
  if ((request.flags() & ~(has_path ? kLookupFlags : 0)) != 0) return -EINVAL;
  if (has_path) return with_node(request, set);
  fs::Node node{};
  const long status = node_of_open_file(request.descriptor(request.rule.first), node);
  return status != 0 ? status : set(node);
}

}  // namespace headpond::client::calls
