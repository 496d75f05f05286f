#include "services/staging/throttle.h"

#include <algorithm>
#include <thread>

#include "fs/types.h"

namespace headpond::services {
namespace {

constexpr uint64_t kStepsPerSecond = 50;
constexpr auto kStep = std::chrono::milliseconds(1000 / kStepsPerSecond);

}  // namespace

size_t Throttle::step_bytes(size_t wanted) const {
  if (outer_ != nullptr) wanted = outer_->step_bytes(wanted);
  if (bytes_per_second_ == 0) return wanted;
  const uint64_t blocks = std::max<uint64_t>(bytes_per_second_ / kStepsPerSecond / fs::kBlockBytes, 1);
  return std::min(wanted, blocks * fs::kBlockBytes);
}

Throttle::Clock::time_point Throttle::book(uint64_t bytes) {
  const Clock::time_point outer = outer_ != nullptr ? outer_->book(bytes) : Clock::time_point();
  if (bytes_per_second_ == 0) return outer;
  const std::chrono::duration<double> cost(static_cast<double>(bytes) / bytes_per_second_);
  const std::lock_guard lock(mutex_);
  // A short pause may be made up for, and a long one may not.
  booked_until_ = std::max(booked_until_, Clock::now() - kStep) + duration_cast<Clock::duration>(cost);
  return std::max(outer, booked_until_);
}

void Throttle::wait(uint64_t bytes, const std::atomic<bool>& cancelled) {
  const Clock::time_point until = book(bytes);
  for (auto now = Clock::now(); now < until && !cancelled; now = Clock::now()) {
    std::this_thread::sleep_until(std::min(until, now + kStep));
  }
}

}  // namespace headpond::services
