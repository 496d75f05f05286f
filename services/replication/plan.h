// From a buffer's settings to its part in replication, and the room which that takes.
#pragma once

#include <optional>

#include "services/buffer/record.h"

namespace headpond::services {

// Takes "replicas", "replication", "warm-replica" or "sync-timeout". Returns what is wrong with the value, if
// anything.
bool is_replication_setting(const std::string& name);
std::string set_replication(ReplicationPlan& plan, const std::string& name, const std::string& value);

// Completes `record.replication`, which has the settings, with the warm directory as the user named it. Sets
// the pool's size. Throws if the pool and the replicas beside it, taken to be as large, cannot be backed.
void plan_replication(Record& record, const std::string& home, std::optional<uint64_t> wanted_bytes);

fs::Replication mode_of(const ReplicationPlan& plan);

// If the file is a replica that no daemon has, finishes the batch that it was committing, so that it is a
// pool. Returns why it is none, if so. With `for_good` it is a replica no more.
std::string settle_replica(const std::string& path, bool for_good);

// Removes the replicas that a buffer holds.
void remove_replicas(const ReplicationPlan& plan);

}  // namespace headpond::services
