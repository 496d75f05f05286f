#include "services/sharing/locks/queue.h"

#include <algorithm>

namespace headpond::services::locks {

using fs::LockRange;
using fs::Seat;

bool Queue::arrive(Seat seat, const LockRange& wanted, Clock::time_point now) {
  const auto is_own = [&](const Waiter& one) { return one.seat == seat && one.wanted == wanted; };
  std::erase_if(waiters_, [&](const Waiter& one) { return one.expiry < now && !is_own(one); });
  auto own = std::ranges::find_if(waiters_, is_own);
  if (own == waiters_.end()) {
    unblock(seat);  // One that locks again at once is here sooner than word of its unlocking.
    own = waiters_.insert(own, {seat, wanted, now});
  }
  const bool may_try = own->invited || is_next(*own);
  *own = {seat, wanted, now + kPlaceLife};
  return may_try;
}

void Queue::leave(Seat seat, const LockRange& wanted) {
  std::erase_if(waiters_, [&](const Waiter& one) { return one.seat == seat && one.wanted == wanted; });
}

void Queue::block(Seat holder, const LockRange& obstacle) {
  for (Waiter& one : waiters_) {
    if (one.seat != holder && !one.invited && one.wanted.conflicts_with(obstacle)) one.blocker = holder;
  }
}

void Queue::unblock(Seat holder) {
  for (Waiter& one : waiters_) {
    if (one.blocker == holder) one.blocker = Seat::kNone;
  }
}

std::vector<Seat> Queue::invite(Clock::time_point now) {
  std::vector<Seat> invited;
  for (Waiter& one : waiters_) {
    if (one.invited || one.blocker != Seat::kNone || !is_next(one)) continue;
    one.invited = true;
    one.expiry = now + kInvitationLife;
    if (std::ranges::find(invited, one.seat) == invited.end()) invited.push_back(one.seat);
  }
  return invited;
}

bool Queue::is_next(const Waiter& waiter) const {
  return std::none_of(waiters_.data(), &waiter, [&](const Waiter& earlier) {
    return earlier.blocker == Seat::kNone && earlier.seat != waiter.seat &&
           earlier.wanted.conflicts_with(waiter.wanted);
  });
}

}  // namespace headpond::services::locks
