#include "fs/spill_walk.h"

namespace headpond::fs {
namespace {

// In rounds of a Backoff.
constexpr unsigned kBriefly = 160;   // 10 ms.
constexpr unsigned kAtLength = 420;  // 0.4 s.

bool comes_clear(Session& session, const Lock& lock, uint64_t bits, unsigned rounds) {
  Backoff backoff;
  for (unsigned round = 0; round < rounds; ++round) {
    const uint64_t word = lock.word.get();
    if ((word & bits) == 0) return true;
    backoff.wait_for(session, (word & Lock::kOwnerMask) - 1);
  }
  return false;
}

bool walk_file(Session& session, const Handle& file, Callback<void(const Handle&, const Span&)> visit) {
  for (uint64_t at = 0; at <= kMaxFileBytes;) {
    if (!comes_clear(session, file.shadow->lock, Lock::kChanging, kAtLength)) return false;
    const ReadCheck check(session, file.shadow->lock);
    const auto valid = [&] { return check.valid() && file.alive(); };
    Span span{};
    {
      const UnlockedRead unlocked;  // Until valid() is asked.
      if (!S_ISREG(file.inode->mode.get()) || !file.alive()) break;
      span = find_span(session.volume(), *file.inode, at, valid);
    }
    if (!valid()) continue;
    if (span.extent.is_run() || span.extent.is_cold()) visit(file, span);
    at = span.end;
  }
  return true;
}

}  // namespace

bool for_each_leaf(Session& session, Callback<void(const Handle&, const Span&)> visit) {
  const Volume& volume = session.volume();
  bool whole = true;
  for (uint32_t index = 0; index < volume.layout().segment_count; ++index) {
    const Segment& segment = volume.segment(index);
    const uint64_t end = uint64_t{segment.frontier.get()} * kBlocksPerChunk;
    for (uint64_t block = uint64_t{segment.first_chunk} * kBlocksPerChunk; block < end; ++block) {
      if (volume.block_class(block).get() != Class::kInode) continue;
      for (uint64_t within = 0; within < kBlockBytes; within += sizeof(Inode)) {
        const InodeId id = inode_at(Offset{block * kBlockBytes + within});
        const uint32_t generation = volume.shadow(id).generation.get();
        if (generation % 2 != 0 && !walk_file(session, Handle(volume, make_node(id, generation)), visit))
          whole = false;
      }
    }
  }
  return whole;
}

bool lock_soon(Session& session, Lock& lock) {
  while (try_lock(session, lock) != 0) {
    session.obstacle() = nullptr;
    if (!comes_clear(session, lock, Lock::kOwnerMask, kBriefly)) return false;
  }
  return true;
}

}  // namespace headpond::fs
