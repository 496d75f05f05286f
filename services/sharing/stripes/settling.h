// Has every node publish what it has written, so that a stage-out misses nothing of a program that has ended.
#pragma once

#include <map>
#include <set>

#include "services/sharing/stripes/parts.h"

namespace headpond::services::stripes {

// Any thread may use it.
class Settling {
 public:
  // How this node stood when a stage-out came by.
  struct Visit {
    uint64_t changes;
    uint64_t arrivals;
    bool had_ended;  // Its programs had.
  };

  explicit Settling(const Parts& parts);
  void close() { service_.reset(); }

  // Throws a Failure if a node is silent. A ticket is that of a run at the job's end.
  void settle(uint64_t ticket, bool wants_writers, const std::atomic<bool>& cancelled);

  // Whether a node had it open for writing at the last settling that asked.
  bool is_written(uint64_t number) const;

  std::optional<Visit> take_visit(uint64_t ticket);

 private:
  Settled answer(const Settle& request);

  const Parts& parts_;
  mutable std::mutex mutex_;  // For the next two.
  std::set<uint64_t> written_;
  std::map<uint64_t, Visit> visits_;
  Service service_;
};

}  // namespace headpond::services::stripes
