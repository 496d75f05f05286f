// What the home of a file and the nodes that lock it say to each other.
#pragma once

#include "fs/shared_locks.h"
#include "services/sharing/locks/locks.pb.h"
#include "services/sharing/seats.h"

namespace headpond::services::locks {

using fs::LockRange;

inline constexpr Method kRequest = kFileLockMethods;     // Request, Verdict.
inline constexpr Method kRecall = kFileLockMethods + 1;  // Recall, Kept.
// Two hints, of a File. If one is lost, a waiter only gets its lock later.
inline constexpr Method kReleased =
    kFileLockMethods + 2;                                // To the home: a lock that was waited for has gone.
inline constexpr Method kInvite = kFileLockMethods + 3;  // From the home: ask again.

// Of one node's leases on one file. A node that has more is taken to have them all, until the next recall.
inline constexpr size_t kMaxRanges = 256;

inline GlobalId read(const File& file) { return {file.number(), file.life()}; }
inline void write(GlobalId id, File& file) {
  file.set_number(id.number);
  file.set_life(id.life);
}

inline LockRange read(const Range& range) { return {range.first(), range.last(), range.writes()}; }
inline void write(const LockRange& from, Range& range) {
  range.set_first(from.first);
  range.set_last(from.last);
  range.set_writes(from.writes);
}

}  // namespace headpond::services::locks
