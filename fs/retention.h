// The keeper's side of a checkpoint (handover.h), in a pool that was opened with Access::kCheckpointed.
#pragma once

#include <chrono>

#include "fs/scoped_session.h"

namespace headpond::fs {

// Requires the journal's lock. Holds new ChangeScopes back, until the journal's `paused` is cleared, and
// returns whether those in progress ended in time.
bool pause_changes(Session& session, std::chrono::nanoseconds patience);

// Holds a volume still between calls, for as long as the object and its thread live. Only reads of open files
// go on. That thread must make no other call on the volume, and the volume must have no Cutter.
class Pause {
 public:
  Pause(Volume& volume, std::chrono::nanoseconds patience);
  Pause(const Pause&) = delete;
  ~Pause();

  // EBUSY if a call in progress outlasted `patience`, as one in a stopped process does.
  Status error() const { return error_; }

  // Call it before the volume may become the checkpoint: from now on, none of its blocks is used again.
  void retain();
  // Call it once it surely has: the space that only earlier checkpoints needed is free.
  void release_earlier();

 private:
  ScopedSession session_;
  Status error_ = 0;
};

// Space that has been freed, and comes back with the next checkpoint. Volume::used_bytes includes it.
uint64_t retained_bytes(const Volume& volume);

}  // namespace headpond::fs
