#include "fs/session.h"

#include <linux/futex.h>

#include "fs/allocator.h"
#include "fs/backing.h"
#include "fs/delegation.h"
#include "fs/inode.h"
#include "fs/lock.h"
#include "fs/transaction.h"

namespace headpond::fs {
namespace {

pthread_mutex_t& lifeline(const Volume& volume, uint32_t index) {
  return volume.at<Lifeline>(volume.layout().lifelines, index).mutex;
}

// A robust mutex starts with the futex that the kernel marks.
uint32_t futex_of(pthread_mutex_t& mutex) { return reinterpret_cast<Shared<uint32_t>&>(mutex).get(); }

// True if we now hold the lifeline, which its last holder may have died with. It looks before it tries: a
// thread killed while trying would mark a live holder with the same id in another PID namespace as dead.
bool take_lifeline(pthread_mutex_t& mutex) {
  if ((futex_of(mutex) & FUTEX_TID_MASK) != 0) return false;
  const int result = pthread_mutex_trylock(&mutex);
  if (result == EOWNERDEAD) pthread_mutex_consistent(&mutex);
  return result == 0 || result == EOWNERDEAD;
}

// Backs the slots, and their intents, up to `index`.
Status back_slots(Volume& volume, uint32_t index) {
  const uint32_t first = volume.header().slots_used.get();
  if (index < first) return 0;
  const uint64_t count = index + 1 - first;
  if (!back_range(volume, volume.offset_of(&volume.slot(first)), count * sizeof(Slot)) ||
      !back_range(volume, kIntentsOffset + first * sizeof(Intent), count * sizeof(Intent))) {
    return ENOSPC;
  }
  if (const Offset questions = volume.layout().questions;
      questions != Offset::kNone &&
      !back_range(volume, questions + first * sizeof(Question), count * sizeof(Question))) {
    return ENOSPC;
  }
  volume.header().slots_used.raise_to(index + 1);
  return 0;
}

}  // namespace

bool has_living_owner(const Volume& volume, const Lock& lock) {
  const uint64_t owner = lock.word.get() & Lock::kOwnerMask;
  return owner != 0 && (futex_of(lifeline(volume, owner - 1)) & FUTEX_OWNER_DIED) == 0;
}

bool is_busy(const Slot& slot) {
  return slot.changing.get() != 0 || slot.held.count.get() != 0 || slot.segment.get() != Offset::kNone ||
         slot.progress.get() != 0 || slot.fresh.count.get() != 0 || slot.doomed.get() != InodeId::kNone ||
         slot.range.node.get() != Node::kNone;
}

void Session::take_slot(Volume& volume, uint32_t index) {
  volume_ = &volume;
  index_ = index;
  walks_.forget();
  trail_ = {};
  slot_ = &volume.slot(index);
  home_segments_[0] = home_segments_[1] = index % volume.layout().segment_count;
}

Status Session::begin(Volume& volume) {
  for (uint32_t index = 0; index < volume.layout().slot_count; ++index) {
    if (!take_lifeline(lifeline(volume, index))) continue;
    if (const Status error = back_slots(volume, index)) {
      pthread_mutex_unlock(&lifeline(volume, index));
      return error;
    }
    take_slot(volume, index);
    abandon();
    return 0;
  }
  return EAGAIN;
}

void Session::end() {
  if (!active()) return;
  slot_->waiting.word.set(Offset::kNone);
  pthread_mutex_unlock(&lifeline(*volume_, index_));
  slot_ = nullptr;
}

// Every step may be repeated, since a repairer can die too. It waits only for segments and delegates, which
// wait for nothing, so a thread may repair another while it holds locks of its own.
void Session::abandon() {
  repair_segment(*this);
  withdraw_errand(*this);
  Transaction::recover(*this);
  slot_->range.node.set(Node::kNone);
  slot_->waiting.word.set(Offset::kNone);
  unlock_owned(*this);
  destroy_doomed(*this);
  slot_->changing.set(0);
}

bool Session::repair_if_dead(uint32_t index) {
  pthread_mutex_t& mutex = lifeline(*volume_, index);
  if ((futex_of(mutex) & FUTEX_OWNER_DIED) == 0 || !take_lifeline(mutex)) return false;
  Session dead;
  dead.take_slot(*volume_, index);
  const bool was_busy = is_busy(dead.slot());
  dead.abandon();
  dead.end();
  return was_busy;
}

void Session::repair_dead() {
  for (uint32_t index = 0; index < volume_->header().slots_used.get(); ++index) repair_if_dead(index);
}

}  // namespace headpond::fs
