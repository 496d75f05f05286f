#include "fs/mapping.h"

#include "fs/cooling.h"
#include "fs/extents.h"
#include "fs/open_file.h"
#include "fs/os.h"
#include "fs/range_lock.h"
#include "fs/shared_contents.h"

namespace headpond::fs {
namespace {

Status for_each_run(const Volume& volume, Inode& inode, uint64_t first, uint64_t end,
                    Callback<Status(const MappedRun&)> take) {
  MappedRun run{first, 0, 0};
  for (uint64_t at = first; at < end;) {
    const Span span = find_span(volume, inode, at);
    const uint64_t storage = raw(span.storage_at(at));
    if (storage != run.pool_offset + run.length) {
      if (const Status error = run.length == 0 ? 0 : take(run)) return error;
      run = {at, storage, 0};
    }
    at = std::min(span.end, end);
    run.length = at - run.file_offset;
  }
  return run.length == 0 ? 0 : take(run);
}

// Tiny data shares its block, and the last block's bytes past the end are undefined.
Status for_each_run_as_stored(const Volume& volume, Inode& inode, uint64_t first, uint64_t end,
                              Callback<Status(const MappedRun&)> take) {
  const uint64_t size = inode.size.get();
  const uint64_t whole_end = inode.data.get().kind() == Extent::kInline ? 0 : round_down(size, kBlockBytes);
  MappedRun run{first, MappedRun::kZeros, 0};
  for (uint64_t at = first; at < end;) {
    const Span span = find_span(volume, inode, at);
    MappedRun next{at, MappedRun::kZeros, (at < size ? std::min(span.end, end) : end) - at};
    if (span.extent.has_bytes() && at < whole_end) {
      next = {at, raw(span.storage_at(at)), std::min(next.length, whole_end - at)};
    } else if (span.extent.has_bytes() && at < size) {
      next = {at, MappedRun::kNeedsCopy, kBlockBytes};
    }
    at += next.length;
    if (next.pool_offset == run.pool_offset + (run.pool_offset == MappedRun::kZeros ? 0 : run.length)) {
      run.length += next.length;
      continue;
    }
    if (const Status error = run.length == 0 ? 0 : take(run)) return error;
    run = next;
  }
  return run.length == 0 ? 0 : take(run);
}

// Each run takes one of the 65,530 mappings that a process may have, and a file that was written in no order
// has a run for every block. Its blocks can be brought together only before anyone has mapped any of them.
void gather_if_first(Session& session, const Handle& file) {
  constexpr uint64_t kSmallFileBytes = uint64_t{4} << 20;
  const uint32_t flags = file.shadow->flags.get();
  file.shadow->flags.set(flags | Shadow::kMapped);
  if ((flags & Shadow::kMapped) != 0 || file.inode->allocated.get() <= kSmallFileBytes) return;
  if (file.shadow->pins.get() > 1) return;  // Its blocks may be on loan: see lending.h.
  begin_change(file.shadow->lock);
  gather_extents(session, *file.inode);
}

// Requires that the file is drained. Leaves only local extents in the range, with zeros past the end of the
// file.
Status materialize(Session& session, const Handle& file, const uint64_t first, const uint64_t end) {
  Volume& volume = session.volume();
  Inode& inode = *file.inode;
  const uint64_t size = inode.size.get();
  if (const Status error = leave_inline(session, file)) return error;
  if (const uint64_t spilled = can_spill(volume) ? hand_out(volume, inode, first, end) : end; spilled != end)
    return want_spilled(session, SpillVerb::kBringBack, file, spilled, end);
  if (end > round_up(size, kBlockBytes)) file.shadow->flags.set(file.shadow->flags.get() | Shadow::kOverhang);
  zero_range(volume, inode, std::max(first, size), end);
  for (uint64_t at = first; at < end;) {
    const Span span = find_span(volume, inode, at);
    if (span.extent.is_vacant()) {
      if (const Status error = fill_hole(session, inode, at, end - at)) return error;
      continue;
    }
    if (span.extent.kind() == Extent::kUnwritten) {
      volume.media().zero(volume.data(span.extent.offset()), span.end - span.start);
      Transaction transaction(session);
      transaction.set(*span.link, span.extent.as(Extent::kLocal));
      transaction.commit();
    }
    at = span.end;
  }
  gather_if_first(session, file);
  if (can_spill(volume)) hand_out(volume, inode, first, end);
  Transaction(session).commit(
      {.operation = Operation::kAllocate, .node = file.node, .offset = first, .length = end - first});
  return 0;
}

// A program that maps one part of a file after another leaves the daemon no moment without a pin.
void forget_earlier_mappings(Session& session, const Handle& file) {
  const LockScope locked(session, file.shadow->lock);
  if (file.shadow->pins.get() == 1 && (file.shadow->flags.get() & Shadow::kMapped) == 0)
    take_back_all(session.volume(), *file.inode);
}

}  // namespace

Status map_range(Session& session, Description description, uint64_t offset, uint64_t length,
                 Callback<Status(const MappedRun&)> take) {
  const Opened opened(session.volume(), description);
  if (opened.record.type.get() != S_IFREG) return ENODEV;
  if (offset % kBlockBytes != 0 || length % kBlockBytes != 0 || opened.file.shadow->pins.get() == 0)
    return EINVAL;
  if (offset > kMaxFileBytes || length > kMaxFileBytes - offset) return EOVERFLOW;
  const uint64_t end = offset + length;
  if (session.volume().read_only())
    return for_each_run_as_stored(session.volume(), *opened.file.inode, offset, end, take);
  if (length > session.volume().size_bytes()) return ENOSPC;
  if (can_spill(session.volume())) forget_earlier_mappings(session, opened.file);
  if (const Status error = with_drained(session, opened.file,
                                        [&] { return materialize(session, opened.file, offset, end); })) {
    return error;
  }
  if (involves_others(session, opened.file)) {
    if (const Status error = prepare_shared_mapping(session, opened.file, offset, end, opened.writable()))
      return error;
  }

  return for_each_run(session.volume(), *opened.file.inode, offset, end, take);
}

void flush_mapped(Session& session, const Handle& file, uint64_t offset, uint64_t length) {
  Volume& volume = session.volume();
  const uint64_t end = std::min(offset + length, file.inode->size.get());
  for (uint64_t at = offset; volume.media().watches() && at < end;) {
    const Span span = find_span(volume, *file.inode, at);
    if (span.extent.has_bytes())
      volume.media().flush(volume.data(span.storage_at(at)), std::min(span.end, end) - at);
    at = span.end;
  }
  Transaction(session).commit(
      {.operation = Operation::kWrite, .node = file.node, .offset = offset, .length = length});
}

Status sync_mapped(Session& session, Description description, uint64_t offset, uint64_t length) {
  if (session.volume().read_only()) return 0;
  return with_inode(session, record_of(session.volume(), description).node.get(), [&](const Handle& file) {
    touch_modified(session.volume(), *file.inode, os::now());
    flush_mapped(session, file, offset, length);
    return 0;
  });
}

}  // namespace headpond::fs
