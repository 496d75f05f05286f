// A word that several processes use, any of which may be killed between two stores.
#pragma once

#include <atomic>

namespace headpond::fs {

#ifdef HEADPOND_STORE_HOOK
// Only in the tests' build, which records stores, and ends or pauses a thread before each step in turn.
inline thread_local void (*before_shared_store)(const void* address) = nullptr;
inline thread_local void (*before_shared_load)(const void* address) = nullptr;
#endif

// Loads acquire and stores release. That also keeps the compiler from reordering them, so whoever repairs
// a dead thread's work sees a prefix of its stores.
template <typename T>
class Shared {
 public:
  using Value = T;

  T get() const {
#ifdef HEADPOND_STORE_HOOK
    if (before_shared_load != nullptr) before_shared_load(this);
#endif
    return value_.load(std::memory_order_acquire);
  }

  void set(T value) {
    announce();
    value_.store(value, std::memory_order_release);
  }

  // A full barrier.
  bool replace(T expected, T value) {
    announce();
    return value_.compare_exchange_strong(expected, value, std::memory_order_seq_cst);
  }

  T fetch_add(T amount) { return value_.fetch_add(amount, std::memory_order_seq_cst); }
  T fetch_and(T bits) { return value_.fetch_and(bits, std::memory_order_seq_cst); }
  T fetch_or(T bits) { return value_.fetch_or(bits, std::memory_order_seq_cst); }

  void raise_to(T value) {
    for (T seen = get(); seen < value && !replace(seen, value);) seen = get();
  }

  const std::atomic<T>& atomic() const { return value_; }

 private:
  void announce() const {
#ifdef HEADPOND_STORE_HOOK
    if (before_shared_store != nullptr) before_shared_store(this);
#endif
  }

  static_assert(std::atomic<T>::is_always_lock_free);
  std::atomic<T> value_;
};

}  // namespace headpond::fs
