#include "services/daemon/numa.h"

#include <hwloc.h>
#include <sched.h>
#include <unistd.h>

#include <memory>

#include "fs/delegation.h"
#include "services/base/system.h"
#include "services/base/volume_access.h"

namespace headpond::services {
namespace {

constexpr unsigned kDelegatesPerNode = 4;

// hwloc takes longer to look than the rest of a buffer takes to start.
bool has_one_node() {
  return variable("HWLOC_SYNTHETIC").value_or("").empty() && variable("HWLOC_XMLFILE").value_or("").empty() &&
         access("/sys/devices/system/node/node1", F_OK) != 0;
}

void bind_to_node(const fs::StateHeader& header, unsigned node) {
  cpu_set_t wanted[fs::kMaxProcessors / CPU_SETSIZE] = {};
  for (unsigned processor = 0; processor < fs::kMaxProcessors; ++processor) {
    if (header.processor_nodes[processor] == node) CPU_SET_S(processor, sizeof wanted, wanted);
  }
  sched_setaffinity(0, sizeof wanted, wanted);  // The kernel leaves out those that the job may not use.
}

}  // namespace

fs::Topology find_topology() {
  hwloc_topology_t found = nullptr;
  if (has_one_node() || hwloc_topology_init(&found) != 0) return {};
  const std::shared_ptr<hwloc_topology> machine(found, hwloc_topology_destroy);
  if (hwloc_topology_load(found) != 0) return {};

  fs::Topology topology{.processor_nodes = std::vector<uint8_t>(fs::kMaxProcessors, UINT8_MAX)};
  std::vector<hwloc_const_nodeset_t> nodes;
  // Where processors have several kinds of memory, the ordinary kind comes first and takes them.
  for (hwloc_obj_t node = nullptr;
       (node = hwloc_get_next_obj_by_type(found, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
    bool has_processors = false;
    for (unsigned processor = 0; processor < fs::kMaxProcessors; ++processor) {
      uint8_t& own = topology.processor_nodes[processor];
      if (own != UINT8_MAX || hwloc_bitmap_isset(node->cpuset, processor) == 0) continue;
      own = nodes.size();
      has_processors = true;
    }
    if (has_processors) nodes.push_back(node->nodeset);
  }
  if (nodes.size() < 2) return {};
  topology.node_count = nodes.size();
  // Not strictly: when a node is full, memory elsewhere is better than none.
  topology.place = [machine, nodes](std::span<char> range, unsigned node) {
    hwloc_set_area_membind(machine.get(), range.data(), range.size(), nodes[node], HWLOC_MEMBIND_BIND,
                           HWLOC_MEMBIND_BYNODESET);
  };
  return topology;
}

std::vector<std::jthread> start_delegates(fs::Volume& volume) {
  std::vector<std::jthread> threads;
  const unsigned node_count = volume.layout().node_count;
  for (unsigned index = 0; node_count > 1 && index < node_count * kDelegatesPerNode; ++index) {
    threads.emplace_back([&volume, node = index % node_count](const std::stop_token& stop) {
      bind_to_node(volume.header(), node);
      fs::run_errands(session_of(volume), node, stop);
    });
  }
  return threads;
}

}  // namespace headpond::services
