// The working directory. While ours is in the buffer, the kernel's is the same directory through FUSE, or
// else a label (see stand_in.h), in which nothing can be made.
#pragma once

namespace headpond::client {

// Learns from the kernel where it is: in a new program, and after the kernel has served chdir.
void discover_directory();

// Before exec: brings the kernel's up to date with renames. Returns whether it is a label, whose description
// must then be kept alive. Requires the table's mutex, and a connected thread.
bool publish_directory();

}  // namespace headpond::client
