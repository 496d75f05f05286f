// From a loss to a stand-in: a new epoch, fences on the replicas, and a buffer on the best of them.
#pragma once

#include "services/failover/arbiter.h"
#include "services/failover/bulletin.h"

namespace headpond::services {

std::string name_of_volume(uint64_t volume);

// Any thread may use it. What fails throws a Failure.
class Takeovers {
 public:
  Takeovers(const BufferParts& parts, Bulletin& bulletin, Arbiter& arbiter);

  // Has every volume that was served on those nodes taken over, but this buffer's own.
  void declare(const std::vector<std::string>& nodes);

  // The primary of `epoch` is lost, and this node has a replica. Does nothing if the arbiter lets another.
  void replace(const HeldReplica& replica, uint64_t epoch, std::vector<std::string> refusers = {});

  // None is under way on this node.
  bool is_idle() const { return busy_ == 0; }

 private:
  using Clock = std::chrono::steady_clock;

  void take_over_from(const failover::Message& declaration);
  std::vector<std::string> fence_replicas(const HeldReplica& replica, uint64_t epoch);
  void hand_to(const failover::Takeover& takeover, Clock::time_point since);
  void answer_fence(const failover::Message& request, failover::Message& reply);
  void answer_take_over(const failover::Message& request);

  const BufferParts& parts_;
  Bulletin& bulletin_;
  Arbiter& arbiter_;
  std::mutex declaring_;
  std::mutex starting_;
  std::atomic<int> busy_ = 0;
  std::vector<Service> services_;
};

}  // namespace headpond::services
