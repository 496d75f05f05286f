// flock, and fcntl's record locks.
#include <sys/file.h>

#include <ctime>

#include "client/calls.h"
#include "client/open_file.h"
#include "client/settings.h"
#include "client/stand_in.h"
#include "fs/attributes.h"
#include "fs/description.h"
#include "fs/file_lock.h"

namespace headpond::client::calls {
namespace {

// A signal ends the wait, which then leaves nothing behind for a handler that never returns.
long wait_for_lock(fs::Description description, const fs::FileLock& lock) {
  constexpr timespec kPatience{0, 50'000'000};
  for (;;) {
    fs::LockWait wait{};
    const fs::Status status = fs::set_lock(self.session, description, lock, &wait);
    if (status != EAGAIN) return as_result(status);
    if (!self.holding.load(std::memory_order_relaxed))
      raw_syscall(SYS_futex, wait.word, FUTEX_WAIT, wait.value, &kPatience);
    if (process.volume.stopped()) return -EIO;
    if (self.holding.load(std::memory_order_relaxed)) {
      fs::stop_waiting(self.session, lock);
      return self.held_signal_restarts ? kRestart : -EINTR;
    }
  }
}

// Whether it is worth asking again for a lock that was refused. The lock in the way may belong to a file that
// has been closed through the mount, or have gone since.
bool wait_for_closes(fs::Description description, const fs::FileLock& lock) {
  if (!settings.mounted) return false;
  if (!fs::may_yield_to_closes(self.session, description, lock)) return false;
  struct statfs ignored;
  raw_syscall(SYS_statfs, settings.mount_path, &ignored);
  return true;
}

// `prepare` checks the descriptor and fills in the lock.
template <typename Prepare>
long take_lock(int number, bool waits, const Prepare& prepare) {
  fs::FileLock lock{.holder = fs::Holder::kNone};
  fs::Description waited_on = fs::Description::kNone;
  self.frame->waits_for_lock = waits;
  const long result = with_description(number, [&](fs::Description description) -> long {
    if (is_path_only(description)) return -EBADF;
    lock.holder = process.holder;
    if (const fs::Status refusal = prepare(description, lock)) return as_result(refusal);
    fs::LockWait wait{};  // Saying at once that we wait keeps us behind other nodes that do.
    fs::Status status = fs::set_lock(self.session, description, lock, waits ? &wait : nullptr);
    if (status == EAGAIN && !waits && wait_for_closes(description, lock))
      status = fs::set_lock(self.session, description, lock);
    if (status != EAGAIN || !waits) return as_result(status);
    waited_on = description;
    return as_result(borrow(description));  // Another thread may close the descriptor while we wait.
  });
  return result == 0 && waited_on != fs::Description::kNone ? wait_for_lock(waited_on, lock) : result;
}

fs::Result<int64_t> origin_of(fs::Description description, int whence) {
  if (whence == SEEK_SET) return 0;
  if (whence == SEEK_CUR) return static_cast<int64_t>(fs::offset_of(self.session, description));
  if (whence != SEEK_END) return fs::Error{EINVAL};
  struct stat status {};
  if (const fs::Status failure = fs::stat(self.session, fs::node_of(self.session, description), status))
    return fs::Error{failure};
  return status.st_size;
}

fs::Status translate(fs::Description description, const struct flock& wanted, bool of_open_file,
                     fs::FileLock& lock) {
  const auto origin = origin_of(description, wanted.l_whence);
  if (!origin) return origin.error();
  int64_t first = 0, last = INT64_MAX;
  if (__builtin_add_overflow(*origin, wanted.l_start, &first)) return EOVERFLOW;
  if (first < 0) return EINVAL;
  if (wanted.l_len > 0 && __builtin_add_overflow(first, wanted.l_len - 1, &last)) return EOVERFLOW;
  if (wanted.l_len < 0) {
    last = first - 1;
    first += wanted.l_len;
    if (first < 0) return EINVAL;
  }
  if (wanted.l_type != F_RDLCK && wanted.l_type != F_WRLCK && wanted.l_type != F_UNLCK) return EINVAL;
  lock = {.kind = of_open_file ? fs::LockKind::kOpenFile : fs::LockKind::kProcess,
          .type = wanted.l_type,
          .first = static_cast<uint64_t>(first),
          .last = static_cast<uint64_t>(last),
          .holder = process.holder,
          .pid = of_open_file ? -1 : process.pid};
  return 0;
}

long test_record_lock(fs::Description description, struct flock& wanted, bool of_open_file) {
  if (is_path_only(description)) return -EBADF;
  if (wanted.l_type != F_RDLCK && wanted.l_type != F_WRLCK) return -EINVAL;
  fs::FileLock lock{};
  if (const fs::Status status = translate(description, wanted, of_open_file, lock)) return as_result(status);
  if (of_open_file && wanted.l_pid != 0) return -EINVAL;
  auto found = fs::test_lock(self.session, description, lock);
  if (found && found->type != F_UNLCK && wait_for_closes(description, lock))
    found = fs::test_lock(self.session, description, lock);
  if (!found) return as_result(found.error());
  wanted.l_type = found->type;
  if (found->type == F_UNLCK) return 0;
  wanted.l_whence = SEEK_SET;
  wanted.l_start = static_cast<off_t>(found->first);
  wanted.l_len = found->last == fs::kMaxFileBytes ? 0 : static_cast<off_t>(found->last - found->first + 1);
  wanted.l_pid = found->pid;
  return 0;
}

}  // namespace

long lock_file(const Request& request) {
  const int operation = request.argument<int>(1), wanted = operation & ~LOCK_NB;
  if (wanted != LOCK_SH && wanted != LOCK_EX && wanted != LOCK_UN) return -EINVAL;
  return take_lock(request.argument<int>(0), (operation & LOCK_NB) == 0,
                   [&](fs::Description /*description*/, fs::FileLock& lock) {
                     lock.kind = fs::LockKind::kFlock;
                     lock.type = wanted == LOCK_UN ? F_UNLCK : wanted == LOCK_SH ? F_RDLCK : F_WRLCK;
                     lock.pid = process.pid;
                     return 0;
                   });
}

long lock_record(const Request& request) {
  const int number = request.argument<int>(0), command = request.argument<int>(1);
  auto* wanted = request.argument<struct flock*>(2);
  const bool of_open_file = command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW;
  if (command == F_GETLK || command == F_OFD_GETLK) {
    return with_description(number, [&](fs::Description description) {
      return test_record_lock(description, *wanted, of_open_file);
    });
  }
  const bool waits = command == F_SETLKW || command == F_OFD_SETLKW;
  return take_lock(number, waits, [&](fs::Description description, fs::FileLock& lock) {
    if (const fs::Status status = translate(description, *wanted, of_open_file, lock)) return status;

    if (of_open_file) return wanted->l_pid != 0 ? EINVAL : 0;
    process.has_record_locks.store(true, std::memory_order_relaxed);
    return 0;
  });
}

}  // namespace headpond::client::calls
