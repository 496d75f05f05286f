// File locks on a file that several nodes know. The node's own list of locks still decides among its
// processes. To add a lock to it the node also needs a lease on the range, from the file's home. The lease
// outlasts the lock, so unlocking, closing and dying need no message. The daemon's side is
// services/sharing/locks/.
#pragma once

#include <fcntl.h>

#include <optional>

#include "fs/file_lock.h"
#include "fs/sharing.h"

namespace headpond::fs {

struct LockRange {
  // Stands for flock, beyond every byte that a record lock can cover.
  static constexpr uint64_t kFlockByte = UINT64_MAX;

  uint64_t first = 0, last = kFlockByte;
  bool writes = true;

  static LockRange of(LockKind kind, short type, uint64_t first, uint64_t last) {
    if (kind == LockKind::kFlock) first = last = kFlockByte;
    return {first, last, type == F_WRLCK};
  }
  static LockRange of(const FileLock& lock) { return of(lock.kind, lock.type, lock.first, lock.last); }
  static LockRange of(const LockRecord& lock) {
    return of(LockKind{lock.kind}, lock.type, lock.first.get(), lock.last.get());
  }

  bool covers(const LockRange& other) const {
    return first <= other.first && other.last <= last && (writes || !other.writes);
  }
  bool conflicts_with(const LockRange& other) const {
    return first <= other.last && other.first <= last && (writes || other.writes);
  }
  bool operator==(const LockRange&) const = default;
};

// The question of Topic::kFileLocks. Its answer is 0 with a Pass, or EAGAIN with the lock in the way.
struct LockQuestion {
  LockRange range;
  bool waits = false;  // The caller keeps a place in the queue, and sleeps on Shadow::lock_changes.

  Ask ask(Node node) const {
    return {Topic::kFileLocks, 0, node, {range.first, range.last, range.writes, waits}};
  }
  static LockQuestion of(const Ask& ask) {
    return {{ask.numbers[0], ask.numbers[1], ask.numbers[2] != 0}, ask.numbers[3] != 0};
  }
};

// Proves that the lease which was asked for has not been recalled, even if others have taken its place here.
enum class Pass : uint64_t { kNone = 0 };

// A lock on another node.
struct RemoteLock {
  LockRange range;
  bool of_open_file = false;

  void store(Ask& answer) const {
    answer = {answer.topic, answer.verb, answer.node, {range.first, range.last, range.writes, of_open_file}};
  }
  static RemoteLock of(const Asker& asker) {
    return {{asker.number(0), asker.number(1), asker.number(2) != 0}, asker.number(3) != 0};
  }
};

// A kKnown file's Annex::file_locks: the last few of the node's leases. The daemon remembers more. All zeros
// means every lease at the file's home, and none elsewhere. Requires the inode's lock.
class LockLeases {
 public:
  static LockLeases& of(const Volume& volume, const Handle& file) {
    return *reinterpret_cast<LockLeases*>(annex_of(volume, file).file_locks);
  }

  bool cover(const Handle& file, const LockRange& wanted, Pass pass) const;
  Pass add(const LockRange& range);
  void drop_all();

  // Another node waits for a lock that is held here. The daemon gets a notice when any is given up.
  void note_waiter() { interest_.set(kWaitedFor); }
  void note_release(const Volume& volume, const Handle& file);
  bool take_release() { return interest_.replace(kReleased, kNobody); }  // Needs no lock.

 private:
  static constexpr unsigned kKept = 3;
  enum Interest : uint8_t { kNobody, kWaitedFor, kReleased };

  Shared<uint64_t> recalls_;
  Shared<uint64_t> firsts_[kKept], lasts_[kKept];
  Shared<Right> rights_[kKept];
  Shared<uint8_t> oldest_;
  Shared<Interest> interest_;
};
static_assert(sizeof(LockLeases) <= sizeof(Annex::file_locks));

// The rest is for the daemon, which needs no description. A file that has gone has no leases and no locks.

Pass add_lock_lease(Session& session, Node node, const LockRange& range);
void drop_lock_leases(Session& session, Node node);

// The lowest lock on this node that is in another node's way.
std::optional<FileLock> find_lock_in_way(Session& session, Node node, const LockQuestion& wanted);

// Runs `visit` under the inode's lock.
void for_each_lock(Session& session, Node node, Callback<void(const LockRange&)> visit);

// Makes those who wait for a lock on the file ask again.
void wake_lock_waiters(Session& session, Node node);

}  // namespace headpond::fs
