#include "fs/range_lock.h"

namespace headpond::fs {

uint32_t find_writer(Session& session, const Handle& file, uint64_t first, uint64_t end) {
  const Volume& volume = session.volume();
  const uint32_t slots = volume.header().slots_used.get();
  uint32_t found = kNoIndex;
  uint32_t still_writing = 0;
  for (uint32_t bits = file.shadow->writers.get(); bits != 0; bits &= bits - 1) {
    for (uint32_t index = std::countr_zero(bits); index < slots; index += 32) {
      const auto& range = volume.slot(index).range;
      if (range.node.get() != file.node) continue;
      still_writing |= 1U << index % 32;
      if (index != session.index() && range.first.get() < end && first < range.end.get()) found = index;
    }
  }
  file.shadow->writers.set(still_writing);
  return found;
}

void wait_for_writer(Session& session, const Handle& file, uint32_t writer) {
  constexpr unsigned kMaxRounds = 1000;  // It may have moved on to a range that is not in our way.
  const auto& range = session.volume().slot(writer).range;
  const uint64_t first = range.first.get();
  Backoff backoff;
  for (unsigned round = 0; round < kMaxRounds && range.node.get() == file.node && range.first.get() == first;
       ++round) {
    backoff.wait_for(session, writer);
  }
}

}  // namespace headpond::fs
