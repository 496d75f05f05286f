// Staging in on many nodes with one reading of the source.
//
// The sender cuts what it reads into numbered parcels, and keeps a few on their way down a tree. A node
// passes each on while it unpacks it, from memory, so one that is full still serves those below it.
#pragma once

#include <condition_variable>
#include <map>

#include "services/spread/tree.h"
#include "services/staging/context.h"

namespace headpond::services {

// Any thread may use it.
class Broadcasts {
 public:
  using Clock = std::chrono::steady_clock;
  using Receipts = std::vector<uint64_t>;

  // `model` is that of a stage-in. `on_begin` is called when a broadcast starts to arrive.
  Broadcasts(Links& links, const TransferContext& model, std::function<void()> on_begin);
  ~Broadcasts();

  // Stages in here and on `nodes`. The context hears what was read, and the report what went wrong on nodes.
  // With receipts it is the one at the job's start, and each node that gets everything also gets those.
  wire::Report send(const TransferContext& context, const std::vector<Route>& routes, Nodes nodes,
                    const Receipts& receipts = {});
  Receipts wait_for_receipts(Clock::duration time);  // Empty if none have come.

  // The broadcast at the job's start is unpacked only between these calls: later it could replace what the
  // job has written. It is passed on at any time.
  void expect_start() { expects_start_ = true; }
  void end_start();

  // Throws a Failure if the parcel is malformed.
  wire::Report receive(const wire::Parcel& parcel, Incoming& incoming);

  void forget_older_than(Clock::time_point time);

 private:
  struct Reception;
  class Sender;
  using Data = std::shared_ptr<char[]>;

  wire::Report deliver(const wire::Parcel& parcel, const Nodes& below, const Data& data);
  wire::Report take(const wire::Parcel& parcel, const Data& data);
  std::shared_ptr<Reception> reception_for(uint64_t token);

  Links& links_;
  const TransferContext& model_;
  const std::function<void()> on_begin_;
  std::atomic<bool> expects_start_ = false;
  std::mutex mutex_;  // For the rest.
  std::condition_variable has_receipts_;
  Receipts receipts_;
  std::map<uint64_t, std::shared_ptr<Reception>> receptions_;
};

}  // namespace headpond::services
