// Steps that take, drop and ask about file locks.
#include <sys/file.h>

#include <algorithm>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

void lock_file(Run& run) {
  const int fd = run.descriptor(Want::kAny);
  // The kernel keeps a lock on one of the mount's directories to itself.
  const bool both_routes = run.features.mounted && run.board.routes != Routes::kMount;
  struct stat status {};
  if (both_routes && fstat(fd, &status) == 0 && S_ISDIR(status.st_mode)) return;
  EITHER(flock, fd, run.one_of({LOCK_SH, LOCK_EX, LOCK_UN}) | LOCK_NB);
}

// To the mount and to the preload one process is two owners, so it locks only if it uses just one of them.
bool uses_one_route(Run& run) {
  const auto by_mount = [](Origin origin) { return origin == Origin::kMount || origin == Origin::kLent; };
  return !run.self().preloaded || std::ranges::none_of(run.self().origins, by_mount);
}

std::string name_of_holder(Run& run, pid_t pid) {
  const auto* holder = std::ranges::find(run.board.workers, pid, &Worker::pid);
  if (pid <= 0 || holder == run.board.workers.end()) return std::to_string(pid);
  return "process " + std::to_string(holder - run.board.workers.begin());
}

void lock_range(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  struct stat status {};
  if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode)) return;  // Its size and offset are arbitrary.
  const bool of_open_file = run.chance(50);
  if (of_open_file ? run.lent(fd) : !uses_one_route(run)) return;
  run.self().has_locked |= !of_open_file;
  struct flock range {};
  const auto lock = [&](int, int command, short type, short whence, off_t start, off_t length) {
    range = {.l_type = type, .l_whence = whence, .l_start = start, .l_len = length};
    return fcntl(fd, command, &range);
  };
  const short wanted = run.one_of<short>({F_RDLCK, F_WRLCK, F_WRLCK, F_UNLCK});
  const short whence =
      run.lent(fd) ? short{SEEK_SET} : run.one_of<short>({SEEK_SET, SEEK_SET, SEEK_SET, SEEK_CUR, SEEK_END});
  const off_t start = static_cast<off_t>(run.below(24)) - 1, length = static_cast<off_t>(run.below(16)) - 3;
  if (CALL(lock, fd, of_open_file ? F_OFD_SETLK : F_SETLK, wanted, whence, start, length) == 0 &&
      run.chance(20))
    CALL(lock, fd, of_open_file ? F_OFD_SETLKW : F_SETLKW, wanted, whence, start,
         length);  // It need not wait.

  // Of several conflicting locks any may be reported, but only one write lock can cover a byte.
  const short type = run.one_of<short>({F_RDLCK, F_WRLCK});
  const bool may_choose = !run.lent(fd) && uses_one_route(run);
  const int ask = of_open_file != (may_choose && run.chance(50)) ? F_OFD_GETLK : F_GETLK;
  if (CALL(lock, fd, ask, type, SEEK_SET, run.below(30), 1) != 0) return;
  run.note(range.l_type == F_UNLCK ? "free" : range.l_type == F_RDLCK ? "read-locked" : "write-locked");
  if (range.l_type != F_WRLCK) return;
  run.note(std::to_string(range.l_start) + "+" + std::to_string(range.l_len));
  // The mount cannot tell a description's lock from a process's.
  if (!run.features.mounted) run.note("by " + name_of_holder(run, range.l_pid));
}

}  // namespace

std::vector<Step> lock_steps() { return {{"flock", 3, lock_file}, {"lock", 6, lock_range}}; }

}  // namespace headpond::differential
