// Lays out the state file, and sets up the parts that do not depend on what the volume holds.
#include <sys/random.h>
#include <sys/stat.h>

#include "fs/backing.h"
#include "fs/cooling.h"
#include "fs/holder.h"
#include "fs/rebuild.h"
#include "fs/segment.h"
#include "fs/sharing.h"

namespace headpond::fs {
namespace {

constexpr uint64_t kMinSegmentChunks = 4;
constexpr uint64_t kMaxHeapBytes = uint64_t{96} << 30;  // Index links reach 128 GiB.
constexpr uint64_t kMaxBytesBeforeHeap = uint64_t{128} << 20;

uint32_t first_storage_chunk(const StateLayout& layout) {
  return raw(storage_offset(layout.slot_count, layout.pool_bytes)) / kChunkBytes;
}

// Most of it is address space that is never backed.
StateLayout lay_out(uint64_t pool_bytes, uint32_t slot_count, uint32_t node_count, uint64_t features) {
  StateLayout layout{.pool_bytes = pool_bytes, .slot_count = slot_count};
  const uint64_t chunks = pool_bytes / kChunkBytes - first_storage_chunk(layout);
  const uint64_t cores = std::max(1L, sysconf(_SC_NPROCESSORS_ONLN));
  layout.segment_count = std::clamp<uint64_t>(chunks / kMinSegmentChunks, 1, 2 * cores);
  layout.node_count = node_count <= std::min(layout.segment_count, kMaxNodes) ? node_count : 1;
  // The worst case is a pool full of empty directories, whose indexes take four fifths as much.
  const uint64_t heap_bytes = std::min(pool_bytes + 32 * kChunkBytes, kMaxHeapBytes);
  const uint64_t all_chunks = (pool_bytes + kMaxBytesBeforeHeap + heap_bytes) / kChunkBytes;

  uint64_t end = pool_bytes + sizeof(StateHeader);
  const auto place = [&end](uint64_t bytes, uint64_t alignment = kBlockBytes) {
    const Offset start{round_up(end, alignment)};
    end = raw(start) + bytes;
    return start;
  };
  layout.lifelines = place(slot_count * sizeof(Lifeline));
  layout.segments = place(2 * layout.segment_count * sizeof(Segment));
  layout.backing = place(all_chunks);
  layout.holders = place((kMaxHolders + 1) * sizeof(uint64_t));
  layout.marked_chunks = place(round_up(pool_bytes / kChunkBytes, 64) / 8);
  const bool shares = (features & kSharedFeature) != 0;
  if (features != 0) layout.desk = place(sizeof(Desk));
  if (shares) layout.sharing = place(sharing_bytes(pool_bytes));
  if ((features & kSpillFeature) != 0) layout.cooling = place(cooling_bytes(pool_bytes));
  layout.slots = place(slot_count * sizeof(Slot));
  if (features != 0) layout.questions = place(slot_count * sizeof(Question));
  layout.heap = place(heap_bytes, kChunkBytes);
  layout.chunks = place(all_chunks * sizeof(ChunkState));
  layout.heap_classes = place((kMaxBytesBeforeHeap + heap_bytes) / kBlockBytes);
  layout.marks = place(pool_bytes / kChunkBytes * sizeof(ChunkMarks));
  layout.shadows = place(pool_bytes / sizeof(Inode) * sizeof(Shadow), kChunkBytes);
  if (shares) layout.annexes = place(pool_bytes / sizeof(Inode) * sizeof(Annex));
  layout.total_bytes = round_up(end, kChunkBytes);
  return layout;
}

void start_lifelines(const Volume& volume) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  for (uint32_t index = 0; index < volume.layout().slot_count; ++index) {
    pthread_mutex_init(&volume.at<Lifeline>(volume.layout().lifelines, index).mutex, &attributes);
  }
  pthread_mutexattr_destroy(&attributes);
}

void start_segments(Volume& volume, uint32_t first_index, uint64_t first_chunk, uint64_t end_chunk) {
  const uint64_t count = volume.layout().segment_count;
  for (uint32_t part = 0; part < count; ++part) {
    Segment& segment = volume.segment(first_index + part);
    segment.first_chunk = first_chunk + (end_chunk - first_chunk) * part / count;
    segment.end_chunk = first_chunk + (end_chunk - first_chunk) * (part + 1) / count;
    segment.frontier.set(segment.first_chunk);
    SegmentSpace(volume, first_index + part).rebuild();
  }
}

void place_segments(const Volume& volume, const Topology& topology) {
  for (uint32_t index = 0; index < 2 * volume.layout().segment_count; ++index) {
    const Segment& segment = volume.segment(index);
    topology.place({volume.pool_base() + segment.first_chunk * kChunkBytes,
                    (segment.end_chunk - segment.first_chunk) * kChunkBytes},
                   volume.layout().node_of(index));
  }
}

}  // namespace

