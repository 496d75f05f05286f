// What mmap needs: a file's own blocks, held in place.
#pragma once

#include "fs/types.h"

namespace headpond::fs {

// Gives `holder` one more reference to the description, of a kind that also pins the file: until the last
// pin goes, none of its blocks moves or is freed. Truncating and punching write zeros instead.
Status pin(Session& session, Description description, Holder holder);
void unpin(Session& session, Description description, Holder holder);

struct MappedRun {
  // In place of a pool_offset, where a read-only volume has no block that reads as the file does.
  static constexpr uint64_t kZeros = 1, kNeedsCopy = 2;

  uint64_t file_offset;
  uint64_t pool_offset;  // In the pool's file, and from Volume::pool_base().
  uint64_t length;
};

// Requires a pin. Gives every block of the range (a multiple of kBlockBytes) storage of its own, in holes and
// past the end too, and reports it in order as runs that are as long as possible. No lock is held while
// `take` runs; it stops the walk by returning an error. The file's size does not change.
// A read-only volume reports the blocks that it has.
Status map_range(Session& session, Description description, uint64_t offset, uint64_t length,
                 Callback<Status(const MappedRun&)> take);

// Records that a range may have been changed through a mapping: sets the times, and on persistent memory
// makes the bytes durable. A file pool needs sync() as well.
Status sync_mapped(Session& session, Description description, uint64_t offset, uint64_t length);

}  // namespace headpond::fs
