// What the shared tree asks of the preload: that writes are published before a close, an exit or an exec
// returns, and that a call which waits for another node holds up nothing else.
#pragma once

#include "client/state.h"

namespace headpond::client {

inline bool has_shared_tree() { return process.has_shared_tree.load(std::memory_order_relaxed); }

// The session's WaitHook.
fs::Status keep_waiting(fs::Time waited);

// These may wait for another node, so they require that no mutex is held and no descriptor is in use. They
// give the first failure, which is never EINTR.
fs::Status publish_descriptors(unsigned first, unsigned last);
fs::Status publish_mappings(uintptr_t start, uintptr_t end);
void publish_before_exec();
void publish_before_exit();

}  // namespace headpond::client
