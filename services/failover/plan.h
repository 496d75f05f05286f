// What the command and the daemon tell each other of fail-over. See docs/failover.md.
#pragma once

#include "services/buffer/transfers.h"

namespace headpond::services {

inline constexpr uint32_t kDefaultZooKeeperTimeoutSeconds = 10;
inline constexpr uint32_t kMaxZooKeeperTimeoutSeconds = 3600;

// In a buffer's Settings and its Record.
struct FailoverPlan {
  std::string zookeeper;  // Empty if losses are declared.
  uint32_t zookeeper_timeout_seconds = kDefaultZooKeeperTimeoutSeconds;

  // For a buffer that Slurm starts and drains.
  std::string directory;        // For replicas, since the pool's own is root's.
  std::vector<Route> planned;   // A stand-in stages out those whose source it has.
  uint32_t linger_seconds = 0;  // It ends as that of a `run` does, and waits this long for a silent node.

  std::vector<std::string> predecessors;  // The nodes whose deliveries it may replace, as marks name them.
  uint64_t recovering = 0;                // The volume that a recovery has begun to copy here.
  bool kept = false;                      // Record::failure says why.

  // For a stand-in, whose pool goes with it wherever that is.
  std::string host;  // The node that it runs on, and the name of that node's buffer.
  std::string host_buffer;
  bool routes_unknown = false;
};

enum class FailoverVerb : uint32_t {
  kDeclare,
  kRecover,
  kPlan,
  // For Slurm's drain of a shared tree, after which the daemon ends whatever happens.
  kAwaitPrograms,  // On every node, before the stage-out.
  kGiveUp,         // Shared files could not be staged out.
  // For the last rank of `run` on a node with a shared tree.
  kEndPrograms,
  kAwaitOthers,
};

struct FailoverRequest {
  FailoverVerb verb = FailoverVerb::kDeclare;
  std::vector<std::string> nodes;
  std::vector<Route> planned;  // These two are for kPlan.
  uint32_t linger_seconds = 0;
};

// A buffer that serves a lost node's files.
struct StandInStatus {
  std::string origin;  // The lost node.
  std::string host;
  std::string node;  // Its own name in the group.
  std::string buffer;
  std::string mount;
  uint64_t epoch = 0;
  double takeover_seconds = 0;  // From its loss being known until it was ready.
};

struct FailoverStatus {
  std::string detection;  // "declared", "zookeeper" or "unreachable". Empty with no replication.
  bool fenced = false;
  bool superseded = false;  // Fenced, and known to have been taken over.
  std::vector<std::string> lost;
  std::vector<std::string> silent;  // Those that the buffer is kept for.
  std::vector<StandInStatus> stand_ins;
};

}  // namespace headpond::services
