// What a primary knows of one member of its chain, and the call to it that is under way.
#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "services/replication/delivery.h"

namespace headpond::services {

// Waits that double while something keeps failing.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;

  void fail(Clock::time_point now) {
    if (!is_failing()) first_ = now;
    wait_ = std::clamp<Clock::duration>(2 * wait_, kShortest, kLongest);
    last_ = now;
  }
  void reset() { wait_ = {}; }
  bool is_failing() const { return wait_ != Clock::duration(); }
  Clock::duration failing_for(Clock::time_point now) const {
    return is_failing() ? now - first_ : Clock::duration();
  }
  bool is_over(Clock::time_point now, bool is_urgent) const {
    return now - last_ >= (is_urgent ? std::min<Clock::duration>(wait_, kLongestIfUrgent) : wait_);
  }

 private:
  static constexpr std::chrono::milliseconds kShortest{10}, kLongestIfUrgent{100}, kLongest{2000};
  Clock::time_point first_, last_;
  Clock::duration wait_{};
};

// Runs beside the chain's batches, so that a silent or empty newcomer holds no sync up. Its end abandons it.
class Errand {
 public:
  using Work = std::function<Receipt(const std::function<bool()>& abandon)>;

  Errand(Work work, std::function<void()> when_done)
      : thread_(
            [this, work = std::move(work), when_done = std::move(when_done)](const std::stop_token& stop) {
              try {
                receipt_ = work([&] { return stop.stop_requested(); });
              } catch (const std::exception& error) {
                receipt_.answer = answer_of(chain::SILENT, error.what());
              }
              done_ = true;
              when_done();
            }) {}

  const Receipt* receipt() const { return done_ ? &receipt_ : nullptr; }

 private:
  Receipt receipt_;
  std::atomic<bool> done_ = false;
  std::jthread thread_;
};

struct Link {
  uint64_t admitted = 0;
  uint64_t greeted =
      0;  // The roster's version that it has been told. The next three count only if that is not 0.
  fs::Position position;
  bool is_current = false;
  bool is_filled = false;
  bool must_discard = false;
  bool keeps = false;  // An older replica that a takeover could use, while it is filled.
  Backoff::Clock::time_point heard;

  std::optional<Errand> errand;
  uint64_t errand_version = 0;          // Of a greeting.
  std::optional<fs::Position> filling;  // Otherwise: where the errand takes it.
  uint64_t part_bytes = kMaxPartBytes;

  Backoff backoff;
  chain::Verdict trouble = chain::DONE;
  std::string error;
  uint64_t sent_bytes = 0;
};

}  // namespace headpond::services
