// The shares of files that this node copies for others.
#pragma once

#include <condition_variable>
#include <map>

#include "services/sharing/stripes/parts.h"

namespace headpond::services::stripes {

// Equal on two nodes only if the path is one and the same file on both.
std::optional<uint64_t> digest_source(const std::string& path);

// What a stage-in may take of the pool.
uint64_t room_in(const fs::Volume& volume);

// Any thread may use it. A share about which nobody asks any more is given up.
class Workshop {
 public:
  explicit Workshop(const Parts& parts);
  ~Workshop() { close(); }

  void close();

 private:
  struct Job;

  Standing answer(const Poll& poll);
  std::shared_ptr<Job> begin(const Poll& poll);
  Standing work(Job& job, const Share& share) const;

  const Parts& parts_;
  std::mutex mutex_;  // For the next three, and for what is in the jobs.
  std::condition_variable ended_;
  std::map<uint64_t, std::shared_ptr<Job>> jobs_;
  std::map<uint64_t, std::weak_ptr<Throttle>> throttles_;  // By transfer.
  std::vector<Service> services_;
};

}  // namespace headpond::services::stripes
