// How large a pool this machine can back.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headpond::services {

struct Limit {
  uint64_t bytes;
  std::string what;  // Completes "only 3 GiB is ...".
};

// Free memory, and the room in this process's cgroup and those above it, of version 1 or 2.
// Page cache that can be dropped counts as room.
std::vector<Limit> memory_limits(const std::string& proc = "/proc");

// The tightest limit on a new pool in `directory`.
Limit pool_limit(const std::string& directory);

// The size to give Pool::open for the pool at `path`. Throws if it cannot be backed.
uint64_t choose_pool_size(const std::string& path, std::optional<uint64_t> wanted_bytes);

}  // namespace headpond::services
