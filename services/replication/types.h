// What the rest of the daemon and the command know of replication. See docs/replication.md.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fs/state.h"

namespace headpond::services {

inline constexpr uint32_t kMaxReplicas = 8;
inline constexpr uint32_t kDefaultSyncTimeoutSeconds = 30;

// A node's place in a chain.
struct ChainMember {
  std::string node;
  bool warm = false;
  uint64_t admitted = 0;  // The epoch of the node's last loss when it was taken in, or 0.
  bool operator==(const ChainMember&) const = default;
};

// A buffer's part in replication, in its Record.
struct ReplicationPlan {
  uint32_t replicas = 0;
  bool optimistic = false;
  bool warm = false;  // The chain's last member keeps its copy in its warm directory.
  uint32_t sync_timeout_seconds = kDefaultSyncTimeoutSeconds;

  // Where other nodes' replicas are kept. Both go with the buffer. With no `directory` it holds none.
  std::string directory;
  std::string warm_directory;
  bool prefault = false;

  // A volume that is taken over keeps its id and origin, and gets the rest from continue_from().
  uint64_t volume = 0;
  std::string origin;  // The node that it began on. Empty for this one.
  std::string host;    // The node that it is on now, whose name its daemon does not have. Likewise.
  uint64_t epoch = 0;
  fs::Position base;
  std::vector<ChainMember> inherited;
};

struct Loss {
  uint64_t epoch = 0;     // Of the last time that the node was declared lost. Above 0, and it only rises.
  bool returned = false;  // Since then, so that it may hold replicas again.
  bool operator==(const Loss&) const = default;
};
using Losses = std::map<std::string, Loss>;  // By node.

// A replica, as its holder tells of it.
struct HeldReplica {
  uint64_t volume = 0;
  std::string origin;
  std::string primary;  // The node that sends it.
  uint64_t epoch = 0;   // Of that primary.
  uint64_t fence = 0;   // Lower epochs are refused.
  std::vector<ChainMember> chain;
  std::string note;  // See Shipper::set_note.

  std::string holder;
  std::string pool;
  bool warm = false;
  uint64_t size_bytes = 0;
  uint64_t used_bytes = 0;  // Of the holder's storage.
  fs::Position position;
  bool whole = false;     // It is the volume as that was at `position`.
  uint64_t admitted = 0;  // ChainMember::admitted, when its last whole batch came.
  uint64_t received_bytes = 0;
  std::string error;

  // Whether it has every sync that was ever acknowledged. Only such a one may be taken over, and fencing one
  // is enough to stop the old primary.
  bool is_current(const Losses& losses) const {
    const auto loss = losses.find(holder);
    return whole && (loss == losses.end() || admitted >= loss->second.epoch);
  }
};

struct MemberStatus {
  std::string node;
  std::string state;  // "current", "filling", "silent", "full" or "refusing".
  bool warm = false;
  uint64_t cut = 0;  // The last that it is known to have.
  uint64_t sent_bytes = 0;
  std::string error;
};

struct ChainStatus {
  std::string state;  // "whole", "forming", "short", "stalled", "fenced" or "finished".
  std::vector<MemberStatus> members;
  fs::Position position;
  uint64_t acknowledged_cut = 0;
  uint64_t lag_bytes = 0;
  double lag_seconds = 0;
  uint64_t sent_bytes = 0;
  uint64_t batches = 0;
  std::string error;
};

}  // namespace headpond::services
