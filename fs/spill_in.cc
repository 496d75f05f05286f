// Bringing spilled bytes back: into the pool, or into a window if the pool cannot be given room.
#include "fs/spill_tier.h"

namespace headpond::fs {
namespace {

constexpr Status kNoRun = 1020;  // Of that level, in the pool as it is.
constexpr unsigned kTriesAtALevel = 4;

// Requires the inode's lock.
Span span_at(const Volume& volume, const Handle& file, uint64_t offset) {
  if (!file.alive() || !S_ISREG(file.inode->mode.get())) return {kHoleExtent, 0, kMaxFileBytes + 1, nullptr};
  return find_span(volume, *file.inode, offset);
}

// Splits it first, as far as there is room for nodes.
Span find_part(Session& session, const Handle& file, uint64_t offset, unsigned max_level) {
  const LockScope locked(session, file.shadow->lock);
  for (;;) {
    const Span span = span_at(session.volume(), file, offset);
    if (span.extent.kind() != Extent::kSpilled || span.extent.level() <= max_level ||
        split_leaf(session, *span.link) != 0) {
      return span;
    }
  }
}

bool is_same(const Span& one, const Span& other) {
  return std::bit_cast<uint64_t>(one.extent) == std::bit_cast<uint64_t>(other.extent) &&
         one.start == other.start;
}

// While it lasts, the place is not used again, and no other thread reads it in.
class Occupation {
 public:
  Occupation(SpillPlaces& places, Place place) : places_(places), place_(place) { places.occupy(place); }
  Occupation(const Occupation&) = delete;
  ~Occupation() { places_.leave({place_}, {}); }

 private:
  SpillPlaces& places_;
  Place place_;
};

}  // namespace

// Also 0 if the file has changed there meanwhile.
Status ColdTier::read_in(Session& session, const Handle& file, const Span& span) {
  const Place place = Place::of(span.extent);
  const Occupation occupation(places_, place);
  if (!is_same(find_part(session, file, span.start, kMaxRunLevel), span)) return 0;
  Transaction transaction(session);
  const Offset run = transaction.allocate(span.extent.storage());
  if (run == Offset::kNone) return kNoRun;
  if (const Status error = file_->read(volume_.data(run), place)) return error;
  volume_.media().flush(volume_.data(run), place.bytes());
  if (write_back_range(volume_, run, place.bytes()) != 0) return EIO;

  const LockScope locked(session, file.shadow->lock);
  const Span now = span_at(volume_, file, span.start);
  if (!is_same(now, span)) return 0;
  begin_change(file.shadow->lock);  // For those who read it through a window.
  warmth_of(volume_, run).set(Warmth::kCopied | Warmth::now());
  places_.keep_copy(run, place);
  transaction.set(*now.link, Extent(Extent::kLocal, span.extent.level(), run));
  transaction.commit();
  cooling_.bytes_in.fetch_add(place.bytes());
  return 0;
}

Status ColdTier::bring_back(Session& session, const Handle& file, uint64_t offset, unsigned max_level,
                            uint64_t& end) {
  for (unsigned tries = 1;;) {
    const Span span = find_part(session, file, offset, max_level);
    end = round_up(span.end, kBlockBytes);
    if (span.extent.kind() != Extent::kSpilled) return 0;
    if (raw(span.extent.offset()) < lost_end_) return EIO;
    const uint64_t departures = cooling_.departures.get();
    const Status status = read_in(session, file, span);
    if (status == 0) continue;
    if (status != kNoRun) return status;

    // Slabs, or runs that stay, may lie in every chunk. Then a shorter run is to be had.
    const unsigned level = span.extent.level();
    const bool may_split =
        level > 0 && level <= max_level && volume_.size_bytes() - volume_.used_bytes() >= kChunkBytes / 2;
    const Status refusal = may_split && tries++ >= kTriesAtALevel ? ENOSPC : make_room(session, departures);
    if (refusal != 0 && !may_split) return refusal;
    if (refusal != 0) {
      max_level = level - 1;
      tries = 1;
    }
  }
}

Status ColdTier::show(Session& session, const Handle& file, uint64_t offset) {
  const Span span = find_part(session, file, offset, kMaxRunLevel);
  if (span.extent.kind() != Extent::kSpilled) return 0;
  if (raw(span.extent.offset()) < lost_end_) return EIO;
  const uint64_t first = round_down(raw(span.storage_at(offset)), kBlockBytes);
  const Place place{first, std::min(first + Window::kBytes, Place::of(span.extent).end)};
  const Occupation occupation(places_, place);
  if (!is_same(find_part(session, file, offset, kMaxRunLevel), span)) return 0;

  const std::lock_guard lock(windows_mutex_);
  const unsigned index = next_window_++ % Cooling::kWindows;
  Window& window = cooling_.windows[index];
  const uint64_t version = window.version.fetch_or(1) | 1;
  if (const Status error = file_->read(window_bytes(volume_, index), place)) return error;
  window.first.set(place.first);
  window.end.set(place.end);
  window.version.set(version + 1);
  cooling_.bytes_in.fetch_add(place.bytes());
  return 0;
}

}  // namespace headpond::fs
