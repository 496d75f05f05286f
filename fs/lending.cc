#include "fs/lending.h"

#include "fs/cooling.h"
#include "fs/extents.h"
#include "fs/open_file.h"
#include "fs/os.h"
#include "fs/range_lock.h"
#include "fs/shared_contents.h"

namespace headpond::fs {
namespace {

// An inline file moves when it grows, pinned or not.
bool can_lend(const Opened& opened, uint64_t offset, uint64_t length) {
  const uint64_t size = opened.file.inode->size.get();
  return opened.record.type.get() == S_IFREG && opened.file.shadow->pins.get() != 0 && length != 0 &&
         offset < size && length <= size - offset && opened.file.inode->data.get().kind() != Extent::kInline;
}

// What is lent stays in the pool until the file's last pin goes, which for a large transfer is at its end.
bool can_spare(const Volume& volume, uint64_t length) {
  return !can_spill(volume) || volume.used_bytes() + length <= volume.size_bytes() / 2;
}

// Requires the inode's lock. The range is reported without it, so nothing in it may come or go.
Status keep_in_pool(const Volume& volume, Inode& inode, uint64_t first, uint64_t end) {
  if (!can_spill(volume)) return 0;
  for (uint64_t at = first; at < end;) {
    const Span span = find_span(volume, inode, at);
    if (!span.extent.is_run()) return ENOTSUP;
    at = span.end;
  }
  hand_out(volume, inode, first, end);
  return 0;
}

Status report(const Volume& volume, Inode& inode, uint64_t first, uint64_t end, bool needs_bytes,
              Callback<Status(const MappedRun&)> take) {
  MappedRun run{first, 0, 0};
  for (uint64_t at = first; at < end;) {
    const Span span = find_span(volume, inode, at);
    if (needs_bytes ? !span.extent.has_bytes() : span.extent.is_zero()) return ENOTSUP;
    const Offset storage = span.storage_at(at);
    volume.data(storage);  // Enters it in the page tables, all at once.
    if (raw(storage) != run.pool_offset + run.length) {
      if (const Status error = run.length == 0 ? 0 : take(run)) return error;
      run = {at, raw(storage), 0};
    }
    at = std::min(span.end, end);
    run.length = at - run.file_offset;
  }
  return take(run);
}

// An unwritten extent becomes readable as a whole, so none may reach out of the range.
Status reserve(Session& session, Inode& inode, uint64_t first, uint64_t end) {
  for (uint64_t at = first; at < end;) {
    const Span span = find_span(session.volume(), inode, at);
    if (span.extent.is_vacant()) {
      if (const Status error = fill_hole(session, inode, at, end - at)) return error;
      continue;
    }
    if (span.extent.kind() == Extent::kUnwritten && (span.start < first || span.end > end)) return ENOTSUP;
    // The journal could not keep the borrower from bytes that a batch is sending.
    if (span.extent.has_bytes() && session.volume().replicated()) return ENOTSUP;
    at = span.end;
  }
  return keep_in_pool(session.volume(), inode, first, end);
}

}  // namespace

Status lend_to_read(Session& session, Description description, uint64_t offset, uint64_t length,
                    Callback<Status(const MappedRun&)> take) {
  const Opened opened(session.volume(), description);
  if (!opened.readable()) return EBADF;
  const Status refusal = with_inode(session, opened.file.node, [&](const Handle& file) {
    if (involves_others(session, file) && need_bytes(session, file, offset, offset + length) != 0)
      return ENOTSUP;
    if (!can_lend(opened, offset, length) || !can_spare(session.volume(), length)) return ENOTSUP;
    return keep_in_pool(session.volume(), *file.inode, offset, offset + length);
  });
  if (refusal != 0) return refusal;
  const Status error = report(session.volume(), *opened.file.inode, offset, offset + length, true, take);
  if (error != 0) return error;
  count(session.slot().reads);
  count(session.slot().bytes_read, length);
  return 0;
}

Status lend_to_write(Session& session, Description description, uint64_t offset, uint64_t length,
                     Callback<Status(const MappedRun&)> take) {
  const Opened opened(session.volume(), description);
  if (!opened.writable()) return EBADF;
  Inode& inode = *opened.file.inode;
  const uint64_t end = offset + length;
  const Status error = with_drained(session, opened.file, [&] {
    const bool aligned = offset % kBlockBytes == 0 && (end % kBlockBytes == 0 || end == inode.size.get());
    if (!aligned || !can_lend(opened, offset, length) || !can_spare(session.volume(), length)) return ENOTSUP;
    if (involves_others(session, opened.file)) return ENOTSUP;  // The daemon may cache bytes there meanwhile.
    return reserve(session, inode, offset, round_up(end, kBlockBytes));
  });
  return error != 0 ? error : report(session.volume(), inode, offset, end, false, take);
}

Status finish_lent_write(Session& session, Description description, uint64_t offset, uint64_t length) {
  Volume& volume = session.volume();
  const Opened opened(volume, description);
  Inode& inode = *opened.file.inode;
  const uint64_t end = offset + length;
  const Status error = with_drained(session, opened.file, [&] {
    for (uint64_t at = offset; at < end;) {
      const Span span = find_span(volume, inode, at);
      const uint64_t stop = std::min(span.end, end);
      if (!span.extent.is_zero()) volume.media().flush(volume.data(span.storage_at(at)), stop - at);
      if (span.extent.kind() == Extent::kUnwritten) {
        if (stop < span.end) volume.media().zero(volume.data(span.storage_at(stop)), span.end - stop);
        Transaction transaction(session);  // Its first fence makes the bytes durable before they can be read.
        transaction.set(*span.link, span.extent.as(Extent::kLocal));
        transaction.commit();
      }
      at = stop;
    }
    touch_modified(volume, inode, os::now());
    Transaction(session).commit(
        {.operation = Operation::kWrite, .node = opened.file.node, .offset = offset, .length = length});
    return involves_others(session, opened.file) ? record_write(session, opened.file, offset, end, true) : 0;
  });
  if (error == 0) count(session.slot().bytes_written, length);
  return error;
}

}  // namespace headpond::fs
