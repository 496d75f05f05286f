// The machine's NUMA nodes, found with hwloc, and the daemon's threads that copy near each one's memory.
#pragma once

#include <thread>
#include <vector>

#include "fs/topology.h"
#include "fs/volume.h"

namespace headpond::services {

// The nodes that have processors which this job may use. Never fails: at worst there is one.
fs::Topology find_topology();

// Starts none for a volume on one node. See fs/delegation.h.
std::vector<std::jthread> start_delegates(fs::Volume& volume);

}  // namespace headpond::services
