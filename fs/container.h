// Where a container has a buffer's files. They cannot keep the host's paths, because a runtime that gives
// the container a /dev/shm of its own may be unable to mount anything in it.
#pragma once

#include <string_view>

#include "fs/state.h"

namespace headpond::fs {

inline constexpr std::string_view kContainerRuntimeDirectory = "/.headpond/run/";
inline constexpr const char* kContainerPoolPath = "/.headpond/pool";

// The pool's path, for a process that has found the state file at `state_path`. A device keeps its name.
inline const char* local_pool_path(const StateHeader& header, std::string_view state_path) {
  const bool moved = header.medium != Medium::kDevDax && state_path.starts_with(kContainerRuntimeDirectory);
  return moved ? kContainerPoolPath : header.pool_path;
}

}  // namespace headpond::fs
