// A machine's NUMA nodes, as a pool's keeper has found them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace headpond::fs {

struct Topology {
  unsigned node_count = 1;
  std::vector<uint8_t> processor_nodes;  // By the kernel's number of each processor.

  // Asks that a range's memory, when it gets some, is on a node.
  std::function<void(std::span<char> range, unsigned node)> place;
};

}  // namespace headpond::fs
