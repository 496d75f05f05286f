// Waiting, for work on leases. Every wait here has an end.
#pragma once

#include <list>
#include <map>

#include "services/sharing/lease_terms.h"

namespace headpond::services {

// One piece of work at a time on each subject, in the order of arrival. Work on single names of a directory
// goes on side by side, but not beside work on all of them.
class Turns {
 public:
  explicit Turns(const Seats& seats) : seats_(seats) {}

  class Turn {
   public:
    Turn(Turns& turns, Subject subject, Deadline deadline);  // Refuses with EAGAIN at the deadline.
    Turn(const Turn&) = delete;
    ~Turn();

   private:
    bool is_next() const;
    void leave();

    Turns& turns_;
    const Subject subject_;
    std::condition_variable may_be_next_;
  };

 private:
  const Seats& seats_;
  std::mutex mutex_;
  std::map<GlobalId, std::list<Turn*>> queues_;
};

// Lets a call use a lease before it is recalled, or two nodes could keep taking it from each other. A call
// that needs several waits for others meanwhile, so the time is short, and random, and grows with its
// attempts.
class Graces {
 public:
  // `at_least` holds even once the call is over.
  void give(Subject subject, const Inquiry* inquiry, std::chrono::nanoseconds at_least = {});
  void wait_out(const Subject& subject);

 private:
  struct Grace {
    Subject subject;
    AskingCall call;
    Deadline earliest_end, latest_end;

    bool is_over(Deadline now) const { return now >= earliest_end && (now >= latest_end || call.is_over()); }
  };

  std::mutex mutex_;
  std::vector<Grace> graces_;
};

}  // namespace headpond::services
