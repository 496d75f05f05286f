// Making auxiliary state: empty for a new volume, and from a survey for one that exists.
// Functions that return a string give a sentence for the user, or nothing if all went well.
#pragma once

#include "fs/pool.h"
#include "fs/pool_file.h"
#include "fs/survey.h"
#include "fs/volume.h"

namespace headpond::fs {

// Fills the empty state file for a pool of that shape, and attaches the volume. It has no free
// space yet.
std::string create_state(PoolFile& pool, uint64_t pool_bytes, uint32_t slot_count, const PoolOptions& options,
                         Volume& volume);

// Writes an empty volume into a blank pool, the superblock's magic number last.
Status format(Volume& volume);

// The sweep: all storage that the survey did not mark is free. Its only problems may be lost inodes.
Status rebuild(Volume& volume, const Survey& survey);

}  // namespace headpond::fs
