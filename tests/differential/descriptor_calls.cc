// Steps that open, copy, close and lock descriptors. Their numbers are compared too.
#include <sys/file.h>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

constexpr int kFarDescriptor = 40;

// O_CREAT never goes with O_DIRECTORY, since kernels disagree on what that does.
int open_flags(Run& run, Want& want) {
  int flags = run.one_of({O_RDWR, O_RDWR, O_RDWR, O_RDWR, O_WRONLY, O_RDONLY});
  const uint64_t kind = run.below(100);
  if (kind < 40) {
    flags |= O_CREAT | run.maybe(30, O_EXCL);
    want = run.one_of({Want::kAbsent, Want::kAny});
  } else if (kind < 68) {
    want = run.one_of({Want::kFile, Want::kFile, Want::kExisting});
  } else if (kind < 86) {
    flags = (run.chance(90) ? O_RDONLY : flags) | run.maybe(60, O_DIRECTORY);
    want = Want::kDirectory;
  } else if (kind < 93) {
    flags |= O_PATH | run.maybe(20, O_DIRECTORY) | run.maybe(40, O_NOFOLLOW);
    want = Want::kExisting;
  } else {
    flags |= O_TMPFILE | run.maybe(25, O_EXCL);
    want = Want::kDirectory;
  }
  flags |= run.maybe(12, O_TRUNC) | run.maybe(15, O_APPEND) | run.maybe(30, O_CLOEXEC);
  for (const int rare : {O_NOFOLLOW, O_NONBLOCK, O_SYNC, O_DSYNC, O_NOATIME, O_NOCTTY}) {
    flags |= run.maybe(5, rare);
  }
  return flags | run.maybe(run.features.direct_io && want != Want::kDirectory ? 4 : 0, O_DIRECT);
}

void open_file(Run& run) {
  Want want = Want::kAny;
  const Octal flags{static_cast<unsigned>(open_flags(run, want))};
  if (run.chance(5)) {
    run.opened(CALL(creat, run.path(Want::kAny), run.mode()));
  } else if (run.chance(50)) {
    run.opened(CALL(open, run.path(want), flags, run.mode()));
  } else {
    const Place place = run.place(want);
    run.opened(CALL(openat, place.directory, place.path, flags, run.mode()));
  }
}

void reopen_file(Run& run) {
  const std::string path = "/proc/self/fd/" + std::to_string(run.descriptor(Want::kFile));
  run.opened(CALL(open, path, run.one_of({O_RDONLY, O_RDWR})));
}

void close_file(Run& run) {
  const int fd = run.descriptor(Want::kAny);
  CALL(close, fd);
  run.closed(fd);
}

void duplicate(Run& run) {
  const int from = run.descriptor(Want::kAny);
  const int to =
      run.chance(50) ? run.descriptor(Want::kAny) : kFarDescriptor + static_cast<int>(run.below(3));
  switch (run.below(4)) {
    case 0: return run.opened(CALL(dup, from));
    case 1: return run.opened(CALL(dup2, from, to));
    case 2: return run.opened(CALL(dup3, from, to, run.maybe(50, O_CLOEXEC)));
    default: return run.opened(CALL(fcntl, from, run.one_of({F_DUPFD, F_DUPFD_CLOEXEC}), run.below(12)));
  }
}

void control(Run& run) {
  const int fd = run.descriptor(Want::kAny);
  if (run.chance(30)) {
    // The access mode and O_SYNC cannot be changed, and must be ignored.
    const int flags = run.maybe(30, O_APPEND) | run.maybe(30, O_NONBLOCK) | run.maybe(20, O_RDWR | O_SYNC);
    CALL(fcntl, fd, F_SETFL, Octal{static_cast<unsigned>(flags)});
  }
  if (run.chance(30)) CALL(fcntl, fd, F_SETFD, run.maybe(50, FD_CLOEXEC));
  CALL(fcntl, fd, F_GETFL);
  CALL(fcntl, fd, F_GETFD);
}

void lock_file(Run& run) {
  CALL(flock, run.descriptor(Want::kAny), run.one_of({LOCK_SH, LOCK_EX, LOCK_UN}) | LOCK_NB);
}

// A process's locks conflict with those of its descriptions, so one process is enough to see conflicts.
void lock_range(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  struct stat status {};
  if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode)) return;  // Its size and offset are arbitrary.
  struct flock range {};
  const auto lock = [&](int, int command, short type, short whence, off_t start, off_t length) {
    range = {.l_type = type, .l_whence = whence, .l_start = start, .l_len = length};
    return fcntl(fd, command, &range);
  };
  CALL(lock, fd, run.one_of({F_SETLK, F_OFD_SETLK}), run.one_of<short>({F_RDLCK, F_WRLCK, F_WRLCK, F_UNLCK}),
       run.one_of<short>({SEEK_SET, SEEK_SET, SEEK_SET, SEEK_CUR, SEEK_END}),
       static_cast<off_t>(run.below(24)) - 1, static_cast<off_t>(run.below(16)) - 3);

  // Of several conflicting locks any may be reported, but only one write lock can cover a byte.
  const short type = run.one_of<short>({F_RDLCK, F_WRLCK});
  if (CALL(lock, fd, run.one_of({F_GETLK, F_OFD_GETLK}), type, SEEK_SET, run.below(30), 1) != 0) return;
  run.note(range.l_type == F_UNLCK ? "free" : range.l_type == F_RDLCK ? "read-locked" : "write-locked");
  if (range.l_type != F_WRLCK) return;
  run.note(std::to_string(range.l_start) + "+" + std::to_string(range.l_len) + " by " +
           (range.l_pid == getpid() ? "this process" : std::to_string(range.l_pid)));
}

}  // namespace

std::vector<Step> descriptor_steps() {
  return {{"open", 16, open_file}, {"reopen", 1, reopen_file}, {"close", 3, close_file},
          {"dup", 3, duplicate},   {"fcntl", 2, control},      {"flock", 2, lock_file},
          {"lock", 4, lock_range}};
}

}  // namespace headpond::differential
