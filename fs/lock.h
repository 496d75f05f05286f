// Taking and reading Locks. A waiter asks the kernel whether the owner lives, and if not finishes its work.
//
// Order: reap_lock, then a drain, then one inode's lock, then a segment, may each be waited for while the
// earlier ones are held. Calls on names need others too; they only try for them, and start again on kBusy.
#pragma once

#include "fs/session.h"
#include "fs/unlocked_read.h"

namespace headpond::fs {

// Never leaves fs/. Drop every lock, wait for Session::obstacle() if there is one, and start again.
inline constexpr Status kBusy = 1002;

// Spins, then yields, then sleeps. No lock needs a wake-up, so none costs more than a store to release.
class Backoff {
 public:
  // One more pause in a wait for the thread of slot `owner`.
  void wait_for(Session& session, uint32_t owner);

 private:
  uint32_t rounds_ = 0;
};

void wait_until_free(Session& session, const Lock& lock);

// These two neither record the lock in the slot nor need it to be.
inline bool try_claim(Session& session, Lock& lock) {
  const uint64_t word = lock.word.get();
  return (word & Lock::kOwnerMask) == 0 && lock.word.replace(word, word | (session.index() + 1));
}
inline void release_claim(Lock& lock) {
  const uint64_t word = lock.word.get() & ~Lock::kOwnerMask;
  lock.word.set(word + (word & Lock::kChanging));
}

inline bool owns(const Session& session, const Lock& lock) {
  return (lock.word.get() & Lock::kOwnerMask) == session.index() + 1;
}

inline void lock(Session& session, Lock& lock) {
  session.slot().held.push(session.volume().offset_of(&lock));
  while (!try_claim(session, lock)) wait_until_free(session, lock);
}

Status try_lock_slowly(Session& session, Lock& lock);

// 0, also if the session has it already, or kBusy.
inline Status try_lock(Session& session, Lock& lock) {
  session.slot().held.push(session.volume().offset_of(&lock));
  return try_claim(session, lock) ? 0 : try_lock_slowly(session, lock);
}

// Releases the locks taken since the session held `count`.
inline void unlock_to(Session& session, uint64_t count) {
  auto& held = session.slot().held;
  for (uint64_t index = held.count.get(); index > count; --index) {
    release_claim(session.volume().at<Lock>(held.items[index - 1].get()));
  }
  held.count.set(count);
}

// As unlock_to(0), for a list that may name locks that were never got or are already released.
void unlock_owned(Session& session);

// Releases the locks taken during its life.
class LockScope {
 public:
  explicit LockScope(Session& session) : session_(session), count_(session.slot().held.count.get()) {}
  LockScope(Session& session, Lock& first) : LockScope(session) { lock(session, first); }
  LockScope(const LockScope&) = delete;
  ~LockScope() { release(); }

  void release() { unlock_to(session_, count_); }

 private:
  Session& session_;
  uint64_t count_;
};

// For the owner, before it changes or frees what readers use without the lock. They wait until it unlocks.
inline void begin_change(Lock& lock) {
  lock.word.set(lock.word.get() | Lock::kChanging);
  std::atomic_signal_fence(std::memory_order_seq_cst);
#ifndef __x86_64__
  std::atomic_thread_fence(std::memory_order_release);
#endif
}

// A read without the lock. What it has read counts only if valid() is still true afterwards.
class ReadCheck {
 public:
  ReadCheck() = default;
  ReadCheck(Session& session, const Lock& lock) : lock_(&lock), version_(lock.word.get() | Lock::kOwnerMask) {
    if ((version_ & Lock::kChanging) != 0) [[unlikely]] {
      version_ = wait_for_change(session, lock);
    }
  }

  bool valid() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return (lock_->word.get() | Lock::kOwnerMask) == version_;
  }

 private:
  static uint64_t wait_for_change(Session& session, const Lock& lock);

  const Lock* lock_;
  uint64_t version_;
};

}  // namespace headpond::fs
