// What takes a replica from one position to another: pieces of the pool's bytes, which count all or not at
// all.
#pragma once

#include <span>

#include "fs/state.h"

namespace headpond::fs {

struct BatchHead {
  // It suits any replica from this position up to `reached`, and one of lineage 0 replaces what a replica
  // has.
  Position since;
  Position reached;
  // Its bytes were read while they changed, so the replica is no volume until a batch that is not rough.
  bool rough = false;
};

// At most a chunk long, and never across the end of one. Offsets from the pool's size on are in a bitmap of
// the blocks in use, which tells a replica where the next batch cannot hurt.
struct Piece {
  uint64_t offset;
  std::span<const char> bytes;
};

constexpr uint64_t use_map_bytes(uint64_t pool_bytes) { return pool_bytes / kBlockBytes / 8; }

}  // namespace headpond::fs
