// One thread's right to call into a volume: a slot that names it in locks, and records what it is doing.
#pragma once

#include "fs/volume.h"
#include "fs/walk_memory.h"

namespace headpond::fs {

// Where a thread last found a name, and whether that was just after the one before. See next_entry.h.
struct EntryTrail {
  Offset last = Offset::kNone;
  bool in_order = false;
};

// Constant-initialized and trivially destructible, for thread-local storage. A thread that ends or is killed
// needs no end(): the kernel marks its slot, and the next comer finishes its work.
// Calls on one session must not nest. A vfork child may use its suspended parent's.
class Session {
 public:
  // Locks a robust pthread mutex, so in a new child call it only once libc's fork has returned.
  // EAGAIN if every slot is taken (there are 512 to 16,384, by the pool's size).
  Status begin(Volume& volume);

  // From the thread that began it. Call it before exec, which the kernel does not report for every thread.
  void end();

  // In a forked child: lets go of the parent's slot without touching it.
  void forget() { slot_ = nullptr; }

  // After a call was left by longjmp, or its vfork child was killed: finishes or undoes it, and drops its
  // locks.
  void abandon();

  bool active() const { return slot_ != nullptr; }
  Volume& volume() const { return *volume_; }

  // Finishes the calls of all threads that have died. The daemon calls it now and then, to get space back.
  void repair_dead();

  // Called before each sleep of a call that waits for the daemon's answer, with no lock held, and with the
  // nanoseconds that have passed. An error ends the wait, and the call fails with it.
  using WaitHook = Status (*)(Time waited);
  WaitHook& wait_hook() { return wait_hook_; }

  // The rest is for fs/ itself.

  // Returns whether that slot's thread was dead, with a call left to finish.
  bool repair_if_dead(uint32_t index);

  uint32_t index() const { return index_; }
  Slot& slot() const { return *slot_; }
  Intent& intent() const { return volume_->at<Intent>(kIntentsOffset, index_); }

  // The segment to try first, in the pool or in the heap.
  uint32_t& home_segment(bool in_heap) { return home_segments_[in_heap ? 1 : 0]; }

  // What the last attempt that gave kBusy was stopped by.
  Lock*& obstacle() { return obstacle_; }

  // While set, calls see this node's copy of a shared file as it is, and ask for no lease. For the daemon.
  bool& sees_own_copy() { return sees_own_copy_; }

  // 0, or one more than Cooling::departures was when this thread last found a pool that can spill full.
  uint64_t& shortage() { return shortage_; }

  WalkMemory& walks() { return walks_; }
  EntryTrail& trail() { return trail_; }

 private:
  void take_slot(Volume& volume, uint32_t index);

  Volume* volume_ = nullptr;
  Slot* slot_ = nullptr;
  Lock* obstacle_ = nullptr;
  WaitHook wait_hook_ = nullptr;
  uint64_t shortage_ = 0;
  EntryTrail trail_;
  uint32_t index_ = 0;
  uint32_t home_segments_[2] = {};
  bool sees_own_copy_ = false;
  WalkMemory walks_;
};

// Whether a lock is held, by a thread that lives.
bool has_living_owner(const Volume& volume, const Lock& lock);

// Whether a slot's thread is in the middle of a change.
bool is_busy(const Slot& slot);

// Adds to one of the session's own counters.
#ifdef HEADPOND_UNCOUNTED  // Only for the benchmark that measures what counting costs.
inline void count(Shared<uint64_t>& /*counter*/, uint64_t /*amount*/ = 1) {}
#else
inline void count(Shared<uint64_t>& counter, uint64_t amount = 1) { counter.set(counter.get() + amount); }
#endif

}  // namespace headpond::fs
