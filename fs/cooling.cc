#include "fs/cooling.h"

#include <utility>

namespace headpond::fs {

// A run that is leaving goes on leaving, or readers could keep a writer from ever getting room.
void note_read(const Volume& volume, Extent extent) {
  Shared<uint32_t>& warmth = warmth_of(volume, extent.offset());
  const uint32_t seen = warmth.get();
  const uint32_t fresh = (seen & (Warmth::kHandedOut | Warmth::kCopied)) | Warmth::now();
  if (seen != fresh && (seen & Warmth::kLeaving) == 0) warmth.replace(seen, fresh);
}

void note_change(const Volume& volume, Extent extent) {
  Shared<uint32_t>& warmth = warmth_of(volume, extent.offset());
  for (const uint32_t now = Warmth::now();;) {
    const uint32_t seen = warmth.get();
    const uint32_t fresh = (seen & Warmth::kHandedOut) | now;
    if (seen != fresh && !warmth.replace(seen, fresh)) continue;
    if ((seen & Warmth::kCopied) != 0) note_dropped(volume, 1);
    return;
  }
}

void note_freed(const Volume& volume, Offset run) {
  if ((warmth_of(volume, run).fetch_and(~Warmth::kCopied) & Warmth::kCopied) != 0) note_dropped(volume, 1);
}

void note_dropped(const Volume& volume, uint64_t spilled_bytes) {
  Cooling& cooling = cooling_of(volume);
  if (cooling.dropped_bytes.fetch_add(spilled_bytes) == 0) os::ring(cooling.doorbell);
}

View find_view(const Volume& volume, Offset place) {
  for (unsigned index = 0; index < Cooling::kWindows; ++index) {
    const Window& window = cooling_of(volume).windows[index];
    const uint64_t version = window.version.get();
    const uint64_t first = window.first.get(), end = window.end.get();
    if (version % 2 != 0 || raw(place) < first || raw(place) >= end) continue;
    const View view{window_bytes(volume, index) + (raw(place) - first), end - raw(place), &window, version};
    if (view.valid()) return view;
  }
  return {};
}

Status want_spilled(Session& session, SpillVerb verb, const Handle& file, uint64_t first, uint64_t end) {
  if (cooling_of(session.volume()).active.get() == 0) return EIO;
  return want(session, {Topic::kSpill, raw(verb), file.node, {first, end}});
}

Status ask_for_room(Session& session, Asker& asker) {
  const uint64_t shortage = std::exchange(session.shortage(), 0);
  if (shortage == 0 || cooling_of(session.volume()).active.get() == 0) return ENOSPC;
  return asker.ask({Topic::kSpill, raw(SpillVerb::kMakeRoom), Node::kNone, {shortage - 1}});
}

Status isolate(Session& session, const Handle& file, uint64_t offset) {
  while (can_spill(session.volume()) && offset <= kMaxFileBytes) {
    const Span span = find_span(session.volume(), *file.inode, offset);
    if (span.extent.kind() != Extent::kSpilled || span.start == offset) break;
    if (span.extent.level() == 0)
      return want_spilled(session, SpillVerb::kBringBack, file, offset, offset + 1);
    if (const Status error = split_leaf(session, *span.link)) return error;
  }
  return 0;
}

uint64_t hand_out(const Volume& volume, Inode& inode, uint64_t first, uint64_t end) {
  while (first < end) {
    const Span span = find_span(volume, inode, first);
    if (span.extent.kind() == Extent::kSpilled) return first;
    if (span.extent.is_run()) {
      note_change(volume, span.extent);
      warmth_of(volume, span.extent.offset()).fetch_or(Warmth::kHandedOut);
    }
    first = span.end;
  }
  return end;
}

void take_back_all(const Volume& volume, Inode& inode) {
  for (uint64_t at = 0; at <= kMaxFileBytes;) {
    const Span span = find_span(volume, inode, at);
    if (span.extent.is_run()) warmth_of(volume, span.extent.offset()).fetch_and(~Warmth::kHandedOut);
    at = span.end;
  }
}

}  // namespace headpond::fs
