#include "fs/allocator.h"

#include "fs/cooling.h"
#include "fs/journal.h"
#include "fs/lock.h"
#include "fs/segment.h"

namespace headpond::fs {
namespace {

bool enter(Session& session, uint32_t index, bool wait) {
  Segment& segment = session.volume().segment(index);
  session.slot().segment.set(session.volume().offset_of(&segment));
  while (!try_claim(session, segment.lock)) {
    if (!wait) {
      session.slot().segment.set(Offset::kNone);
      return false;
    }
    wait_until_free(session, segment.lock);
  }
  return true;
}

void leave(Session& session, uint32_t index) {
  release_claim(session.volume().segment(index).lock);
  session.slot().segment.set(Offset::kNone);
}

uint32_t segment_of(const Volume& volume, Allocation piece) {
  return volume.chunk(raw(offset_of(piece)) / kChunkBytes).segment;
}

// Tries `count` segments in a ring, from `home` on. A busy one is skipped, and waited for only when all the
// others are full.
[[gnu::always_inline]] inline Allocation take_among(Session& session, Class of, uint32_t first,
                                                    uint32_t count, uint32_t& home) {
  Volume& volume = session.volume();
  if (in_heap(of)) first += volume.layout().segment_count;
  bool skipped = false;
  for (uint32_t step = 0; step < (skipped ? 2 * count : count); ++step) {
    const uint32_t index = first + home;
    if (enter(session, index, step >= count)) {
      const Allocation piece = SegmentSpace(volume, index).take(of, session.slot().fresh);
      leave(session, index);
      if (piece != Allocation::kNone) return piece;
    } else {
      skipped = true;
    }
    home = home + 1 == count ? 0 : home + 1;
  }
  return Allocation::kNone;
}

[[gnu::noinline]] Allocation take_on_own_node(Session& session, Class of) {
  const StateLayout& layout = session.volume().layout();
  const uint32_t node = session.volume().current_node();
  const uint32_t first = layout.first_segment_of(node);
  const uint32_t count = layout.first_segment_of(node + 1) - first;
  uint32_t& home = session.home_segment(in_heap(of));
  home %= count;
  return take_among(session, of, first, count, home);
}

[[gnu::always_inline]] inline Allocation take_anywhere(Session& session, Class of) {
  const StateLayout& layout = session.volume().layout();
  if (layout.node_count > 1) {
    if (const Allocation piece = take_on_own_node(session, of); piece != Allocation::kNone) return piece;
  }
  return take_among(session, of, 0, layout.segment_count, session.home_segment(in_heap(of)));
}

[[gnu::noinline]] Allocation take_and_warm(Session& session, Class of) {
  const uint64_t departures = cooling_of(session.volume()).departures.get();
  const Allocation piece = take_anywhere(session, of);
  if (piece == Allocation::kNone) {
    session.shortage() = departures + 1;
  } else if (of >= Class::kRun0) {
    warmth_of(session.volume(), offset_of(piece)).set(Warmth::now());
  }
  return piece;
}

}  // namespace

Allocation allocate_storage(Session& session, Class of) {
  if (can_spill(session.volume()) && !in_heap(of)) [[unlikely]] {
    return take_and_warm(session, of);
  }
  return take_anywhere(session, of);
}

void free_storage(Session& session, AllocationList& list) {
  Volume& volume = session.volume();
  for (uint64_t left = list.count.get(); left > 0; --left) {
    Shared<Allocation>& item = list.items[left - 1];
    const Allocation piece = item.get();
    if (class_of(piece) == Class::kNone) [[unlikely]] {
      if (piece != Allocation::kNone) note_dropped(volume, raw(piece));
      item.set(Allocation::kNone);
      continue;
    }
    if (can_spill(volume) && class_of(piece) >= Class::kRun0) [[unlikely]] {
      note_freed(volume, offset_of(piece));
    }
    if (volume.replicated()) [[unlikely]] {
      wait_for_thaw(volume, offset_of(piece), bytes_of(class_of(piece)));
    }
    const uint32_t index = segment_of(volume, piece);
    enter(session, index, true);
    SegmentSpace(volume, index).give_back(piece);
    item.set(Allocation::kNone);
    leave(session, index);
  }
  list.count.set(0);
}

void for_each_pool_segment(Session& session, Callback<void(SegmentSpace&)> visit) {
  for (uint32_t index = 0; index < session.volume().layout().segment_count; ++index) {
    enter(session, index, true);
    SegmentSpace space(session.volume(), index);
    visit(space);
    leave(session, index);
  }
}

// The thread was taking or freeing a piece, and may or may not have marked it. Either way the piece is on the
// list that is now to be freed, and nobody else can have taken it, so it is safe to mark as free.
void repair_segment(Session& session) {
  Volume& volume = session.volume();
  Slot& slot = session.slot();
  if (slot.segment.get() == Offset::kNone) return;
  const Segment& segment = volume.at<Segment>(slot.segment.get());
  if (!owns(session, segment.lock)) return slot.segment.set(Offset::kNone);

  const auto index = static_cast<uint32_t>(&segment - &volume.segment(0));
  SegmentSpace space(volume, index);
  AllocationList& list = slot.progress.get() == Slot::kApplied ? slot.retired : slot.fresh;
  for (Shared<Allocation>& item : std::span(list.items, list.count.get())) {
    if (class_of(item.get()) == Class::kNone || segment_of(volume, item.get()) != index) continue;
    space.force_free(item.get());
    item.set(Allocation::kNone);
  }
  space.rebuild();
  leave(session, index);
}

}  // namespace headpond::fs
