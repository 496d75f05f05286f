// Large writes to another NUMA node's memory may be copied by a delegate: a thread of the daemon's on that
// node, which reads the writer's memory. Whatever goes wrong with that, the writer makes the copy itself.
#pragma once

#include <stop_token>

#include "fs/session.h"

namespace headpond::fs {

// Whether a delegate has made the copy. `to` lies in one chunk, which the caller has the right to write.
bool copy_by_delegate(Session& session, char* to, const char* from, uint64_t bytes);

// Returns once no delegate is writing for the slot, or will. Until then its blocks must not be freed.
void withdraw_errand(Session& session);

// A delegate's life. The caller has bound the thread to the node.
void run_errands(Session& session, uint32_t node, const std::stop_token& stop);

}  // namespace headpond::fs
