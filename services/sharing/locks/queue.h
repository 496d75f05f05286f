// The nodes that wait for locks on one file, in the order of their coming. It only decides who may try next.
// Waiters also ask again by themselves, so it need not outlast the daemon.
#pragma once

#include <chrono>
#include <vector>

#include "fs/shared_locks.h"

namespace headpond::services::locks {

class Queue {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kAskPeriod{250};  // Of a waiter that is not invited.
  static constexpr std::chrono::milliseconds kInvitationLife{500};
  static constexpr std::chrono::seconds kPlaceLife{3};

  // Gives the seat a place if it has none, and says whether it may try now. It never has to wait behind one
  // that a lock is in the way of, since that lock may be its own.
  bool arrive(fs::Seat seat, const fs::LockRange& wanted, Clock::time_point now);

  // How the try went.
  void leave(fs::Seat seat, const fs::LockRange& wanted);
  void block(fs::Seat holder, const fs::LockRange& obstacle);

  void unblock(fs::Seat holder);

  // The seats whose turn has just come.
  std::vector<fs::Seat> invite(Clock::time_point now);

 private:
  struct Waiter {
    fs::Seat seat;
    fs::LockRange wanted;
    Clock::time_point expiry;
    fs::Seat blocker = fs::Seat::kNone;
    bool invited = false;
  };

  bool is_next(const Waiter& waiter) const;

  std::vector<Waiter> waiters_;
};

}  // namespace headpond::services::locks
