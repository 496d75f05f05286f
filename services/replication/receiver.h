// The replicas that this node holds, and the calls by which they are filled.
#pragma once

#include <map>

#include "services/group/group.h"
#include "services/replication/copy.h"

namespace headpond::services {

// Any thread may use it.
class Receiver {
 public:
  Receiver(ReplicationPlan plan, const std::string& home, Group& group);

  std::vector<chain::Copy> held() const;
  Copy& copy_of(uint64_t volume);                      // Which may have no replica.
  chain::Copy fence(uint64_t volume, uint64_t epoch);  // Empty if it has none.
  void leave();                                        // One thread only.

 private:
  chain::Answer take(std::string_view body, Incoming& incoming);
  chain::Copy next_held(uint64_t after) const;
  Copy* find(uint64_t volume) const;

  const ReplicationPlan plan_;
  const std::string records_;
  Group& group_;

  mutable std::mutex mutex_;
  std::map<uint64_t, std::unique_ptr<Copy>> copies_;  // None is ever erased.
  std::vector<Service> services_;
};

}  // namespace headpond::services
