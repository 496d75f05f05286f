// The free space of one segment: aligned runs of blocks in chunks, and slabs of small objects in blocks.
#pragma once

#include "fs/volume.h"

namespace headpond::fs {

// Every method requires the segment's lock.
class SegmentSpace {
 public:
  SegmentSpace(Volume& volume, uint32_t index)
      : volume_(volume), segment_(volume.segment(index)), index_(index) {}

  // Returns kNone if there is no room. Adds the piece to `record` before it marks it as used.
  Allocation take(Class of, AllocationList& record);
  void give_back(Allocation piece);

  // Marks a piece as free whether or not it is, and leaves the lists stale until rebuild().
  // Returns how many of its bytes are retained for a checkpoint instead.
  uint64_t force_free(Allocation piece);

  // See Pause::retain and Pause::release_earlier.
  void keep_runs();
  void release_retained();

  // Works out the lists and the count from the bitmaps and the class table.
  void rebuild();

 private:
  ChunkState::Slab& slab(uint32_t block) const {
    return volume_.chunk(block / kBlocksPerChunk).slabs[block % kBlocksPerChunk];
  }
  auto slab_links() const {
    return [this](uint32_t block) -> ListLinks& { return slab(block).links; };
  }

  uint32_t open_chunk(bool for_inodes);
  void plan_inode_chunks();
  uint32_t find_chunk(unsigned level, bool for_inodes);
  void mark_run(uint32_t block, unsigned level, bool used);
  uint64_t free_or_retain(uint32_t block, uint32_t count);
  void list_chunk(uint32_t index);
  void unlist_chunk(uint32_t index);
  void relist_chunk(uint32_t index);
  bool add_slab(Class of);
  void remove_slab(uint32_t block, Class of);
  uint64_t rebuild_chunk(uint32_t index);

  Volume& volume_;
  Segment& segment_;
  uint32_t index_;
};

// A slab's `free` word when none of its objects is in use.
constexpr uint64_t all_objects(Class of) { return ~uint64_t{0} >> (64 - (kBlockBytes >> log2_bytes(of))); }

constexpr uint64_t object_bit(Offset offset, Class of) {
  return uint64_t{1} << (raw(offset) % kBlockBytes >> log2_bytes(of));
}

constexpr bool in_heap(Class of) { return of >= Class::kBucket && of < Class::kRun0; }

}  // namespace headpond::fs
