// Keeps the pointers that a program passes away from the pool and the state. We use them with the gate open,
// when nothing else would stop them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace headpond::client {

// The addresses of the pool and the state. Empty until the volume is attached.
class SharedRange {
 public:
  void set(const void* start, size_t bytes) {
    start_.store(reinterpret_cast<uintptr_t>(start), std::memory_order_relaxed);
    end_.store(reinterpret_cast<uintptr_t>(start) + bytes, std::memory_order_release);
  }

  [[gnu::always_inline]] bool overlaps(const void* address, size_t bytes) const {
    const auto first = reinterpret_cast<uintptr_t>(address);
    if (first >= end_.load(std::memory_order_acquire)) return false;
    const uintptr_t start = start_.load(std::memory_order_relaxed);
    return first >= start || bytes > start - first;
  }

  // How much of a buffer comes before the range. A transfer ends there, as it does at an unmapped page.
  [[gnu::always_inline]] size_t bytes_before(const void* address, size_t bytes) const {
    if (!overlaps(address, bytes)) [[likely]]
      return bytes;
    const auto first = reinterpret_cast<uintptr_t>(address), start = start_.load(std::memory_order_relaxed);
    return first < start ? start - first : 0;
  }

 private:
  std::atomic<uintptr_t> start_{0};
  std::atomic<uintptr_t> end_{0};
};

inline constinit SharedRange shared_range;

// The pointer itself or, if those bytes reach the pool or the state, one that faults. A call then fails just
// where it would with any other bad pointer. Ask once the call has connected, if it is to write there.
template <typename T>
// NOLINTNEXTLINE(bugprone-sizeof-expression): it may be a list of pointers.
[[gnu::always_inline]] inline T* user_pointer(T* address, size_t bytes = sizeof(T)) {
  constexpr uintptr_t kInKernel = 0xffff'8000'0000'0000;
  return shared_range.overlaps(address, bytes) ? reinterpret_cast<T*>(kInKernel) : address;
}

}  // namespace headpond::client
