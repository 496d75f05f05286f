// Steps that read and change modes, owners, times and extended attributes.
#include <sys/statfs.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

#include <algorithm>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

int maybe_no_follow(Run& run) { return run.maybe(40, AT_SYMLINK_NOFOLLOW); }

void get_status(Run& run) {
  struct stat status {};
  long result = 0;
  const Place place = run.place(Want::kExisting);
  switch (run.below(5)) {
    case 0: result = EITHER(stat, run.path(Want::kExisting), &status); break;
    case 1: result = EITHER(lstat, run.path(Want::kExisting), &status); break;
    case 2: result = SYS(newfstatat, place.directory, place.path, &status, maybe_no_follow(run)); break;
    default: result = EITHER(fstat, run.descriptor(Want::kAny), &status);
  }
  if (result == 0) run.note(describe(status));
}

void get_extended_status(Run& run) {
  const bool by_descriptor = run.chance(30);
  const Place place = by_descriptor ? Place{run.descriptor(Want::kAny), ""} : run.place(Want::kExisting);
  const int flags = by_descriptor ? AT_EMPTY_PATH : maybe_no_follow(run);
  struct statx found {};
  if (EITHER(statx, place.directory, place.path, flags, STATX_BASIC_STATS, &found) != 0) return;
  struct stat status {};
  status.st_mode = found.stx_mode;
  status.st_nlink = found.stx_nlink;
  status.st_uid = found.stx_uid;
  status.st_gid = found.stx_gid;
  status.st_size = static_cast<off_t>(found.stx_size);
  status.st_mtim = {found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec};
  run.note(describe(status));
}

void get_file_system_status(Run& run) {
  struct statfs status {};
  const long result = run.chance(50) ? EITHER(statfs, run.path(Want::kExisting), &status)
                                     : EITHER(fstatfs, run.descriptor(Want::kAny), &status);
  if (result == 0) run.note(std::to_string(status.f_bsize) + " " + std::to_string(status.f_namelen));
}

void use_bad_pointer(Run& run) {
  void* bad = reinterpret_cast<void*>(sysconf(_SC_PAGESIZE));
  switch (run.below(4)) {
    case 0: SYS(stat, run.path(Want::kExisting), bad); break;
    case 1: SYS(fstat, run.descriptor(Want::kAny), bad); break;
    case 2: SYS(mkdir, bad, 0); break;
    default: SYS(readlink, run.path(Want::kSymlink), bad, 10);
  }
}

void check_access(Run& run) {
  const int wanted = static_cast<int>(run.below(8));
  if (run.chance(50)) {
    EITHER(access, run.path(Want::kExisting), wanted);
  } else {
    const Place place = run.place(Want::kExisting);
    run.chance(30) ? SYS(faccessat, place.directory, place.path, wanted)
                   : SYS(faccessat2, place.directory, place.path, wanted,
                         maybe_no_follow(run) | run.maybe(50, AT_EACCESS));
  }
}

void change_mode(Run& run) {
  const Place place = run.place(Want::kExisting);
  switch (run.below(run.features.fchmodat2 ? 4 : 3)) {
    case 0: EITHER(chmod, run.path(Want::kExisting), run.mode()); break;
    case 1: EITHER(fchmod, run.descriptor(Want::kAny), run.mode()); break;
    case 2: EITHER(fchmodat, place.directory, place.path, run.mode(), 0); break;
    default: SYS(fchmodat2, place.directory, place.path, run.mode(), maybe_no_follow(run));
  }
}

void change_mask(Run& run) { EITHER(umask, Octal{run.one_of({0U, 022U, 022U, 027U, 077U})}); }

void change_owner(Run& run) {
  const auto user = run.one_of<uid_t>({geteuid(), kOtherUser, static_cast<uid_t>(-1)});
  const auto group = run.one_of<gid_t>({getegid(), kOtherGroup, static_cast<gid_t>(-1)});
  const Place place = run.place(Want::kExisting);
  switch (run.below(4)) {
    case 0: EITHER(chown, run.path(Want::kExisting), user, group); break;
    case 1: EITHER(lchown, run.path(Want::kExisting), user, group); break;
    case 2: EITHER(fchown, run.descriptor(Want::kAny), user, group); break;
    default: EITHER(fchownat, place.directory, place.path, user, group, maybe_no_follow(run));
  }
}

