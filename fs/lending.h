// Lending a file's own blocks to a device or a peer, so that bulk data moves with no copy in between.
// Unlike a mapping, a loan to read changes nothing, and a loan to write zeroes nothing first.
#pragma once

#include "fs/mapping.h"

namespace headpond::fs {

// Both require a pin, and report the range in order, as map_range does. They give ENOTSUP for a range that
// must be read or written in the usual way, and may have reported some of it by then.

// The range must hold data throughout.
Status lend_to_read(Session& session, Description description, uint64_t offset, uint64_t length,
                    Callback<Status(const MappedRun&)> take);

// The range must start at a block, and end at one or at the end of the file. What was a hole reads as zeros
// until finish_lent_write.
Status lend_to_write(Session& session, Description description, uint64_t offset, uint64_t length,
                     Callback<Status(const MappedRun&)> take);

// Requires the same pin, and that every byte of the range has been stored. Counts as a write of it.
Status finish_lent_write(Session& session, Description description, uint64_t offset, uint64_t length);

}  // namespace headpond::fs
