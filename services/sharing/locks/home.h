// The side of a file's home: which nodes may hold locks where. It may think that a node has more than it has,
// never less. So the log holds only which nodes have had a lease, and a new daemon takes each to have all.
#pragma once

#include "services/sharing/leases.h"
#include "services/sharing/locks/by_file.h"
#include "services/sharing/locks/hints.h"
#include "services/sharing/locks/queue.h"

namespace headpond::services::locks {

// Any thread may use it.
class Home {
 public:
  Home(fs::Volume& volume, LeaseLog& log, Seats& seats, Leases& leases, Hints& hints);

  void forget(GlobalId id);

 private:
  struct Share {
    std::vector<LockRange> ranges;
    uint64_t last_request = 0;
    bool logged = false;

    void add(const LockRange& range);
  };
  struct Shares {
    std::timed_mutex mutex;  // Held across recalls.
    std::map<Seat, Share> of;
    Queue queue;
  };

  void restore(fs::Volume& volume);
  Verdict decide(const Request& request, Seat caller, Deadline deadline);
  void recall(Shares& shares, const Request& request, Seat caller, Deadline deadline, Verdict& verdict);
  void grant(Shares& shares, const Request& request, Seat caller, const LockRange& range);
  void on_released(GlobalId id, Seat holder, Deadline deadline);
  void invite(Shares& shares, GlobalId id);

  LeaseLog& log_;
  Seats& seats_;
  Leases& leases_;
  Hints& hints_;
  ByFile<Shares> files_;
  std::vector<Service> services_;
};

}  // namespace headpond::services::locks
