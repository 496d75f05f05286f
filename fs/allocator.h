// Gets storage from the segments and gives it back, such that a thread killed on the way loses none.
// Only Transaction calls this.
#pragma once

#include "fs/session.h"

namespace headpond::fs {

// Adds the piece to the slot's fresh list. kNone if no segment has room. Its bytes are undefined.
Allocation allocate_storage(Session& session, Class of);

// Frees every piece on one of the slot's lists, and empties it. No storage is freed anywhere else.
void free_storage(Session& session, AllocationList& list);

// If the slot's thread died in a segment: puts that in order, and unlocks it.
void repair_segment(Session& session);

class SegmentSpace;

// Visits each under its lock.
void for_each_pool_segment(Session& session, Callback<void(SegmentSpace&)> visit);

}  // namespace headpond::fs
