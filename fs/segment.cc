#include "fs/segment.h"

#include "fs/backing.h"
#include "fs/journal.h"

namespace headpond::fs {
namespace {

constexpr unsigned kFull = kMaxRunLevel + 1;

template <typename LinksOf>
void push_front(uint32_t& head, uint32_t item, LinksOf links) {
  links(item) = {kNoIndex, head};
  if (head != kNoIndex) links(head).previous = item;
  head = item;
}

template <typename LinksOf>
void remove(uint32_t& head, uint32_t item, LinksOf links) {
  const ListLinks own = links(item);
  (own.previous == kNoIndex ? head : links(own.previous).next) = own.next;
  if (own.next != kNoIndex) links(own.next).previous = own.previous;
}

// Its lowest set bit is in the first free run of that level (0 to 2) in a word of a chunk's bitmap.
uint64_t free_runs(uint64_t used, unsigned level) {
  if (level == 0) return ~used;
  if (level == 1) return (used - 0x0101'0101'0101'0101) & ~used & 0x8080'8080'8080'8080;
  return used == 0 ? 1 : 0;
}

unsigned free_level(const ChunkState& chunk) {
  uint64_t any_used = 0;
  uint64_t free[kMaxRunLevel] = {};
  for (const Shared<uint64_t>& word : chunk.used) {
    const uint64_t used = word.get();
    any_used |= used;
    for (unsigned level = 0; level < kMaxRunLevel; ++level) free[level] |= free_runs(used, level);
  }
  return any_used == 0 ? 3 : free[2] != 0 ? 2 : free[1] != 0 ? 1 : free[0] != 0 ? 0 : kFull;
}

// The chunk must have such a run. Returns its first block, within the chunk.
uint32_t first_free_run(const ChunkState& chunk, unsigned level) {
  if (level == kMaxRunLevel) return 0;
  uint32_t word = 0;
  while (free_runs(chunk.used[word].get(), level) == 0) ++word;
  return word * 64 +
         round_down(std::countr_zero(free_runs(chunk.used[word].get(), level)), 1U << (3 * level));
}

unsigned run_level(Class of) { return raw(of) - raw(Class::kRun0); }

}  // namespace

void SegmentSpace::list_chunk(uint32_t index) {
  ChunkState& chunk = volume_.chunk(index);
  chunk.free_level = free_level(chunk);
  if (chunk.free_level == kFull) return;
  push_front(segment_.chunks[chunk.for_inodes][chunk.free_level], index,
             [this](uint32_t item) -> ListLinks& { return volume_.chunk(item).links; });
}

void SegmentSpace::unlist_chunk(uint32_t index) {
  const ChunkState& chunk = volume_.chunk(index);
  if (chunk.free_level == kFull) return;
  remove(segment_.chunks[chunk.for_inodes][chunk.free_level], index,
         [this](uint32_t item) -> ListLinks& { return volume_.chunk(item).links; });
}

void SegmentSpace::relist_chunk(uint32_t index) {
  if (free_level(volume_.chunk(index)) == volume_.chunk(index).free_level) return;
  unlist_chunk(index);
  list_chunk(index);
}

// Moves the frontier over one chunk. Returns that, or kNoIndex.
uint32_t SegmentSpace::open_chunk(bool for_inodes) {
  const uint32_t fresh = segment_.frontier.get();
  if (fresh == segment_.end_chunk || !back_chunk(volume_, fresh)) return kNoIndex;
  volume_.chunk(fresh).segment = index_;
  volume_.chunk(fresh).for_inodes = for_inodes ? 1 : 0;
  segment_.frontier.set(fresh + 1);
  list_chunk(fresh);
  return fresh;
}

// The shadows of two neighbouring chunks share a huge page. So inodes get their chunks in such pairs, and
// early enough for the daemon to back that page.
void SegmentSpace::plan_inode_chunks() {
  if (segment_.chunks[1][kMaxRunLevel] != kNoIndex) return;
  if (segment_.frontier.get() % 2 != 0 && open_chunk(false) == kNoIndex) return;
  const uint32_t first = open_chunk(true);
  if (first != kNoIndex && open_chunk(true) != kNoIndex) segment_.next_inode_chunk.set(first);
}

// The fullest chunk of the right family that will do; else a new one; else one of the other family.
uint32_t SegmentSpace::find_chunk(unsigned level, bool for_inodes) {
  const auto best_fit = [&](bool family) {
    for (unsigned fit = level; fit <= kMaxRunLevel; ++fit) {
      if (segment_.chunks[family][fit] != kNoIndex) return segment_.chunks[family][fit];
    }
    return kNoIndex;
  };
  if (const uint32_t found = best_fit(for_inodes); found != kNoIndex) return found;
  const uint32_t fresh = open_chunk(for_inodes);
  return fresh != kNoIndex ? fresh : best_fit(!for_inodes);
}

void SegmentSpace::mark_run(uint32_t block, unsigned level, bool used) {
  Shared<uint64_t>* word = &volume_.chunk(block / kBlocksPerChunk).used[block % kBlocksPerChunk / 64];
  const uint64_t bits = level == 0   ? uint64_t{1} << block % 64
                        : level == 1 ? uint64_t{0xff} << block % 64
                                     : ~uint64_t{0};
  for (const auto* end = word + (level == kMaxRunLevel ? ChunkState::kWords : 1); word != end; ++word) {
    word->set(used ? word->get() | bits : word->get() & ~bits);
  }
}

// The class is set before the block is marked, and cleared after: a block with a class is a slab.
bool SegmentSpace::add_slab(Class of) {
  const uint32_t chunk = find_chunk(0, of == Class::kInode);
  if (chunk == kNoIndex || (of == Class::kInode && !back_shadows(volume_, chunk))) return false;
  const uint32_t block = chunk * kBlocksPerChunk + first_free_run(volume_.chunk(chunk), 0);
  Media& media = volume_.media();
  if (of == Class::kInode || is_entry(of)) {
    media.zero(&volume_.at<char>(Offset{block * kBlockBytes}), kBlockBytes);
    media.fence();  // Recovery reads every object in these slabs, and must never see the block's old bytes.
  }
  slab(block).free.set(all_objects(of));
  volume_.block_class(block).set(of);
  if (!in_heap(of)) media.flush(volume_.block_class(block));
  media.fence();  // Another thread may publish an object of this slab as soon as we unlock.
  mark_run(block, 0, true);
  relist_chunk(chunk);
  push_front(segment_.slabs[raw(of)], block, slab_links());
  if (of == Class::kInode && block % kBlocksPerChunk == kBlocksPerChunk / 4) plan_inode_chunks();
  return true;
}

void SegmentSpace::remove_slab(uint32_t block, Class of) {
  remove(segment_.slabs[raw(of)], block, slab_links());
  mark_run(block, 0, false);
  volume_.block_class(block).set(Class::kNone);
  volume_.media().flush(volume_.block_class(block));
  volume_.media().fence();  // Before the block holds a file's bytes, which could look like entries.
  if (volume_.replicated()) mark_freed(volume_, Offset{block * kBlockBytes}, kBlockBytes);
  relist_chunk(block / kBlocksPerChunk);
}

Allocation SegmentSpace::take(Class of, AllocationList& record) {
  Allocation piece;
  if (of >= Class::kRun0) {
    const uint32_t chunk = find_chunk(run_level(of), false);
    if (chunk == kNoIndex) return Allocation::kNone;
    const uint32_t block = chunk * kBlocksPerChunk + first_free_run(volume_.chunk(chunk), run_level(of));
    piece = allocation(Offset{block * kBlockBytes}, of);
    record.push(piece);
    mark_run(block, run_level(of), true);
    relist_chunk(chunk);
  } else {
    uint32_t& head = segment_.slabs[raw(of)];
    if (head == kNoIndex && !add_slab(of)) return Allocation::kNone;
    Shared<uint64_t>& free = slab(head).free;
    const uint64_t objects = free.get();
    piece = allocation(Offset{head * kBlockBytes + std::countr_zero(objects) * bytes_of(of)}, of);
    record.push(piece);
    free.set(objects & (objects - 1));
    if (free.get() == 0) remove(head, head, slab_links());
  }
  segment_.used_bytes.set(segment_.used_bytes.get() + bytes_of(of));
  return piece;
}

uint64_t SegmentSpace::free_or_retain(uint32_t block, uint32_t count) {
  ChunkState& chunk = volume_.chunk(block / kBlocksPerChunk);
  uint64_t retained = 0;
  for_each_word(block % kBlocksPerChunk, block % kBlocksPerChunk + count,
                [&](uint64_t word, uint64_t blocks) {
                  const uint64_t kept = chunk.kept[word].get() & blocks;
                  chunk.retained[word].set(chunk.retained[word].get() | kept);
                  chunk.used[word].set(chunk.used[word].get() & ~(blocks & ~kept));
                  retained += std::popcount(kept);
                });
  return retained * kBlockBytes;
}

// A checkpoint has its own copy of every slab.
void SegmentSpace::keep_runs() {
  for (uint32_t index = segment_.first_chunk; index < segment_.frontier.get(); ++index) {
    ChunkState& chunk = volume_.chunk(index);
    for (uint32_t word = 0; word < ChunkState::kWords; ++word) {
      uint64_t slabs = 0;
      for (uint32_t bit = 0; bit < 64; ++bit) {
        const Class of = volume_.block_class(index * kBlocksPerChunk + word * 64 + bit).get();
        slabs |= static_cast<uint64_t>(of != Class::kNone) << bit;
      }
      chunk.kept[word].set(chunk.kept[word].get() | (chunk.used[word].get() & ~slabs));
    }
  }
}

// In this order, a death halfway can only leak blocks until the pool is next opened.
void SegmentSpace::release_retained() {
  for (uint32_t index = segment_.first_chunk; index < segment_.frontier.get(); ++index) {
    ChunkState& chunk = volume_.chunk(index);
    for (uint32_t word = 0; word < ChunkState::kWords; ++word) {
      const uint64_t released = chunk.retained[word].get();
      chunk.retained[word].set(0);
      chunk.kept[word].set(chunk.kept[word].get() & ~released);
      chunk.used[word].set(chunk.used[word].get() & ~released);
    }
  }
  rebuild();
}

uint64_t SegmentSpace::force_free(Allocation piece) {
  const Class of = class_of(piece);
  const uint32_t block = raw(offset_of(piece)) / kBlockBytes;
  if (of < Class::kRun0) {
    slab(block).free.set(slab(block).free.get() | object_bit(offset_of(piece), of));
  } else if (volume_.access() == Access::kCheckpointed) [[unlikely]] {
    return free_or_retain(block, bytes_of(of) / kBlockBytes);
  } else {
    mark_run(block, run_level(of), false);
  }
  return 0;
}

void SegmentSpace::give_back(Allocation piece) {
  const Class of = class_of(piece);
  const uint32_t block = raw(offset_of(piece)) / kBlockBytes;
  // Recovery reads inodes and entries even when they are free.
  if (volume_.replicated() && of != Class::kInode && !is_entry(of)) [[unlikely]] {
    mark_freed(volume_, offset_of(piece), bytes_of(of));
  }
  const uint64_t retained = force_free(piece);
  segment_.used_bytes.set(segment_.used_bytes.get() - bytes_of(of) + retained);
  if (of >= Class::kRun0) return relist_chunk(block / kBlocksPerChunk);

  const ChunkState::Slab& own = slab(block);
  if (own.free.get() == object_bit(offset_of(piece), of)) {
    push_front(segment_.slabs[raw(of)], block, slab_links());
  } else if (own.free.get() == all_objects(of) && !in_heap(of) &&
             (own.links.previous != kNoIndex || own.links.next != kNoIndex)) {
    // The last slab of a class stays, or making and removing one file would zero a block each time. The
    // heap's all stay: a thread with a stale link must find the kind of object that it expects.
    remove_slab(block, of);
  }
}

// Returns the bytes in use.
uint64_t SegmentSpace::rebuild_chunk(uint32_t index) {
  uint64_t spare_bytes = 0;
  for (uint32_t block = index * kBlocksPerChunk; block < (index + 1) * kBlocksPerChunk; ++block) {
    const Class of = volume_.block_class(block).get();
    if (of == Class::kNone) continue;
    mark_run(block, 0, true);
    const uint64_t objects = slab(block).free.get();
    spare_bytes += std::popcount(objects) * bytes_of(of);
    if (objects != 0) push_front(segment_.slabs[raw(of)], block, slab_links());
  }
  if (const uint64_t first = uint64_t{index} * kBlocksPerChunk;
      first * kBlockBytes < volume_.size_bytes() && !volume_.read_only()) {
    volume_.media().flush(&volume_.block_class(first), kBlocksPerChunk);
  }
  ChunkState& chunk = volume_.chunk(index);
  chunk.segment = index_;
  list_chunk(index);
  uint64_t blocks = 0;
  for (const Shared<uint64_t>& word : chunk.used) blocks += std::popcount(word.get());
  return blocks * kBlockBytes - spare_bytes;
}

void SegmentSpace::rebuild() {
  std::ranges::fill(segment_.slabs, kNoIndex);
  for (auto& family : segment_.chunks) std::ranges::fill(family, kNoIndex);
  uint64_t used_bytes = 0;
  for (uint32_t index = segment_.frontier.get(); index > segment_.first_chunk; --index) {
    used_bytes += rebuild_chunk(index - 1);
  }
  volume_.media().fence();  // A holder that died may have changed a block's class and not flushed it.
  segment_.used_bytes.set(used_bytes);
}

}  // namespace headpond::fs
