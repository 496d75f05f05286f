// Routes that several nodes are given for the job's start or end, and that one of them does for all.
//
// The lowest seat awards a route to the first node that claims it, and the others follow that node's run.
// When a run is gone, or is of no use to a follower, that claims the route in its place. A stage-in stays
// done for good. A stage-out is done for a node only if the node has written nothing that the run could have
// missed.
#pragma once

#include <condition_variable>

#include "services/sharing/stripes/settling.h"

namespace headpond::services::stripes {

// Any thread may use it.
class Once {
 public:
  // Gets the run's ticket, and returns the routes that failed.
  using Copy = std::function<std::vector<Route>(const std::vector<Route>&, uint64_t ticket)>;

  Once(const Parts& parts, Settling& settling);
  void close() { services_.clear(); }

  // Returns when each route has been done or has failed, here or elsewhere. Returns those that failed.
  std::vector<Route> run(const TransferContext& context, bool inward, const std::vector<Route>& routes,
                         const Copy& copy);

 private:
  struct Bundle;
  struct Attempt;
  struct Award {
    Seat seat;
    uint64_t ticket;
  };

  std::vector<Bundle> bundle(bool inward, const std::vector<Route>& routes) const;
  void go_round(Attempt& attempt);
  Awards claim(const Claim& request, const Attempt& attempt);
  void lead(Attempt& attempt, const std::vector<Bundle*>& bundles, uint64_t ticket);
  void follow(Attempt& attempt, const std::vector<Bundle*>& bundles, Award award);
  void tell(const Done& done);
  bool is_done(uint64_t digest);

  Awards award(const Claim& claim, Seat caller);
  Outcome report(const Follow& request);
  void hear(const Done& done);

  const Parts& parts_;
  Settling& settling_;

  std::mutex mutex_;  // For all but the services. Routes go by digests, and runs by tickets.
  std::condition_variable ended_;
  std::map<uint64_t, Award> awards_;
  std::map<uint64_t, Outcome> runs_;
  std::set<uint64_t> staged_in_;
  std::map<uint64_t, Settling::Visit> staged_out_;
  std::set<uint64_t> failed_;  // Those of which this node has been told so.
  std::vector<Service> services_;
};

}  // namespace headpond::services::stripes
