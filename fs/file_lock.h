// Advisory locks: flock, process-owned record locks and open-file (OFD) record locks. No call here waits for
// a lock. In the shared tree set_lock and test_lock may wait for the daemon, and give EIO: see
// shared_locks.h.
#pragma once

#include <atomic>

#include "fs/types.h"

namespace headpond::fs {

enum class LockKind : uint8_t {
  kFlock,     // Whole file, owned by the description. Independent of the other two.
  kProcess,   // Owned by (holder, owner).
  kOpenFile,  // Owned by the description.
};

struct FileLock {
  LockKind kind;
  short type;  // F_RDLCK, F_WRLCK or F_UNLCK.
  uint64_t first = 0;
  uint64_t last = kMaxFileBytes;  // Inclusive.
  Holder holder = Holder::kNone;
  uint64_t owner = 0;          // Tells apart the processes that one holder acts for.
  pid_t pid = -1;              // Only reported.
  bool through_mount = false;  // Only reported: closing a file in the mount may end it.
};

// How to sleep until a refused lock is worth asking for again: FUTEX_WAIT (not private) on `word` while it
// holds `value`. Give it a timeout of 100 ms or less, since a holder that is killed wakes nobody by itself.
struct LockWait {
  const std::atomic<uint32_t>* word;
  uint32_t value;
};

// Takes, changes or drops a lock. EAGAIN if another's is in the way; then `wait`, if given, is filled, and
// the caller counts as waiting until it gets a lock or calls stop_waiting. EDEADLK if that wait could never
// end.
Status set_lock(Session& session, Description description, const FileLock& lock, LockWait* wait = nullptr);
void stop_waiting(Session& session, const FileLock& lock);

// As F_GETLK: the first lock in the way, or one whose type is F_UNLCK.
Result<FileLock> test_lock(Session& session, Description description, const FileLock& lock);

// After a refusal: whether closes through this node's mount that are still under way may clear the way, or
// may have since. It asks no other node.
bool may_yield_to_closes(Session& session, Description description, const FileLock& lock);

// What closing any descriptor of a file does to its process's locks. Nearly free if the file has none.
void release_record_locks(Session& session, Description description, Holder holder, uint64_t owner = 0);

// Hands a process's locks on the file to another holder: after exec, the same process's new one.
void move_record_locks(Session& session, Description description, Holder from, Holder to);

}  // namespace headpond::fs
