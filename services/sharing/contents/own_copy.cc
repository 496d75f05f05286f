#include "services/sharing/contents/own_copy.h"

#include "fs/extents.h"
#include "fs/os.h"
#include "fs/range_lock.h"
#include "services/base/volume_access.h"

namespace headpond::services::contents {
namespace {

using fs::CopyState;
using fs::kBlockBytes;

// Each takes a line of auxiliary state. With more, the copy starts over, and reads ask again.
constexpr uint64_t kMaxValidRanges = 65536;

void check(Status status) {
  if (status != 0) fail_with_errno("cannot change this node's copy of a shared file", status);
}

}  // namespace

OwnCopy::OwnCopy(fs::Volume& volume, Node node)
    : volume_(volume),
      session_(session_of(volume)),
      file_(volume, node),
      state_(fs::copy_state(volume, file_)),
      scope_(session_) {}

void OwnCopy::locked(fs::Callback<Status()> work) {
  check(fs::with_inode(session_, file_.node, [&](const fs::Handle& /*file*/) { return work(); }));
}

void OwnCopy::drained(fs::Callback<Status()> work) { check(fs::with_drained(session_, file_, work)); }

void OwnCopy::mark(uint32_t set, uint32_t clear) {
  locked([&] {
    state_.mark(set, clear);
    return 0;
  });
}

std::optional<uint64_t> OwnCopy::size_at(uint64_t at_version) {
  const fs::LockScope locks(session_, file_.shadow->lock);
  return version() == at_version ? std::optional(size()) : std::nullopt;
}

void OwnCopy::find_data(ByteRange range, Ranges& found) {
  for (uint64_t at = range.first; at < range.end;) {
    const fs::Span span = fs::find_span(volume_, *file_.inode, at);
    if (span.extent.holds_data()) append(found, overlap(range, {at, span.end}));
    at = span.end;
  }
}

Ranges OwnCopy::data() {
  Ranges found;
  locked([&] {
    find_data(kWholeFile, found);
    return 0;
  });
  return found;
}

Ranges OwnCopy::begin(Standing& standing) {
  // A file with no holes to speak of is not searched for them, which would make a first stat slow.
  constexpr uint64_t kMaxSearchedBytes = 64 << 20;
  Ranges found;
  drained([&] {
    standing.size = size();
    if (size() > kMaxSearchedBytes && file_.inode->allocated.get() >= size()) {
      append(found, {0, size()});
    } else {
      find_data({0, size()}, found);
    }
    for (const ByteRange& range : found) standing.stored_bytes += range.bytes();
    state_.published_size.set(size());
    state_.stored_bytes.set(standing.stored_bytes);
    state_.version.set(standing.version);
    state_.mark(CopyState::kAllValid);
    return 0;
  });
  return found;
}

Status OwnCopy::fit_size() {
  const uint64_t wanted = std::max({state_.published_size.get(), dirty().end(), unsettled().end()});
  if (wanted < size()) state_.drops.set(state_.drops.get() + 1);
  return wanted == size() ? 0 : fs::resize_own_copy(session_, file_, wanted);
}

Status OwnCopy::take_standing(const Standing& standing, uint64_t continues) {
  if (standing.version <= version()) return 0;
  if (version() != continues) {
    state_.mark(0, CopyState::kAllValid);
    valid().clear();
  }
  if (standing.size < state_.published_size.get()) state_.dropped_at.set(standing.version);
  state_.published_size.set(standing.size);
  if (const Status error = fit_size()) return error;
  const bool has_more = dirty().count() != 0;
  state_.stored_bytes.set(std::max(standing.stored_bytes, has_more ? state_.stored_bytes.get() : 0));
  file_.inode->changes.set(file_.inode->changes.get() + 1);
  state_.version.set(standing.version);  // Last, so that the next daemon does it all again.
  return 0;
}

void OwnCopy::adopt(const Standing& standing, uint64_t continues) {
  if (standing.version > version()) drained([&] { return take_standing(standing, continues); });
}

void OwnCopy::note_lease() {
  locked([&] {
    if (const fs::Time written = state_.written.get(); written != 0) file_.inode->modified.set(written);
    state_.marks.set(state_.marks.get() + CopyState::kOneInstall);
    return 0;
  });
}

void OwnCopy::note_change(fs::Time written, bool drops_set_id) {
  locked([&] {
    fs::Inode& inode = *file_.inode;
    if (written != 0) inode.modified.set(written);
    fs::touch_changed(volume_, inode, std::max(inode.changed.get(), written != 0 ? written : fs::os::now()));
    if (drops_set_id) fs::drop_set_id(volume_, inode);
    return 0;
  });
}

void OwnCopy::end() {
  locked([&] {
    valid().clear();
    dirty().clear();
    unsettled().clear();
    state_.mark(0, CopyState::kWatchesPages);
    return 0;
  });
}

void OwnCopy::add_dirty(const Ranges& ranges) {
  locked([&] {
    for (const ByteRange& range : ranges) {
      const ByteRange part = overlap(range, {0, size()});
      if (is_empty(part)) continue;
      if (const Status error = dirty().add(part)) return error;
      state_.written.set(fs::os::now());
    }
    return 0;
  });
}

void OwnCopy::start_sending() {
  locked([&] {
    if (unsettled().count() != 0) return 0;
    unsettled().clear();
    if (dirty().count() == 0) dirty().clear();
    fs::Transaction transaction(session_);
    transaction.set(state_.sending, state_.dirty.get());
    transaction.set(state_.dirty, fs::Line::kNone);
    transaction.commit();
    return 0;
  });
}

OwnCopy::Batch OwnCopy::sending(size_t max_ranges) {
  Batch batch;
  locked([&] {
    for (ByteRange range = unsettled().next(0); !is_empty(range) && batch.ranges.size() < max_ranges;
         range = unsettled().next(range.end)) {
      batch.ranges.push_back(range);
    }
    batch.written = state_.written.get();
    batch.drops_set_id = state_.has(CopyState::kDropsSetId);
    return 0;
  });
  return batch;
}

void OwnCopy::settle(const Batch& batch, const Standing& standing, uint64_t stamp, uint64_t previous) {
  drained([&] {
    if (const Status error = take_standing(standing, previous)) return error;
    for (const ByteRange& range : batch.ranges) {
      if (version() != stamp) {
        valid().remove(range);  // Another node may have written there since.
      } else if (valid().count() != 0 && valid().count() < kMaxValidRanges) {
        valid().add(range);
      }
    }
    unsettled().remove({0, batch.ranges.back().end});
    if (unsettled().count() == 0) unsettled().clear();
    if (unsettled().count() == 0 && dirty().count() == 0) {
      state_.written.set(0);
      state_.mark(0, CopyState::kDropsSetId);
    }
    return fit_size();
  });
}

void OwnCopy::stop_appending() {
  drained([&] {
    state_.mark(0, CopyState::kMayAppend);
    return 0;
  });
}

ByteRange OwnCopy::find_unpublished(uint64_t offset) {
  const ByteRange one = dirty().next(offset), other = unsettled().next(offset);
  return one.first <= other.first ? one : other;
}

ByteRange OwnCopy::next_unpublished(uint64_t offset) {
  const fs::LockScope locks(session_, file_.shadow->lock);
  return find_unpublished(offset);
}

Ranges OwnCopy::published_parts(const Ranges& ranges) {
  Ranges parts;
  for (const ByteRange& range : ranges) {
    for (uint64_t at = range.first; at < range.end;) {
      const ByteRange own = find_unpublished(at);
      append(parts, {at, std::min(own.first, range.end)});
      at = own.end;
    }
  }
  return parts;
}

Ranges OwnCopy::without_unpublished(const Ranges& ranges) {
  const fs::LockScope locks(session_, file_.shadow->lock);
  return published_parts(ranges);
}

Status OwnCopy::read(std::span<char> bytes, uint64_t offset, uint64_t& done) {
  const iovec buffer{bytes.data(), bytes.size()};
  const fs::Result<uint64_t> count =
      fs::read_own_copy(session_, file_, fs::BufferCursor({&buffer, 1}), offset, offset + bytes.size());
  done = *count;
  return count.error();
}

bool OwnCopy::show(const Ranges& ranges, const std::function<void(const ReadSpans&)>& take) {
  const fs::ReadCheck unmoved(session_, file_.shadow->lock);
  ReadSpans spans;
  {
    const fs::LockScope locks(session_, file_.shadow->lock);
    if (ranges.back().end > size()) return false;
    for (const ByteRange& range : ranges) {
      for (uint64_t at = range.first; at < range.end;) {
        const fs::Span span = fs::find_span(volume_, *file_.inode, at);
        if (!span.extent.has_bytes()) return false;
        const std::string_view bytes(volume_.data(span.storage_at(at)), std::min(span.end, range.end) - at);
        if (!spans.empty() && spans.back().data() + spans.back().size() == bytes.data()) {
          spans.back() = {spans.back().data(), spans.back().size() + bytes.size()};
        } else {
          spans.push_back(bytes);
        }
        at += bytes.size();
      }
    }
  }
  if (spans.size() > kMaxSpans) return false;
  take(spans);
  return unmoved.valid();
}

Status OwnCopy::cache(ByteRange& range, const char* bytes) {
  const uint64_t first = range.first;
  for (uint64_t stop = range.end; range.first < range.end;) {
    const fs::Result<uint64_t> done = fs::cache_in_own_copy(
        session_, file_, {bytes + (range.first - first), stop - range.first}, range.first);
    if (!done && done.error() != EAGAIN) return done.error();
    range.first += *done;
    if (range.end > size()) return ESTALE;
    // A program has written here since the bytes were asked for.
    for (stop = range.first; stop == range.first && range.first < range.end;) {
      const ByteRange own = next_unpublished(range.first);
      if (own.first <= range.first) range.first = std::min(own.end, range.end);
      stop = std::clamp(own.first, range.first, range.end);
    }
  }
  return 0;
}

bool OwnCopy::reserve_chunk(uint64_t offset) {
  const fs::ChangeScope change(session_);
  const fs::LockScope locks(session_, file_.shadow->lock);
  if (offset + fs::kChunkBytes > size() || file_.inode->data.get().kind() == fs::Extent::kInline)
    return false;
  return !fs::find_span(volume_, *file_.inode, offset).extent.is_zero() ||
         fs::fill_hole(session_, *file_.inode, offset, fs::kChunkBytes) == 0;
}

void OwnCopy::clear(const Ranges& ranges, uint64_t at_version) {
  const auto stored = [&] {
    Ranges found;
    for (const ByteRange& range : published_parts(ranges)) find_data(overlap(range, {0, size()}), found);
    return found;
  };
  if (const fs::LockScope locks(session_, file_.shadow->lock); stored().empty()) return;
  drained([&] {
    if (!is_at(at_version)) return 0;
    for (const ByteRange& range : stored()) {
      if (const Status error = fs::clear_own_copy(session_, file_, range.first, range.end)) return error;
    }
    return 0;
  });
}

Status OwnCopy::validate(const Ranges& ranges, uint64_t at_version) {
  return fs::with_inode(session_, file_.node, [&](const fs::Handle& /*file*/) {
    if (!is_at(at_version)) return 0;
    if (valid().count() >= kMaxValidRanges) valid().clear();
    for (const ByteRange& range : ranges) {
      if (const Status error = valid().add(range)) return error;
    }
    return 0;
  });
}

uint64_t OwnCopy::valid_until(uint64_t offset) {
  const fs::LockScope locks(session_, file_.shadow->lock);
  return state_.has(CopyState::kAllValid) ? fs::kMaxFileBytes : valid().reach(offset);
}

uint64_t OwnCopy::drop(const Ranges& ranges, uint64_t at_version, RangeMap<uint64_t>& cached) {
  uint64_t freed_bytes = 0;
  drained([&] {
    if (!is_at(at_version) || is_pinned() || state_.has(CopyState::kWatchesPages)) return 0;
    Ranges dropped;
    for (const ByteRange& range : published_parts(ranges)) {
      const uint64_t end = range.end >= size() ? fs::round_up(size(), kBlockBytes) : range.end;
      append(dropped, {fs::round_up(range.first, kBlockBytes), fs::round_down(end, kBlockBytes)});
    }
    if (dropped.empty()) return 0;
    state_.mark(0, CopyState::kAllValid);
    for (const ByteRange& range : dropped) {
      valid().remove(range);
      cached.erase(range);
    }
    state_.dropped_at.set(version());
    state_.drops.set(state_.drops.get() + 1);
    for (const ByteRange& range : dropped) {
      const uint64_t before = file_.inode->allocated.get();
      if (const Status error = fs::clear_own_copy(session_, file_, range.first, range.end)) return error;
      freed_bytes += before - std::min(before, file_.inode->allocated.get());
    }
    return 0;
  });
  return freed_bytes;
}

}  // namespace headpond::services::contents
