#include "fs/backing.h"

#include <sys/mman.h>

#include "fs/container.h"
#include "fs/os.h"

namespace headpond::fs {
namespace {

constexpr int kCollapse = 25;  // MADV_COLLAPSE, from Linux 6.1.

bool in_pool(const Volume& volume, Offset offset) { return raw(offset) < volume.size_bytes(); }

// Pools that are not in DRAM have all their storage from the start, and a read-only one has all that it
// needs.
bool needs_memory(const Volume& volume, Offset offset) {
  return !in_pool(volume, offset) || (volume.medium() == Medium::kDram && !volume.read_only());
}

bool back_huge_page(Volume& volume, Offset offset) {
  return back_range(volume, offset, kBlockBytes) && make_huge_page(volume.pool_base() + raw(offset));
}

bool is_backed(const Volume& volume, uint32_t chunk) { return (volume.backing(chunk).get() & kBacked) != 0; }

// The next chunk to back among the `window` after a segment's frontier. The nearest come last, because a
// writer that has caught up is backing those itself.
uint32_t next_unbacked(const Volume& volume, const Segment& segment, uint64_t window) {
  constexpr uint32_t kLead = 4;
  const uint32_t frontier = segment.frontier.get();
  const uint32_t count = std::min<uint64_t>(window, segment.end_chunk - frontier);
  for (uint32_t step = 0; step < count; ++step) {
    const uint32_t chunk = frontier + (step + kLead) % count;
    if (!is_backed(volume, chunk)) return chunk;
  }
  return kNoIndex;
}

}  // namespace

long reserve_addresses(uint64_t bytes) {
  const long start = os::call(SYS_mmap, 0L, bytes + kChunkBytes, PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1L, 0L);
  if (start < 0) return start;
  const long base = static_cast<long>(round_up(start, kChunkBytes));
  if (base != start) os::call(SYS_munmap, start, base - start);
  os::call(SYS_munmap, base + bytes, start + kChunkBytes - base);
  return base;
}

// MADV_COLLAPSE makes a huge page even where tmpfs is set not to.
bool make_huge_page(char* chunk) {
  long result = -EAGAIN;
  for (int attempt = 0; attempt < 3 && result == -EAGAIN; ++attempt) {
    result = os::call(SYS_madvise, chunk, kChunkBytes, kCollapse);
  }
  return result == 0;
}

bool back_range(Volume& volume, Offset offset, uint64_t bytes) {
  if (!needs_memory(volume, offset)) return true;
  const uint64_t start = round_down(raw(offset), kBlockBytes);
  const uint64_t length = round_up(raw(offset) + bytes, kBlockBytes) - start;
  const long result = os::call(SYS_madvise, volume.pool_base() + start, length, MADV_POPULATE_WRITE);
  if (result != -EINVAL) return result == 0;

  // Before Linux 5.14.
  const bool pool = in_pool(volume, offset);
  const char* state_path = volume.state_path();
  const os::File file(pool ? local_pool_path(volume.header(), state_path) : state_path, O_RDWR);
  const uint64_t position = pool ? start : start - volume.size_bytes();
  long allocated = -EINTR;
  while (allocated == -EINTR) allocated = os::call(SYS_fallocate, file.descriptor(), 0, position, length);
  return allocated == 0;
}

bool back_chunk(Volume& volume, uint32_t chunk) {
  if (is_backed(volume, chunk)) return true;
  const Offset start{chunk * kChunkBytes};
  const bool huge = needs_memory(volume, start) && back_huge_page(volume, start);
  if ((!huge && !back_range(volume, start, kChunkBytes)) ||
      !back_range(volume, volume.offset_of(&volume.chunk(chunk)), sizeof(ChunkState)) ||
      !back_range(volume, volume.offset_of(&volume.block_class(chunk * kBlocksPerChunk)), kBlocksPerChunk)) {
    return false;
  }
  if (volume.replicated() && in_pool(volume, start) &&
      !back_range(volume, volume.offset_of(&volume.marks(chunk)), sizeof(ChunkMarks))) {
    return false;
  }
  volume.backing(chunk).fetch_or(huge ? kBacked | kHugePage : kBacked);
  return true;
}

bool back_shadows(Volume& volume, uint32_t chunk) {
  if ((volume.backing(chunk).get() & kShadowsBacked) != 0) return true;
  const Offset first = volume.offset_of(&volume.shadow(inode_at(Offset{chunk * kChunkBytes})));
  if (back_huge_page(volume, Offset{round_down(raw(first), kChunkBytes)})) {
    static_assert(sizeof(Inode) == 2 * sizeof(Shadow));
    if (in_pool(volume, Offset{(chunk ^ 1) * kChunkBytes}))
      volume.backing(chunk ^ 1).fetch_or(kShadowsBacked);
  } else if (!back_range(volume, first, kChunkBytes / sizeof(Inode) * sizeof(Shadow))) {
    return false;
  }
  volume.backing(chunk).fetch_or(kShadowsBacked);
  return true;
}

Result<bool> back_ahead(Volume& volume, uint64_t ahead_bytes) {
  const uint32_t pool_segments = volume.layout().segment_count;
  for (uint32_t index = 0; index < 2 * pool_segments; ++index) {
    const Segment& segment = volume.segment(index);
    const bool in_heap = index >= pool_segments;
    if (const uint32_t soon = segment.next_inode_chunk.get();
        soon != 0 && (volume.backing(soon).get() & kShadowsBacked) == 0) {
      return back_shadows(volume, soon) ? Result(true) : Error{ENOSPC};
    }
    // Any thread takes a first chunk or two of its segment. Only one that goes on is worth running ahead of.
    const uint64_t used = segment.frontier.get() - segment.first_chunk;
    uint64_t window = std::min(ahead_bytes / kChunkBytes, used * used / 2);
    if (in_heap)
      window = segment.used_bytes.get() + kChunkBytes / 2 > std::max(used, 1UL) * kChunkBytes ? 1 : 0;
    if (ahead_bytes == UINT64_MAX) window = in_heap ? 1 : UINT32_MAX;
    const uint32_t chunk = next_unbacked(volume, segment, window);
    if (chunk == kNoIndex) continue;
    if (!back_chunk(volume, chunk)) return Error{ENOSPC};
    return true;
  }
  return false;
}

}  // namespace headpond::fs
