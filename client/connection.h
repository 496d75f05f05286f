// Getting a thread ready to call the volume, which happens only when it first needs to.
#pragma once

#include "client/key.h"
#include "client/state.h"

namespace headpond::client {

[[gnu::cold]] fs::Status connect_thread();

// Opens the gate for the rest of the call. The first time, also attaches the volume, begins this thread's
// session, and gives the process its holder.
inline fs::Status connect() {
  open_gate();
  return self.connected && !process.volume.stopped() ? 0 : connect_thread();
}

// Makes `holder`, whose token is open as `token`, this process's. It ends with the process's address space.
fs::Status keep_holder(fs::Holder holder, int token);

// The kernel wipes this in a forked child, which tells us of a fork that we could not prepare for.
struct alignas(kPageBytes) ForkMark {
  bool intact;
};
inline constinit ForkMark fork_mark{};

// Drops a reference of the process's. Never fails: if the volume cannot be called, it goes with the holder.
void drop(fs::Description description);

}  // namespace headpond::client
