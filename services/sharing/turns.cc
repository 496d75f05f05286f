#include "services/sharing/turns.h"

#include <random>

namespace headpond::services {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

Turns::Turn::Turn(Turns& turns, Subject subject, Deadline deadline)
    : turns_(turns), subject_(std::move(subject)) {
  std::unique_lock lock(turns.mutex_);
  turns.queues_[subject_.id].push_back(this);
  while (!is_next()) {
    if (Clock::now() >= deadline || turns.seats_.is_stopping()) {
      leave();
      throw LeaseRefusal{EAGAIN};
    }
    may_be_next_.wait_until(lock, std::min(deadline, deadline_in(200ms)));
  }
}

Turns::Turn::~Turn() {
  const std::lock_guard lock(turns_.mutex_);
  leave();
}

bool Turns::Turn::is_next() const {
  for (const Turn* other : turns_.queues_[subject_.id]) {
    if (other == this) break;
    if (other->subject_.overlaps(subject_)) return false;
  }
  return true;
}

void Turns::Turn::leave() {
  std::list<Turn*>& queue = turns_.queues_[subject_.id];
  queue.remove(this);
  for (Turn* other : queue) {
    if (!other->subject_.overlaps(subject_)) continue;
    other->may_be_next_.notify_one();
    if (other->subject_ == subject_) break;  // The rest waits for that one.
  }
  if (queue.empty()) turns_.queues_.erase(subject_.id);
}

void Graces::give(Subject subject, const Inquiry* inquiry, std::chrono::nanoseconds at_least) {
  if (inquiry == nullptr) return;
  constexpr unsigned kMaxDoublings = 6;
  thread_local std::minstd_rand random(Clock::now().time_since_epoch().count());
  const auto time =
      std::chrono::microseconds((500 + random() % 1000) << std::min(inquiry->attempt, kMaxDoublings));
  const Deadline now = Clock::now();
  const std::lock_guard lock(mutex_);
  std::erase_if(graces_, [&](const Grace& grace) { return grace.is_over(now); });
  graces_.push_back({std::move(subject), inquiry->call, now + at_least, now + time});
}

void Graces::wait_out(const Subject& subject) {
  std::vector<Grace> running;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::copy_if(graces_, std::back_inserter(running),
                         [&](const Grace& grace) { return grace.subject.overlaps(subject); });
  }
  for (const Grace& grace : running) {
    while (!grace.is_over(Clock::now())) std::this_thread::sleep_for(30us);
  }
}

}  // namespace headpond::services
