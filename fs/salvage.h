// Making a damaged volume sound again, with as much of it as can be trusted.
#pragma once

#include "fs/pool_file.h"

namespace headpond::fs {

// Requires a pool that is open for change. What has lost its name is put in lost+found, or in the root if
// there is no room for that directory. Returns why the volume could not be mended, as a sentence for the
// user, or nothing.
std::string salvage(PoolFile& pool);

}  // namespace headpond::fs
