#include "services/spill/spill.h"

#include <shared_mutex>

#include "fs/spill_tier.h"
#include "services/base/failure.h"
#include "services/base/volume_access.h"
#include "services/daemon/log.h"
#include "services/spill/prefetch.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Enough of each to keep the device busy while one is between requests.
constexpr unsigned kMovers = 2, kPrefetchers = 3;
constexpr uint64_t kMaxSpareBytes = uint64_t{4} << 30;
constexpr uint64_t kMaxAheadBytes = 128 << 20;

// The allocator makes no system call, so until the pool is full nothing wakes a mover.
constexpr auto kBusyPeriod = 2ms;
constexpr auto kIdlePeriod = 100ms;
constexpr auto kPauseAfterFailure = 500ms;
constexpr auto kMinCollectionPause = 50ms;

class RunningSpill final : public Spill {
 public:
  RunningSpill(fs::Volume& volume, std::unique_ptr<fs::ColdTier> tier, bool is_temporary)
      : volume_(volume),
        cooling_(fs::cooling_of(volume)),
        tier_(std::move(tier)),
        is_temporary_(is_temporary),
        prefetch_(std::clamp(volume.size_bytes() / 8, fs::kChunkBytes, kMaxAheadBytes)) {
    try {
      for (unsigned count = 0; count < kMovers; ++count) start(&RunningSpill::keep_room);
      for (unsigned count = 0; count < kPrefetchers; ++count) start(&RunningSpill::bring_ahead);
      start(&RunningSpill::collect);
    } catch (...) {
      stop();  // Or those that have started would be waited for without end.
      throw;
    }
  }
  ~RunningSpill() override { stop(); }

  fs::Status answer(Inquiry& inquiry) override {
    const std::shared_lock answering(closing_);
    if (stopping_) return EIO;
    ++questions_;
    woken_.notify_all();
    fs::Session& session = session_of(volume_);
    const fs::Ask& ask = inquiry.ask;
    const auto verb = fs::SpillVerb{ask.verb};
    if (verb == fs::SpillVerb::kMakeRoom) return tier_->make_room(session, ask.numbers[0]);

    const Prefetch::Range wanted{ask.node, ask.numbers[0], ask.numbers[1]};
    const fs::Handle file(volume_, wanted.node);
    uint64_t end = 0;
    fs::Status status = tier_->bring_back(session, file, wanted.first, prefetch_.note(wanted), end);
    if (status != 0 && verb == fs::SpillVerb::kShow) status = tier_->show(session, file, wanted.first);
    if (status == EIO) note_failure("cannot use", status);
    return status;
  }

  SpillStatus status() const override {
    tier_->publish_use();
    return {tier_->path(), cooling_.spilled_bytes(), cooling_.room_bytes.get(), cooling_.bytes_out.get(),
            cooling_.bytes_in.get()};
  }

  void close() override {
    if (!stop()) return;
    const std::lock_guard no_answers(closing_);
    if (const fs::Status status = is_temporary_ ? 0 : tier_->close(session_of(volume_)))
      note_failure("cannot put back", status);
    cooling_.active.set(0);
  }

 private:
  // Work that throws is begun again after a pause.
  void start(void (RunningSpill::*work)()) {
    threads_.emplace_back([this, work] {
      for (std::string last_cause; !stopping_; pause(stopped_, kPauseAfterFailure)) {
        try {
          (this->*work)();
        } catch (const std::exception& error) {
          if (std::exchange(last_cause, error.what()) != error.what())
            write_log("the cold tier will try again after a failure: " + last_cause);
        }
      }
    });
  }

  // False if it had been.
  bool stop() {
    if (const std::lock_guard lock(mutex_); stopping_.exchange(true)) return false;
    woken_.notify_all();
    stopped_.notify_all();
    prefetch_.stop();
    fs::os::ring(cooling_.doorbell);
    threads_.clear();
    return true;
  }