std::string create_state(PoolFile& pool, uint64_t pool_bytes, uint32_t slot_count, const PoolOptions& options,
                         Volume& volume) {
  const std::string& state_path = options.state_path;
  const auto header = std::make_unique<StateHeader>();
  struct stat identity;
  if (pool.path().size() >= sizeof(header->pool_path))
    return cannot("use the pool", pool.path(), ENAMETOOLONG);
  if (fstat(pool.descriptor(), &identity) != 0 ||
      getrandom(&header->hash_seed, sizeof(header->hash_seed), 0) < 0 ||
      getrandom(&header->journal.lineage, sizeof(header->journal.lineage), 0) < 0) {
    return cannot("set up the pool", pool.path(), errno);
  }
  const Topology& topology = options.topology;
  const uint64_t features = (options.shared ? kSharedFeature : 0) | (options.spills ? kSpillFeature : 0) |
                            (pool.blank() ? 0 : pool.superblock().added_features.get());
  const StateLayout layout =
      lay_out(pool_bytes, slot_count, pool.medium() == Medium::kDram ? topology.node_count : 1, features);
  std::copy_n(topology.processor_nodes.begin(),
              std::min<size_t>(topology.processor_nodes.size(), kMaxProcessors), header->processor_nodes);
  header->magic = kStateMagic;
  header->layout = layout;
  header->medium = pool.medium();
  header->flushes =
      options.force_flush || pool.medium() == Medium::kFsDax || pool.medium() == Medium::kDevDax;
  header->replication = options.replication;
  header->access = options.access;
  header->journal.lineage |= 1;
  header->journal.base = options.base;
  header->pool_device = identity.st_dev;
  header->pool_inode = identity.st_ino;
  pool.path().copy(header->pool_path, pool.path().size());

  const os::File state(state_path.c_str(), O_RDWR);
  int error = state.error();
  if (error == 0 &&
      (ftruncate(state.descriptor(), static_cast<off_t>(layout.total_bytes - pool_bytes)) != 0 ||
       pwrite(state.descriptor(), header.get(), sizeof(StateHeader), 0) < 0)) {
    error = errno;
  }
  if (error != 0) return cannot("write the state file", state_path, error);
  if (options.access != Access::kReadOnly) pool.share();
  if (error = volume.attach(state_path.c_str()); error != 0) {
    const char* advice =
        error == ENOMEM ? ". It takes about 2.6 times its size in address space. Raise: ulimit -v" : "";
    return cannot("map the pool", pool.path(), error) + advice;
  }
  if (!back_range(volume, Offset{pool_bytes}, raw(layout.slots) - pool_bytes) ||
      (volume.replicated() &&
       !back_range(volume, layout.marks, (first_storage_chunk(layout) + 1) * sizeof(ChunkMarks)))) {
    return cannot("write the state file", state_path, ENOSPC);
  }
  start_lifelines(volume);
  start_segments(volume, 0, first_storage_chunk(layout), pool_bytes / kChunkBytes);
  start_segments(volume, layout.segment_count, raw(layout.heap) / kChunkBytes,
                 raw(layout.chunks) / kChunkBytes);
  if (layout.node_count > 1 && topology.place) place_segments(volume, topology);
  return "";
}

}  // namespace headpond::fs
