// A buffer's Seats, as its daemon makes and ends them. See docs/shared-design.md.
#pragma once

#include "services/sharing/lease_log.h"
#include "services/sharing/seats.h"

namespace headpond::services {

struct Record;

// How far a buffer has come with its job.
enum class Progress : uint8_t {
  kRunning,
  kEnded,    // Its programs have.
  kFailed,   // It could not stage shared files out, and will try again.
  kGivenUp,  // Likewise, but its daemon is about to end. Every pool must be kept.
  kDone,     // It needs the shared tree no more.
};

// The job as a whole, as far as this node has heard.
struct Outlook {
  Progress least = Progress::kRunning;  // Of the nodes that answer.
  std::string laggard;                  // One that is no further.
  std::vector<std::string> silent;      // Some that have long been silent, and are not lost.

  bool is_over() const { return least >= Progress::kGivenUp && silent.empty(); }
};

// Any thread may use it. What fails throws a Failure.
class Seating : public Seats {
 public:
  // Restores what the log holds, and calls no node. own() is known at once if the log has it, or if the
  // record wants no group. Methods may be served from now on.
  static std::unique_ptr<Seating> open(LeaseLog& log, const Record& record);

  // Call it once, when the daemon has its group. Null if it goes on without one: it then has the log's seat,
  // or else seat 1, and every other is unreachable at once. Waits for nobody.
  virtual void join(Group* group) = 0;

  // Ends all waiting, and then waits for the handlers that are running. Call it before the parts that use
  // this are stopped, and before the group ends.
  virtual void stop() = 0;

  // When the buffer is removed, before stop(): the others treat its seat as lost from then on.
  virtual void leave() = 0;

  virtual std::string name_of(Seat seat) const = 0;  // Its node's, for messages.

  // The job's end. Progress outlasts the daemon, and an outlook that is over stays so.

  virtual void set_progress(Progress progress) = 0;
  virtual Progress progress() const = 0;
  virtual void set_silence(std::chrono::seconds time) = 0;  // After which a node counts as silent.
  // Asks now, for a few seconds at most. Of nodes that all end and then ask, one at least hears that all
  // have.
  virtual Outlook ask_around() = 0;
  // Returns once `is_enough` holds, or at the deadline.
  virtual Outlook watch(Deadline deadline, const std::function<bool(const Outlook&)>& is_enough) = 0;

  // For fail-over.

  struct Sitter {
    Seat seat;
    uint64_t token;    // With replicas, the id that its volume had at first. 0 if it is not known.
    std::string node;  // In the group.
  };
  // These two leave out the lost seats, and this one.
  virtual std::vector<Sitter> served_on(const std::vector<std::string>& nodes) const = 0;
  virtual std::vector<Seat> followers(size_t count) const = 0;  // In a ring.

  virtual void declare_lost(const std::vector<Seat>& seats) = 0;  // For good. Everybody is told.
  virtual std::vector<std::string> lost_nodes() const = 0;

  // This buffer has been declared lost: it makes and answers no more calls.
  virtual void fence() = 0;
  virtual bool is_fenced() const = 0;
  virtual void wait_for_fence() = 0;  // Or for stop().
};

}  // namespace headpond::services
