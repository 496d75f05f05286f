// Holds the threads that share it to a rate.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

namespace headpond::services {

class Throttle {
 public:
  // With 0 it holds nobody back. What passes here must also pass `outer`.
  explicit Throttle(uint64_t bytes_per_second, Throttle* outer = nullptr)
      : bytes_per_second_(bytes_per_second), outer_(outer) {}

  uint64_t bytes_per_second() const { return bytes_per_second_; }

  // At most `wanted`, and so little that the flow stays even.
  size_t step_bytes(size_t wanted) const;

  // Returns when that many bytes may go, or soon after `cancelled` is set.
  void wait(uint64_t bytes, const std::atomic<bool>& cancelled);

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point book(uint64_t bytes);

  const uint64_t bytes_per_second_;
  Throttle* const outer_;
  std::mutex mutex_;
  Clock::time_point booked_until_;
};

}  // namespace headpond::services
