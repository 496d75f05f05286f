// A lock among the threads of one process, which costs a load while there is only one.
#pragma once

#include <linux/futex.h>

#include <atomic>

#include "client/kernel.h"

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#define HEADPOND_SINGLE_THREADED __libc_single_threaded
#else
#define HEADPOND_SINGLE_THREADED 0
#endif

namespace headpond::client {

// Cannot change during a call: only this thread could start another.
inline bool single_threaded() { return HEADPOND_SINGLE_THREADED != 0; }

// Take it only inside a call, where no signal handler runs, and touch no user's memory while it is held.
class Mutex {
 public:
  void lock() {
    if (single_threaded()) return;
    uint32_t expected = kFree;
    if (!word_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire)) wait();
  }

  void unlock() {
    if (single_threaded()) return;
    if (word_.exchange(kFree, std::memory_order_release) == kWanted)
      raw_syscall(SYS_futex, &word_, FUTEX_WAKE_PRIVATE, 1);
  }

  // In a forked child, whose copy may be held by a thread that it does not have.
  void reset() { word_.store(kFree, std::memory_order_relaxed); }

 private:
  static constexpr uint32_t kFree = 0, kHeld = 1, kWanted = 2;

  [[gnu::noinline]] void wait() {
    while (word_.exchange(kWanted, std::memory_order_acquire) != kFree)
      raw_syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, kWanted, nullptr);
  }

  std::atomic<uint32_t> word_{kFree};
};

class Locked {
 public:
  explicit Locked(Mutex& mutex) : mutex_(mutex) { mutex_.lock(); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

}  // namespace headpond::client
