// The stage-in with which a job starts. Each node tells the first which sources it sees. The first broadcasts
// those that they share, and each node stages in what is left by itself, as it does after any trouble.
#pragma once

#include <condition_variable>
#include <set>

#include "services/spread/broadcast.h"

namespace headpond::services {

// Any thread may use it.
class Muster {
 public:
  Muster(Links& links, Broadcasts& broadcasts) : links_(links), broadcasts_(broadcasts) {}

  // Only the first call takes part: later ones stage in on this node alone.
  void stage_in(const TransferContext& context, const std::vector<Route>& routes);

  // On the first node. A node asks again until the verdict is final.
  wire::Verdict receive(const wire::Enrolment& enrolment);

 private:
  using Digests = std::vector<uint64_t>;

  Digests lead(const TransferContext& context, const std::vector<Route>& routes,
               const std::vector<std::optional<uint64_t>>& digests);
  Digests follow(const Digests& digests, const std::atomic<bool>& cancelled);

  Links& links_;
  Broadcasts& broadcasts_;
  std::atomic<bool> has_taken_part_ = false;

  std::mutex mutex_;  // For the rest.
  std::condition_variable changed_;
  enum class Phase { kAbsent, kGathering, kSending, kOver } phase_ = Phase::kAbsent;
  std::chrono::steady_clock::time_point last_arrival_;
  std::map<Digests, Nodes> enrolled_;  // Most nodes say the same.
  std::set<uint32_t> arrived_;
  std::set<uint32_t> served_;
};

}  // namespace headpond::services
