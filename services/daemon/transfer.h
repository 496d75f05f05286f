// One staging request, at work on a thread of its own.
#pragma once

#include <condition_variable>
#include <semaphore>
#include <thread>

#include "services/monitor/meter.h"
#include "services/sharing/stripes/shared_staging.h"
#include "services/spread/spread.h"

namespace headpond::services {

// Any thread may use it. Its destructor waits for its end.
class Transfer {
 public:
  static constexpr size_t kMaxListedFiles = 100'000;
  static constexpr const char* kNoKeeping =
      "--keep removes nothing from the shared tree, where another node may be about to write";

  // What all the transfers of a buffer share.
  struct Means {
    Store& host;
    Store& volume;
    Ledger& ledger;
    Throttle& throttle;
    Meter& meter;
    std::string identity;
    const JobNode* job;
    Spread* spread = nullptr;         // Null for a buffer that is in no group.
    bool missed_group = false;        // It has other nodes, but could not join them.
    SharedStaging* shared = nullptr;  // Null for a buffer that has no shared tree.
  };

  struct Manner {
    bool measures = false;  // Finds out how much there is to do, which costs a second walk.
    std::counting_semaphore<>* turns = nullptr;  // It is queued until it gets one.
    std::function<void()> on_end;
    Spread::Work work;  // What to do in place of the order, which then only describes it.
  };

  Transfer(const Means& means, uint64_t id, Order order, Manner manner);

  const Order& order() const { return order_; }
  TransferStatus status() const;
  void cancel(bool will_resume);

  // Whether it has ended within that time.
  bool wait_for_end(std::chrono::milliseconds time) const;

  // For a watch: asks for a pass at once, and returns a ticket. A pass that began later redeems it.
  uint64_t hurry();
  bool wait_for_pass(uint64_t ticket, std::chrono::milliseconds time) const;

  // Once it has ended.
  const std::vector<Route>& failed_stage_out() const { return failed_stage_out_; }
  const std::vector<Route>& would_copy() const { return would_copy_; }  // After a dry run: the first so many.

 private:
  using Clock = std::chrono::steady_clock;

  TransferContext context(bool inward, Tally& tally);
  bool take_turn();
  void run();
  void copy();
  std::vector<Route> take_shared(std::vector<Route>& routes, std::string Route::*side) const;
  std::vector<Route> copy_own(const Order& order);
  void watch();
  std::string describe_failures() const;

  const Means& means_;
  const uint64_t id_;
  const Order order_;
  const Manner manner_;
  Tally tally_;
  Throttle throttle_;
  std::vector<Route> failed_stage_out_;
  std::vector<Route> would_copy_;

  mutable std::mutex mutex_;  // For the rest.
  mutable std::condition_variable changed_;
  TransferState state_ = TransferState::kQueued;
  Clock::time_point begun_;
  Clock::time_point ended_;
  std::string error_;
  uint64_t tickets_ = 0;
  uint64_t redeemed_ = 0;
  std::jthread thread_;
};

}  // namespace headpond::services
