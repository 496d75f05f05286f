// Range locks. A writer announces its range in its own slot, under the inode's lock, and then copies without
// that lock. It withdraws with one store.
#pragma once

#include "fs/inode.h"

namespace headpond::fs {

// Requires the inode's lock. The slot of another writer whose range meets this one, or kNoIndex.
uint32_t find_writer(Session& session, const Handle& file, uint64_t first, uint64_t end);

// Requires that the inode's lock is not held. Returns when that slot's present range is withdrawn, or sooner.
void wait_for_writer(Session& session, const Handle& file, uint32_t writer);

// Requires the inode's lock.
inline void announce_range(Session& session, const Handle& file, uint64_t first, uint64_t end) {
  file.shadow->writers.set(file.shadow->writers.get() | 1U << session.index() % 32);
  session.slot().range.first.set(first);
  session.slot().range.end.set(end);
  session.slot().range.node.set(file.node);
}

inline void withdraw_range(Session& session) { session.slot().range.node.set(Node::kNone); }

// Takes the drain, which holds new writers back, and the inode's lock, once `in_the_way` (called under that
// lock, like find_writer) has no writer to name. ENOENT if the inode is gone.
template <typename InTheWay>
Status drain_writers(Session& session, const Handle& file, InTheWay in_the_way) {
  lock(session, file.shadow->drain);
  for (const uint64_t held = session.slot().held.count.get();;) {
    lock(session, file.shadow->lock);
    if (!file.alive()) return ENOENT;
    const uint32_t writer = in_the_way();
    if (writer == kNoIndex) return 0;
    unlock_to(session, held);
    wait_for_writer(session, file, writer);
  }
}

// Runs `work` under the inode's lock, with no write in progress.
template <typename Work>
Status with_drained(Session& session, const Handle& file, Work work) {
  return until_done(session, [&] {
    const Status error =
        drain_writers(session, file, [&] { return find_writer(session, file, 0, UINT64_MAX); });
    return error != 0 ? error : work();
  });
}

}  // namespace headpond::fs
