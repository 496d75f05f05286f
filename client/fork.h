// How descriptors, the working directory and mappings follow fork and vfork.
//
// For a fork the parent makes the child's holder and takes its references first, then makes the system call
// itself. A vfork child runs in its parent's memory, so it gets an overlay: a private Context whose
// references are on its parent's holder, and which the parent clears away at its next call.
#pragma once

namespace headpond::client {

// At every hooked call while Thread::vfork_parent is set: switches to the overlay, or back.
void follow_vfork();

// In a child that was forked without our help: makes its holder, and takes what references it still can.
void catch_up_with_fork();

}  // namespace headpond::client
