// Programs often visit files in the order in which they were made. That is the order of their entries in the
// pool, but not of their hashes. While a thread does so, its lookups skip the index and its cache misses.
#pragma once

#include "fs/index.h"

namespace headpond::fs {

// Whether `offset`, which may hold anything by now, is the entry of that name. The inode's shadow vouches for
// it: whatever changes one of an inode's names has the inode's lock, and raises its version.
[[gnu::always_inline]] inline bool is_entry_of(const Volume& volume, Offset offset, const Handle& directory,
                                               std::string_view name, Found& found) {
  const UnlockedRead unlocked;  // Until the lock's word is read again.
  const Entry& entry = volume.at<Entry>(offset);
  const InodeId id = entry.inode.get();
  if (raw(id) >= raw(inode_at(Offset{volume.size_bytes()})) ||
      (volume.backing(raw(offset_of(id)) / kChunkBytes).get() & kShadowsBacked) == 0) {
    return false;
  }
  const Shadow& shadow = volume.shadow(id);
  const uint64_t word = shadow.lock.word.get();
  const uint32_t generation = shadow.generation.get();
  if ((word & Lock::kOwnerMask) != 0 || generation % 2 == 0 || shadow.entry.get() != offset ||
      shadow.parent.get() != directory.node || entry.inode.get() != id || entry.name() != name) {
    return false;
  }
  found = {make_node(id, generation), offset, entry.type};
  std::atomic_thread_fence(std::memory_order_acquire);
  return shadow.lock.word.get() == word;
}

// As lookup.
[[gnu::always_inline]] inline Result<Found> lookup_along_trail(Session& session, const Handle& directory,
                                                               std::string_view name) {
  EntryTrail& trail = session.trail();
  const Offset next = trail.last + bytes_of(entry_class(name.size()));
  // The next chunk may have no memory behind it.
  if (Found found; trail.in_order && raw(next) / kChunkBytes == raw(trail.last) / kChunkBytes &&
                   is_entry_of(session.volume(), next, directory, name, found)) {
    trail.last = next;
    return found;
  }
  const Result<Found> found = lookup(session, directory, name);
  // A stat and then an open of each file is in order too.
  if (found && found->entry != trail.last) trail = {found->entry, found->entry == next};
  return found;
}

}  // namespace headpond::fs
