#include "fs/rebuild.h"

#include <sys/random.h>

#include "fs/backing.h"
#include "fs/index.h"
#include "fs/leasing.h"
#include "fs/parallel.h"
#include "fs/scoped_session.h"
#include "fs/segment.h"

namespace headpond::fs {
namespace {

Status reserve_tables(Volume& volume) {
  Segment& segment = volume.segment(0);
  const uint64_t end = raw(storage_offset(volume.layout().slot_count, volume.size_bytes())) / kBlockBytes;
  if (!back_chunk(volume, segment.first_chunk)) return ENOSPC;
  for (uint64_t block = 0; block < end % kBlocksPerChunk; ++block) {
    volume.chunk(segment.first_chunk).used[block / 64].fetch_or(uint64_t{1} << block % 64);
  }
  segment.frontier.set(segment.first_chunk + 1);
  SegmentSpace(volume, 0).rebuild();
  return 0;
}

Status make_root(Volume& volume) {
  ScopedSession session(volume);
  if (session.error() != 0) return session.error();
  Inode no_parent{};
  return until_done(session, [&] {
    Transaction transaction(session);
    Handle parent{};
    parent.inode = &no_parent;
    const Result<Handle> root =
        stage_birth(transaction, {geteuid(), getegid()}, parent, {S_IFDIR | 0755}, os::now());
    if (!root) return root.error();
    root->shadow->parent.set(root->node);
    transaction.commit();
    volume.header().root = root->node;
    return 0;
  });
}

bool is_unused(const Survey& survey, uint32_t chunk) {
  uint64_t any = 0;
  for (unsigned word = 0; word < ChunkState::kWords; ++word)
    any |= survey.used_blocks(uint64_t{chunk} * ChunkState::kWords + word);
  return any == 0;
}

Status load_chunk(Volume& volume, const Survey& survey, uint32_t index) {
  if (!back_chunk(volume, index)) return ENOSPC;
  ChunkState& chunk = volume.chunk(index);
  for (unsigned word = 0; word < ChunkState::kWords; ++word) {
    chunk.used[word].set(survey.used_blocks(uint64_t{index} * ChunkState::kWords + word));
  }
  for (uint32_t within = 0; within < kBlocksPerChunk; ++within) {
    const uint32_t block = index * kBlocksPerChunk + within;
    Shared<Class>& of = volume.block_class(block);
    if (of.get() == Class::kNone) continue;
    if (survey.used_objects(block) == 0 && !volume.read_only()) {
      of.set(Class::kNone);
      chunk.used[within / 64].set(chunk.used[within / 64].get() & ~(uint64_t{1} << within % 64));
      continue;
    }
    chunk.slabs[within].free.set(all_objects(of.get()) & ~survey.used_objects(block));
    if (of.get() == Class::kInode) chunk.for_inodes = 1;
  }
  return chunk.for_inodes == 0 || back_shadows(volume, index) ? 0 : ENOSPC;
}

Status load_segment(Volume& volume, const Survey& survey, uint32_t index) {
  Segment& segment = volume.segment(index);
  uint32_t frontier = segment.end_chunk;
  while (frontier > segment.first_chunk && is_unused(survey, frontier - 1)) --frontier;
  for (uint32_t chunk = segment.first_chunk; chunk < frontier; ++chunk) {
    if (const Status error = load_chunk(volume, survey, chunk)) return error;
  }
  segment.frontier.set(frontier);
  SegmentSpace space(volume, index);
  space.rebuild();
  if (volume.access() == Access::kCheckpointed) space.keep_runs();
  return 0;
}

constexpr uint32_t kFirstGeneration = 1;

Status revive(Session& session, InodeId id) {
  Shadow& shadow = session.volume().shadow(id);
  shadow.generation.set(kFirstGeneration);
  if (has_shared_tree(session.volume())) {
    if (const Status error = revive_shared(session.volume(), make_node(id, kFirstGeneration))) return error;
  }
  if (!S_ISDIR(session.volume().inode(id).mode.get())) return 0;
  const LockScope locks(session);
  Transaction transaction(session);
  const Status error = create_index(transaction, shadow);
  transaction.commit();
  return error;
}

Status index_entry(Session& session, Offset offset) {
  Volume& volume = session.volume();
  const Entry& entry = volume.at<Entry>(offset);
  const Handle directory(volume, make_node(entry.parent.get(), kFirstGeneration));
  // Of a file's several names, whichever comes first.
  Shadow& shadow = volume.shadow(entry.inode.get());
  if (shadow.entry.replace(Offset::kNone, offset)) shadow.parent.set(directory.node);
  return until_done(session, [&] {
    LockedName name;
    if (const Status error = name.acquire(session, directory, entry.name())) return error;
    if (const Status error = name.make_room(session)) return error;
    Transaction transaction(session);
    name.stage_set(transaction, offset, entry.inode.get());
    transaction.commit();
    return 0;
  });
}

// Calls step(session, index) for every index, on several threads, and returns any error.
template <typename Step>
Status for_each_in_parallel(Volume& volume, size_t count, size_t grain, Step step) {
  std::atomic<Status> result = 0;
  in_parallel(count, grain, [&](size_t first, size_t end) {
    ScopedSession session(volume);
    Status error = session.error();
    for (size_t index = first; error == 0 && index < end; ++index) error = step(session, index);
    if (error != 0) result.store(error, std::memory_order_relaxed);
  });
  return result.load(std::memory_order_relaxed);
}

}  // namespace

Status format(Volume& volume) {
  const Media& media = volume.media();
  const uint32_t intent_count = volume.layout().slot_count;
  if (volume.medium() == Medium::kDevDax) {
    media.zero(volume.pool_base(), raw(storage_offset(intent_count, volume.size_bytes())));
  }
  if (!back_range(volume, Offset::kNone, sizeof(Superblock))) return ENOSPC;
  if (const Status error = reserve_tables(volume)) return error;
  if (const Status error = make_root(volume)) return error;

  Superblock image{.magic = kPoolMagic,
                   .version = kFormatVersion,
                   .intent_count = intent_count,
                   .pool_bytes = volume.size_bytes(),
                   .root = id_of(volume.root())};
  if (getrandom(image.uuid, sizeof(image.uuid), 0) < 0) return errno;
  image.checksum = superblock_checksum(image);
  image.magic = 0;
  media.copy(volume.pool_base(), reinterpret_cast<const char*>(&image), sizeof(image));
  media.fence();  // The pool is not a volume until all of it is there.
  if (const Status error = volume.write_back()) return error;
  volume.superblock().magic = kPoolMagic;  // Marking the volume as in use makes this durable.
  return 0;
}

Status rebuild(Volume& volume, const Survey& survey) {
  const Node root = make_node(volume.superblock().root, kFirstGeneration);
  volume.header().root = root;
  Status error = for_each_in_parallel(volume, volume.layout().segment_count, 1, [&](Session&, size_t index) {
    return load_segment(volume, survey, index);
  });
  if (error != 0) return error;
  volume.shadow(id_of(root)).parent.set(root);
  error = for_each_in_parallel(volume, survey.inodes().size(), 4096, [&](Session& session, size_t index) {
    return revive(session, survey.inodes()[index]);
  });
  if (error != 0) return error;
  if (has_shared_tree(volume)) {
    for (const InodeId id : survey.inodes()) revive_parent(volume, make_node(id, kFirstGeneration));
  }
  return for_each_in_parallel(volume, survey.entries().size(), 4096, [&](Session& session, size_t index) {
    return index_entry(session, survey.entries()[index]);
  });
}

}  // namespace headpond::fs
