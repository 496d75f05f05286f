// The working directory. While ours is in the buffer, the kernel's is the same directory through FUSE, or
// else a label (see stand_in.h), in which nothing can be made.
#pragma once

#include "client/state.h"

namespace headpond::client {

// Learns from the kernel where it is: in a new program, and after the kernel has served chdir.
// What only the daemon can tell is put off until current_directory() needs it.
void discover_directory();

[[gnu::cold]] void finish_discovery();

// kNone if it is outside the buffer. Takes the table's mutex at times.
inline fs::Node current_directory() {
  if (context().way_to_mount.load(std::memory_order_acquire) == Context::kUndiscovered) finish_discovery();
  return context().directory_node.load(std::memory_order_relaxed);
}

// Before exec: brings the kernel's up to date with renames. Returns whether it is a label, whose description
// must then be kept alive. Requires the table's mutex, and a connected thread.
bool publish_directory();

}  // namespace headpond::client
