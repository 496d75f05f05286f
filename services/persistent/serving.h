// What a daemon does differently when its volume is a persistent buffer's.
#pragma once

#include "fs/state.h"
#include "services/buffer/home.h"
#include "services/buffer/protocol.h"

namespace headpond::services {

fs::Access access_of(const PersistentUse& use);

// Throws, saying that nothing can be staged in, for one that is read-only.
void require_writable(const PersistentUse& use);

// Pauses the volume, has it verified, and frees what only the earlier checkpoint needed. Or throws.
void commit_persistent(fs::Volume& volume, const Home& home, const Record& record);

// If deleted files' space is what a transfer lacked, or what nearly fills the volume as it ends, says so.
void advise_commit(const fs::Volume& volume, const PersistentUse& use, bool is_ending, Reply& reply);

}  // namespace headpond::services
