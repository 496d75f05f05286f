// When a primary cuts a batch that no sync has asked for.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace headpond::services {

// A pessimistic primary ships ahead, so that a sync finds little left to do. An optimistic one waits for a
// lull, so that it neither competes with a burst nor sends what is soon overwritten or removed.
class Pace {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kTick{100};

  Pace(bool optimistic, uint64_t pool_bytes)
      : optimistic_(optimistic),
        max_bytes_(optimistic ? pool_bytes / 2 : std::min(pool_bytes / 4, kMaxBytes)) {}

  uint64_t max_bytes() const { return max_bytes_; }  // Of the backlog, beyond which writers wait.
  uint64_t wake_bytes() const { return optimistic_ ? max_bytes_ : std::min(max_bytes_, kWakeBytes); }

  // `age` is that of the oldest change that the chain lacks.
  bool is_due(Clock::time_point now, Clock::duration age, uint64_t backlog_bytes) {
    if (backlog_bytes >= wake_bytes()) return true;
    if (!optimistic_) return age >= kTick;
    if (now - looked_ >= kTick) {
      is_lull_ = backlog_bytes < seen_bytes_ + kLullBytes;
      seen_bytes_ = backlog_bytes;
      looked_ = now;
    }
    return age >= (is_lull_ ? kMinAge : kMaxAge);
  }

 private:
  static constexpr uint64_t kWakeBytes = 4 << 20;
  static constexpr uint64_t kMaxBytes = 128 << 20;
  static constexpr uint64_t kLullBytes = 1 << 20;  // In a tick.
  static constexpr std::chrono::milliseconds kMinAge{500}, kMaxAge{10'000};

  const bool optimistic_;
  const uint64_t max_bytes_;
  Clock::time_point looked_;
  uint64_t seen_bytes_ = 0;
  bool is_lull_ = false;
};

}  // namespace headpond::services