void change_times_coarsely(Run& run) {
  timeval times[2];
  for (timeval& time : times) {
    time = {static_cast<time_t>(run.below(2'000'000)), static_cast<long>(run.below(1'050'000))};
  }
  const utimbuf seconds{times[0].tv_sec, times[1].tv_sec};
  const bool now = run.chance(10);
  const Place place =
      run.chance(30) ? run.place(Want::kExisting) : Place{AT_FDCWD, run.path(Want::kExisting)};
  if (place.directory != AT_FDCWD) {
    SYS(futimesat, place.directory, place.path, now ? nullptr : times);
  } else {
    run.chance(50) ? SYS(utimes, place.path, now ? nullptr : times)
                   : SYS(utime, place.path, now ? nullptr : &seconds);
  }
  struct stat status {};
  if (fstatat(place.directory, place.path.c_str(), &status, 0) == 0) run.note(describe(status));
}

void change_times(Run& run) {
  if (run.chance(25)) return change_times_coarsely(run);
  timespec times[2];
  for (timespec& time : times) {
    time = {static_cast<time_t>(run.below(2'000'000)) - 1000, static_cast<long>(run.below(1'000'000'000))};
    if (run.chance(30)) time.tv_nsec = run.chance(10) ? 1'000'000'000 : run.one_of({UTIME_NOW, UTIME_OMIT});
  }
  const timespec* given = run.chance(90) ? times : nullptr;
  struct stat status {};
  if (run.chance(40)) {
    const int fd = run.descriptor(Want::kAny);
    if (CALL(futimens, fd, given) != 0 || fstat(fd, &status) != 0) return;
  } else {
    const Place place = run.place(Want::kExisting);
    const int flags = maybe_no_follow(run);
    if (EITHER(utimensat, place.directory, place.path, given, flags) != 0) return;
    if (fstatat(place.directory, place.path.c_str(), &status, flags) != 0) return;
  }
  run.note(describe(status));
  // What a read does to this time is a mount option, and finding a link may have read it.
  if (given != nullptr && times[0].tv_nsec < 1'000'000'000 && !S_ISLNK(status.st_mode)) {
    run.note("atime=" + std::to_string(status.st_atim.tv_sec) + "+" + std::to_string(status.st_atim.tv_nsec));
  }
}

std::string attribute_name(Run& run) {
  if (run.chance(90)) return run.one_of({"user.a", "user.a", "user.a", "user.b", "user.other name"});
  return run.one_of<std::string>({"", "user.", "unknown.a", "user." + std::string(250 + run.below(2), 'x')});
}

// Calls the path's, the link's or the descriptor's form of an xattr call.
#define CALL_XATTR(function, ...)                                                  \
  (run.chance(50)   ? EITHER(f##function, run.descriptor(Want::kAny), __VA_ARGS__) \
   : run.chance(50) ? EITHER(l##function, run.path(Want::kExisting), __VA_ARGS__)  \
                    : EITHER(function, run.path(Want::kExisting), __VA_ARGS__))

void list_attributes(Run& run) {
  std::string list(run.one_of({0, 7, 4096, 4096}), '\0');
  const long size = CALL_XATTR(listxattr, list.data(), list.size());
  std::vector<std::string> names;
  for (long next = 0; !list.empty() && next < size; next += static_cast<long>(names.back().size()) + 1) {
    names.emplace_back(&list[next]);
  }
  std::ranges::sort(names);
  for (const std::string& name : names) run.note(run.show(name));
}

void use_attribute(Run& run) {
  const uint64_t kind = run.below(10);
  if (kind < 4) {
    std::string value = run.bytes(run.chance(90) ? run.below(100) : run.below(3000));
    CALL_XATTR(setxattr, attribute_name(run), value.data(), value.size(),
               run.one_of<int>({0, 0, 0, XATTR_CREATE, XATTR_REPLACE}));
  } else if (kind < 7) {
    std::string value(run.one_of({0, 50, 4096, 4096}), '?');
    if (CALL_XATTR(getxattr, attribute_name(run), value.data(), value.size()) >= 0) run.note(digest(value));
  } else if (kind < 8) {
    CALL_XATTR(removexattr, attribute_name(run));
  } else {
    list_attributes(run);
  }
}

// Several at a time, or few files would have an attribute to find.
void use_attributes(Run& run) {
  for (int i = 0; i < 4 && run.features.user_xattrs; ++i) use_attribute(run);
}

}  // namespace

std::vector<Step> attribute_steps() {
  return {{"stat", 8, get_status},
          {"statx", 2, get_extended_status},
          {"access", 2, check_access},
          {"chmod", 3, change_mode},
          {"umask", 1, change_mask},
          {"chown", 2, change_owner},
          {"utimens", 3, change_times},
          {"xattr", 4, use_attributes},
          {"statfs", 1, get_file_system_status},
          {"bad-pointer", 1, use_bad_pointer}};
}

}  // namespace headpond::differential
