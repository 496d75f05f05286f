// A daemon's part in fail-over, for a buffer that has replicas. See docs/failover.md.
#pragma once

#include <memory>

#include "services/buffer/protocol.h"
#include "services/failover/parts.h"

namespace headpond::services {

struct Caller;

// Any thread may use it. What fails throws a Failure.
class Failover {
 public:
  // Adds what the user should know to `notes`.
  Failover(BufferParts parts, std::string& notes);
  ~Failover();  // Before any of the parts.

  FailoverStatus status() const;
  Reply handle(const FailoverRequest& request, const Caller& caller);

  // Call it when what the buffer would stage out has changed.
  void update_will();
  void refuse_if_fenced() const;

  // The ending, in this order. After false the buffer must be kept, and the reply says why.
  bool may_stage_out(Reply& reply);
  // With a shared tree, any number of times: has the stand-ins on this node stage out, and leaves them
  // serving. Those that are kept already are passed over, unless it `retries`.
  void stage_out_stand_ins(bool retries, Reply& reply);
  // Stages out the stand-ins on this node. With `is_done` the volume's replicas go, and it waits for the
  // nodes whose replicas it holds.
  bool see_others_out(bool is_done, Reply& reply);

  // Whether a replica has taken over, or has begun to. It first asks the nodes that would know.
  bool asks_for_successor();

  // In place of the ending, which it interrupts. The stand-ins on this node go too.
  void discard();

  // After either. Nothing is detected or taken over from then on.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headpond::services
