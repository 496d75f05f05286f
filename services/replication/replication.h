// A daemon's part in replication: it ships its own volume down a chain, and holds replicas for other nodes.
#pragma once

#include <memory>
#include <optional>

#include "fs/volume.h"
#include "services/replication/types.h"

namespace headpond::services {

class Group;
class Receiver;
class Shipper;

// The plan for a buffer that opens `released`'s pool file in its primary's place, with the epoch that it was
// fenced with. It holds no replicas. `plan` is that of the node's own buffer.
ReplicationPlan continue_from(const HeldReplica& released, const ReplicationPlan& plan);

// Any thread may use it. What fails throws a Failure.
class Replication {
 public:
  // Keeps what must outlast the daemon in `home`.
  Replication(fs::Volume& volume, const ReplicationPlan& plan, const std::string& home, Group& group);
  ~Replication();  // Before Pool::close.

  // Chains drop the members that are lost, and take others in. What is told once is stored, and only a
  // later epoch or a return changes it. If this volume's node is among the lost, call fence_self() FIRST.
  void note_losses(const Losses& losses);
  Losses losses() const;

  // This node's volume.

  ChainStatus chain() const;
  // Every member has it before another sync is acknowledged. At most kMaxNoteBytes.
  void set_note(const std::string& note);
  void fence_self();  // For good.
  bool is_fenced() const;
  bool has_no_replica() const;  // None that a takeover could use, and it is not fenced.
  // Stops shipping, and has the members drop their replicas. A fenced volume leaves them alone.
  void finish();

  // Replicas, on any node. An empty name is this one.

  std::vector<HeldReplica> held(const std::string& node = "") const;
  // From its return on, that replica takes no batch of a lower epoch. Nothing if the node has none.
  std::optional<HeldReplica> fence(uint64_t volume, uint64_t epoch, const std::string& node = "");
  void drop(uint64_t volume, uint64_t epoch, const std::string& node = "");
  // The nodes that `primary` asks to hold its replicas, in its order. It begins with the first `replicas`.
  std::vector<std::string> candidates(const std::string& primary, size_t count) const;

  // Replicas on this node.

  // Ends a whole, fenced replica. Its `pool` is then the caller's, to rename within its file system or to
  // open.
  HeldReplica release(uint64_t volume);
  // Drops them all, and tells their primaries, which then mend their chains without waiting for a loss.
  void leave();

  static constexpr size_t kMaxNoteBytes = 256 << 10;

 private:
  bool is_here(const std::string& node) const;
  Receiver& receiver() const;

  Group& group_;
  std::unique_ptr<Receiver> receiver_;
  std::unique_ptr<Shipper> shipper_;
};

}  // namespace headpond::services