  void pause(std::condition_variable& until, Clock::duration time) {
    std::unique_lock lock(mutex_);
    const uint64_t seen = questions_;
    until.wait_for(lock, time, [&] { return stopping_ || (&until == &woken_ && questions_ != seen); });
  }

  // Once for each cause in a row.
  void note_failure(const char* what, fs::Status status) {
    if (last_failure_.exchange(status) != status)
      write_log(std::string(what) + " the spill file " + tier_->path() + ": " + error_text(status));
  }

  void keep_room() {
    fs::Session& session = session_of(volume_);
    const uint64_t limit = volume_.size_bytes() - std::min(volume_.size_bytes() / 8, kMaxSpareBytes);
    uint64_t used_before = 0;
    for (Clock::time_point last_growth; !stopping_;) {
      const uint64_t used = volume_.used_bytes();
      if (std::exchange(used_before, used) < used && used > limit / 2) last_growth = Clock::now();
      const bool is_busy = Clock::now() - last_growth < kIdlePeriod;
      if (used <= limit) {
        pause(woken_, is_busy ? kBusyPeriod : kIdlePeriod);
        continue;
      }
      // A walk that finds nothing is not repeated soon: the pool may be full of names, or of mappings.
      const Clock::time_point start = Clock::now();
      const fs::Status status = tier_->move_out(session, fs::ColdTier::Urge::kAheadOfNeed);
      if (status == EAGAIN || status == ENOENT) {
        pause(stopped_,
              (is_busy ? kBusyPeriod : kIdlePeriod) + (Clock::now() - start) * (status == ENOENT ? 50 : 1));
      } else if (status != 0) {
        note_failure("cannot write", status);
        pause(stopped_, kPauseAfterFailure);
      }
    }
  }

  void bring_ahead() {
    fs::Session& session = session_of(volume_);
    while (const std::optional<Prefetch::Range> range = prefetch_.take()) {
      const fs::Handle file(volume_, range->node);
      fs::Status status = 0;
      for (uint64_t at = range->first; at < range->end && status == 0 && !stopping_;)
        status = tier_->bring_back(session, file, at, fs::kMaxRunLevel, at);
      if (status != 0) prefetch_.give_up(range->node);
    }
  }

  // Walks take a tenth of the time at most.
  void collect() {
    constexpr timespec kMeasuringPeriod{1, 0};
    fs::Session& session = session_of(volume_);
    for (uint32_t rung = cooling_.doorbell.get(); !stopping_; rung = cooling_.doorbell.get()) {
      if (cooling_.dropped_bytes.get() == 0) {
        fs::os::wait(cooling_.doorbell, rung, &kMeasuringPeriod);
        tier_->publish_use();
        continue;
      }
      const Clock::time_point start = Clock::now();
      tier_->collect(session);
      pause(stopped_, std::clamp<Clock::duration>((Clock::now() - start) * 9, kMinCollectionPause, 10s));
    }
  }

  fs::Volume& volume_;
  fs::Cooling& cooling_;
  const std::unique_ptr<fs::ColdTier> tier_;
  const bool is_temporary_;
  Prefetch prefetch_;
  std::atomic<fs::Status> last_failure_ = 0;

  std::shared_mutex closing_;
  std::mutex mutex_;
  std::condition_variable woken_, stopped_;
  std::atomic<uint64_t> questions_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<Spill> Spill::open(fs::Volume& volume, const SpillPlan& plan) {
  if (!fs::can_spill(volume) || volume.access() != fs::Access::kPlain) return nullptr;
  std::string error;
  std::unique_ptr<fs::ColdTier> tier =
      fs::ColdTier::open(session_of(volume), plan.directory, plan.file, error);
  if (!error.empty()) throw Failure(error);
  if (tier == nullptr) return nullptr;
  if (volume.replicated()) {
    throw Failure("some of this pool's data is in the spill file " + tier->path() +
                      ", which a replica would lack\nStart it without --replicas.",
                  kExitUsage);
  }
  return std::make_unique<RunningSpill>(volume, std::move(tier), plan.temporary);
}

}  // namespace headpond::services
