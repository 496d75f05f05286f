// Staging between the nodes of a job: both what this daemon starts, and what it does for the others.
#pragma once

#include <memory>

#include "services/staging/context.h"

namespace headpond::services {

class Group;

// Any thread may use it. It serves the group's other daemons from its start until it is closed.
class Spread {
 public:
  using Work = std::function<void(const TransferContext&)>;

  // How a transfer that a peer has asked for is watched.
  struct Watcher {
    const std::atomic<bool>& cancelled;
    const std::atomic<bool>& will_resume;
    std::function<void(const TransferTotals&)> show;
    bool is_owed = false;  // It is one of the buffer's own in the background, and a failure keeps the buffer.
  };

  // What the daemon provides.
  struct Means {
    Store& host;
    Store& volume;
    Ledger& ledger;
    std::string identity;
    const JobNode& job;
    // Runs the work as one of the buffer's transfers, in the order's direction, and waits for it.
    std::function<void(Order, Work, const Watcher&)> run;
  };

  virtual ~Spread() = default;

  // Does an order that reaches past this node. The context is the one that it would have here. Throws a
  // Failure if it cannot begin.
  virtual void run(const Order& order, const TransferContext& context, bool in_background) = 0;

  // Whether the order brings data to this node alone.
  virtual bool ends_here(const Order& order) const = 0;

  // Cancels what is being done for others, and waits for that. Afterwards the volume is not touched.
  virtual void close() = 0;
};

// `expect_allocation` is called before data arrives.
std::unique_ptr<Spread> make_spread(Group& group, Spread::Means means,
                                    std::function<void()> expect_allocation);

}  // namespace headpond::services
