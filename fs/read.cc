// Reading and seeking.
#include "fs/buffers.h"
#include "fs/cooling.h"
#include "fs/extents.h"
#include "fs/file.h"
#include "fs/open_file.h"
#include "fs/shared_contents.h"

namespace headpond::fs {
namespace {

// An extent may be freed and used again while it is being copied. Then that piece is read again.
// Returns how far it came. Spilled bytes that no window has stop it, and set `spilled`.
template <bool kCanSpill>
uint64_t read_present(Session& session, const Handle& file, BufferCursor& buffers, uint64_t at,
                      const uint64_t end, bool& spilled) {
  const Volume& volume = session.volume();
  while (at < end) {
    const ReadCheck check(session, file.shadow->lock);
    const UnlockedRead
        unlocked;  // Until `check` is asked. Bytes that are being overwritten may be old or new.
    const uint64_t size = file.inode->size.get();
    if (at >= size) break;
    const Span span = find_span(volume, *file.inode, at, [&] { return check.valid(); });
    if (!check.valid()) continue;
    uint64_t length = std::min({end, size, span.end}) - at;
    const char* from = span.extent.has_bytes() ? volume.data(span.storage_at(at)) : nullptr;
    View view;
    if (kCanSpill && span.extent.kind() == Extent::kLocal) {
      note_read(volume, span.extent);
    } else if (kCanSpill && span.extent.kind() == Extent::kSpilled) {
      view = find_view(volume, span.storage_at(at));
      spilled = view.bytes == nullptr;
      if (spilled) break;
      from = view.bytes;
      length = std::min(length, view.length);
    }
    BufferCursor moved = buffers;
    moved.advance(length, [from](char* to, uint64_t done, uint64_t bytes) {
      from != nullptr ? std::memcpy(to, from + done, bytes) : std::memset(to, 0, bytes);
    });
    if (!check.valid() || (kCanSpill && !view.valid())) continue;
    buffers = moved;
    at += length;
  }
  return at;
}

[[gnu::noinline]] Result<uint64_t> read_both_tiers(Session& session, const Handle& file, BufferCursor buffers,
                                                   const uint64_t offset, const uint64_t end) {
  Asker asker(session);
  for (uint64_t at = offset;;) {
    bool spilled = false;
    at = read_present<true>(session, file, buffers, at, end, spilled);
    if (!spilled) return at - offset;
    Status status = want_spilled(session, SpillVerb::kShow, file, at, end);
    if (status == kWanted) status = asker.ask_wanted();
    if (status != 0) return at == offset ? Result<uint64_t>(Error{status}) : at - offset;
  }
}

Result<uint64_t> read_at(Session& session, const Handle& file, BufferCursor buffers, uint64_t offset,
                         uint64_t end) {
  if (can_spill(session.volume())) [[unlikely]] {
    return read_both_tiers(session, file, buffers, offset, end);
  }
  bool spilled = false;
  return read_present<false>(session, file, buffers, offset, end, spilled) - offset;
}

Result<uint64_t> find_data_or_hole(Session& session, const Handle& file, int64_t offset, bool data) {
  LockScope locked(session, file.shadow->lock);
  if (involves_others(session, file)) {
    locked.release();
    return seek_shared(session, file, offset, data);
  }
  const uint64_t size = file.inode->size.get();
  auto at = static_cast<uint64_t>(offset);
  if (at >= size) return Error{ENXIO};
  while (at < size) {
    const Span span = find_span(session.volume(), *file.inode, at);
    if (span.extent.holds_data() == data) return at;
    at = round_up(span.end, kBlockBytes);
  }
  if (data) return Error{ENXIO};
  return size;
}

}  // namespace

Result<uint64_t> read_own_copy(Session& session, const Handle& file, BufferCursor buffers, uint64_t offset,
                               uint64_t end) {
  return read_at(session, file, buffers, offset, end);
}

Result<size_t> read(Session& session, Description description, std::span<const iovec> buffers,
                    int64_t offset) {
  const Opened opened(session.volume(), description);
  if (!opened.readable()) return Error{EBADF};
  const BufferCursor cursor(buffers);
  const bool shared = offset == kSharedOffset;
  uint64_t done = 0;
  for (;;) {
    const uint64_t start = shared ? opened.record.offset.get() : offset;
    if (start > kMaxFileBytes - cursor.total()) return Error{EINVAL};
    if (cursor.total() == 0) return 0;
    if (opened.record.type.get() != S_IFREG) return Error{EISDIR};
    if (!involves_others(session, opened.file)) {
      const Result<uint64_t> got = read_at(session, opened.file, cursor, start, start + cursor.total());
      if (!got) return Error{got.error()};
      done = *got;
    }
    if (involves_others(session, opened.file)) [[unlikely]] {  // Perhaps only since that read began.
      const Result<uint64_t> got = read_shared(session, opened.file, cursor, start);
      if (!got) return Error{got.error()};
      done = *got;
    }
    if (!shared || done == 0 || opened.record.offset.replace(start, start + done)) break;
  }
  if ((opened.flags & O_NOATIME) == 0) touch_accessed(session.volume(), *opened.file.inode);
  count(session.slot().reads);
  count(session.slot().bytes_read, done);
  return done;
}

Result<uint64_t> seek(Session& session, Description description, int64_t offset, int whence) {
  const Opened opened(session.volume(), description);
  if (opened.path_only()) return Error{EBADF};
  const bool regular = opened.record.type.get() == S_IFREG;
  for (;;) {
    const uint64_t before = opened.record.offset.get();
    uint64_t after = offset;
    if (whence == SEEK_CUR) {
      after += before;
    } else if (whence == SEEK_END && regular) {
      if (const Status error = involves_others(session, opened.file) ? learn_size(session, opened.file) : 0)
        return Error{error};
      after += opened.file.inode->size.get();
    } else if ((whence == SEEK_DATA || whence == SEEK_HOLE) && regular) {
      const Result<uint64_t> found = find_data_or_hole(session, opened.file, offset, whence == SEEK_DATA);
      if (!found) return found;
      after = *found;
    } else if (whence != SEEK_SET) {
      return Error{EINVAL};
    }
    if (after > kMaxFileBytes) return Error{EINVAL};
    if (after == before || opened.record.offset.replace(before, after)) return after;
  }
}

}  // namespace headpond::fs
