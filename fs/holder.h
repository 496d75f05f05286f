// Holders: who references descriptions, and how the volume learns that one has ended.
#pragma once

#include "fs/types.h"

namespace headpond::fs {

// `token` is a descriptor from a fresh open() of the volume's state file; O_RDONLY is enough. This puts an
// open-file lock on it, and the holder lives as long as the kernel keeps that open file: through a descriptor
// or a mapping, in any process, across exec and PID namespaces. So a parent can make its child's holder
// before it forks. ENFILE past kMaxHolders.
Result<Holder> create_holder(Session& session, int token);
inline constexpr uint32_t kMaxHolders = 65535;

// Drops the references, locks and pins of every holder that has ended, and returns how many had. The daemon
// calls it often. The volume calls it too before it reports a lock as taken or the pool as full.
size_t reap_holders(Session& session);

// Whether the kernel still has the holder's token open. True also when it cannot be asked.
bool holder_lives(Session& session, Holder holder);

// How many holders have not been reaped.
size_t count_holders(Session& session);

}  // namespace headpond::fs
