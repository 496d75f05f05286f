// Steps that open, copy, control and close descriptors. Their numbers are compared too.
#include <sys/ioctl.h>
#include <termios.h>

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

long open_extended(Run& run, const Place& place, Octal flags) {
  const bool creates = (flags.value & O_CREAT) != 0 || (flags.value & O_TMPFILE) == O_TMPFILE;
  const uint64_t how[] = {flags.value, creates || run.chance(5) ? run.mode().value : 0, 0};
  const long fd = SYS(openat2, place.directory, place.path, &how[0], run.chance(95) ? sizeof how : 8);
  run.note(std::to_string(how[0]) + " " + std::to_string(how[1]));
  return fd;
}

void open_file(Run& run) {
  Want want = Want::kAny;
  const Octal flags{static_cast<unsigned>(open_flags(run, want))};
  if (run.chance(5)) {
    run.opened(EITHER(creat, run.path(Want::kAny), run.mode()), run.origin_of_file_in(AT_FDCWD));
  } else if (run.chance(50)) {
    run.opened(EITHER(open, run.path(want), flags, run.mode()), run.origin_of_file_in(AT_FDCWD));
  } else {
    const Place place = run.place(want);
    const long fd = run.chance(15) ? open_extended(run, place, flags)
                                   : EITHER(openat, place.directory, place.path, flags, run.mode());
    run.opened(fd, run.origin_of_file_in(place.path.starts_with('/') ? AT_FDCWD : place.directory));
  }
}

void reopen_file(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  const std::string path = "/proc/self/fd/" + std::to_string(fd);
  run.opened(CALL(open, path, run.one_of({O_RDONLY, O_RDWR})), run.origin_of_file_in(fd));
}

void close_several(Run& run) {
  const int first = run.descriptor(Want::kAny);
  const int last = first + static_cast<int>(run.below(3));
  const int flags = run.maybe(50, CLOSE_RANGE_CLOEXEC);
  if (first < 0 || SYS(close_range, first, last, flags) != 0 || flags != 0) return;
  for (int fd = first; fd <= last; ++fd) run.closed(fd);
}

void close_file(Run& run) {
  if (run.chance(10)) return close_several(run);
  const int fd = run.descriptor(Want::kAny);
  EITHER(close, fd);
  run.closed(fd);
}

void duplicate(Run& run) {
  const int from = run.descriptor(Want::kAny);
  const int to =
      run.chance(50) ? run.descriptor(Want::kAny) : kFarDescriptor + static_cast<int>(run.below(3));
  const Origin origin = run.origin(from);
  switch (run.below(4)) {
    case 0: return run.opened(EITHER(dup, from), origin);
    case 1: return run.opened(EITHER(dup2, from, to), origin);
    case 2: return run.opened(EITHER(dup3, from, to, run.maybe(50, O_CLOEXEC)), origin);
    default:
      return run.opened(EITHER(fcntl, from, run.one_of({F_DUPFD, F_DUPFD_CLOEXEC}), run.below(12)), origin);
  }
}

void control(Run& run) {
  const int fd = run.descriptor(Want::kAny);
  if (run.chance(30) && !run.lent(fd)) {
    // The access mode and O_SYNC cannot be changed, and must be ignored.
    int flags = run.maybe(30, O_APPEND) | run.maybe(30, O_NONBLOCK) | run.maybe(20, O_RDWR | O_SYNC);
    // What has been lent has status flags of its own, and would go on appending.
    if (run.board.has_lent_appender && run.origin(fd) == Origin::kPreload)
      flags |= fcntl(fd, F_GETFL) & O_APPEND;
    EITHER(fcntl, fd, F_SETFL, Octal{static_cast<unsigned>(flags)});
  }
  if (run.chance(30)) EITHER(fcntl, fd, F_SETFD, run.maybe(50, FD_CLOEXEC));
  if (!run.lent(fd)) EITHER(fcntl, fd, F_GETFL);
  EITHER(fcntl, fd, F_GETFD);
}

void control_device(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  int value = static_cast<int>(run.below(2));
  termios terminal{};
  switch (run.below(4)) {
    case 0: EITHER(ioctl, fd, run.one_of<unsigned long>({FIOCLEX, FIONCLEX}), nullptr); break;
    case 1: EITHER(ioctl, fd, TCGETS, &terminal); break;
    default:
      if (run.lent(fd)) return;
      Run::refresh(fd);
      EITHER(ioctl, fd, run.one_of<unsigned long>({FIONREAD, FIONBIO}), &value);
      run.note(std::to_string(value));
  }
}

}  // namespace

std::vector<Step> descriptor_steps() {
  return {{"open", 16, open_file}, {"reopen", 1, reopen_file}, {"close", 3, close_file},
          {"dup", 3, duplicate},   {"fcntl", 2, control},      {"ioctl", 1, control_device}};
}

}  // namespace headpond::differential
