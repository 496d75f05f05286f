// Changing a file's size and storage without writing to it: truncate, fallocate and punching holes.
#include <linux/falloc.h>

#include "fs/cooling.h"
#include "fs/extents.h"
#include "fs/file.h"
#include "fs/open_file.h"
#include "fs/os.h"
#include "fs/range_lock.h"
#include "fs/shared_contents.h"

namespace headpond::fs {
namespace {

// All of these require that the file is drained.

void note_modified(Session& session, const Handle& file, bool privileged) {
  touch_modified(session.volume(), *file.inode, os::now());
  if (!privileged) drop_set_id(session.volume(), *file.inode);
}

// Makes a range read as zeros, and frees its whole blocks unless they are mapped.
void clear(Session& session, const Handle& file, uint64_t first, uint64_t end) {
  const uint64_t first_block = round_up(first, kBlockBytes);
  const uint64_t end_block = round_down(end, kBlockBytes);
  if (file.shadow->pins.get() != 0 || first_block >= end_block) {
    zero_range(session.volume(), *file.inode, first, end);
  } else {
    zero_range(session.volume(), *file.inode, first, first_block);
    zero_range(session.volume(), *file.inode, end_block, end);
    free_range(session, *file.inode, first_block, end_block);
  }
}

Status isolate_both(Session& session, const Handle& file, uint64_t first, uint64_t end) {
  const Status error = isolate(session, file, first);
  return error != 0 ? error : isolate(session, file, end);
}

// Before the size is raised.
Status prepare_growth(Session& session, const Handle& file, uint64_t size) {
  return size > file.inode->size.get() ? isolate_both(session, file, file.inode->size.get(), size) : 0;
}

void set_size(Session& session, const Handle& file, uint64_t size) {
  zero_range(session.volume(), *file.inode, file.inode->size.get(), size);
  Transaction transaction(session);
  transaction.set(file.inode->size, size);
  transaction.commit({.operation = Operation::kResize, .node = file.node, .length = size});
}

// Gives up counting once it passes `limit`.
uint64_t hole_bytes(const Volume& volume, Inode& inode, uint64_t first, uint64_t end, uint64_t limit) {
  uint64_t total = 0;
  while (first < end && total <= limit) {
    const Span span = find_span(volume, inode, first);
    if (span.extent.is_zero()) total += std::min(end, span.end) - first;
    first = span.end;
  }
  return total;
}

// Moves `first` on, so that an attempt after room has been made starts where this one ended.
Status fill_holes(Session& session, const Handle& file, uint64_t& first, uint64_t end) {
  const Volume& volume = session.volume();
  uint64_t free_bytes = volume.size_bytes() - volume.used_bytes();
  if (can_spill(volume))
    free_bytes += cooling_of(volume).room_bytes.get() + cooling_of(volume).dropped_bytes.get();
  // A request that cannot be met must not use up the pool on its way to failing.
  if (hole_bytes(volume, *file.inode, first, end, free_bytes) > free_bytes) return ENOSPC;
  if (const Status error = leave_inline(session, file)) return error;
  while (first < end) {
    const Span span = find_span(volume, *file.inode, first);
    if (!span.extent.is_zero()) {
      first = span.end;
    } else if (const Status error = fill_hole(session, *file.inode, first, end - first)) {
      return error;
    } else if (can_spill(volume)) {  // It costs nothing to spill, so it goes first.
      warmth_of(volume, find_span(volume, *file.inode, first).extent.offset())
          .set((Warmth::now() - Warmth::kOldest / 2) & Warmth::kTimeMask);
    }
  }
  return 0;
}

constexpr uint64_t kPastAnyFile = kMaxFileBytes + 1;

// Requires nothing.
Status may_resize(const Credentials& who, const Handle& file) {
  const UnlockedRead unlocked;  // Until alive() is asked.
  const mode_t mode = file.inode->mode.get();
  const bool permitted = permits(who, *file.inode, W_OK);
  return !file.alive() ? ENOENT : S_ISDIR(mode) ? EISDIR : !S_ISREG(mode) ? EINVAL : permitted ? 0 : EACCES;
}

}  // namespace

// The size changes in one store. What lies past it is undefined, and is freed afterwards.
Status resize_own_copy(Session& session, const Handle& file, uint64_t size) {
  const bool grows = size > file.inode->size.get();
  if (const Status error = prepare_growth(session, file, size)) return error;
  begin_change(file.shadow->lock);
  set_size(session, file, size);
  if (grows) return 0;
  if (file.shadow->pins.get() != 0) file.shadow->flags.set(file.shadow->flags.get() | Shadow::kOverhang);
  clear(session, file, size, kPastAnyFile);
  return 0;
}

Status clear_own_copy(Session& session, const Handle& file, uint64_t first, uint64_t end) {
  if (const Status error = isolate_both(session, file, first, end)) return error;
  begin_change(file.shadow->lock);
  clear(session, file, first, end);
  return 0;
}

Status resize(Session& session, const Handle& file, uint64_t size, bool privileged) {
  if (session.volume().read_only()) return EROFS;
  const Status status = with_drained(session, file, [&] {
    if (involves_others(session, file)) return kForTheHome;
    note_modified(session, file, privileged);
    return resize_own_copy(session, file, size);
  });
  return status == kForTheHome ? change_at_home(session, file, ContentsVerb::kResize, size, 0, privileged)
                               : status;
}

void trim_overhang(Session& session, const Handle& file) {
  const auto due = [&] {
    return (file.shadow->flags.get() & Shadow::kOverhang) != 0 && file.shadow->pins.get() == 0;
  };
  if (!due()) return;
  with_drained(session, file, [&] {
    if (!due()) return 0;
    begin_change(file.shadow->lock);
    free_range(session, *file.inode, round_up(file.inode->size.get(), kBlockBytes), kPastAnyFile);
    file.shadow->flags.set(file.shadow->flags.get() & ~Shadow::kOverhang);
    return 0;
  });
}

Status truncate(Session& session, Description description, int64_t size) {
  const Opened opened(session.volume(), description);
  if (size < 0) return EINVAL;
  if (opened.path_only()) return EBADF;
  if (!opened.writable()) return EINVAL;
  return resize(session, opened.file, size, opened.record.privileged.get() != 0);
}

Status truncate(Session& session, const Credentials& who, Node node, int64_t size) {
  if (size < 0) return EINVAL;
  const Handle file(session.volume(), node);
  if (involves_others(session, file)) {
    const Status error =
        with_inode(session, node, [&](const Handle&) { return need_attributes(session, file); });
    if (error != 0) return error;
  }
  const Status refusal = may_resize(who, file);
  return refusal != 0 ? refusal : resize(session, file, size, who.privileged);
}

Status allocate(Session& session, Description description, int mode, int64_t offset, int64_t length) {
  constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  const Opened opened(session.volume(), description);
  if (opened.path_only()) return EBADF;
  if (offset < 0 || length <= 0) return EINVAL;
  if ((mode & kPunch) == FALLOC_FL_PUNCH_HOLE) return EOPNOTSUPP;
  if (!opened.writable()) return EBADF;
  const uint64_t end = static_cast<uint64_t>(offset) + length;
  if (end > kMaxFileBytes) return EFBIG;
  if ((mode & ~kPunch) != 0) return EOPNOTSUPP;

  const Handle& file = opened.file;
  const bool privileged = opened.record.privileged.get() != 0;
  uint64_t filled = round_down(offset, kBlockBytes);
  const Status status = with_drained(session, file, [&] {
    if (involves_others(session, file)) return kForTheHome;
    Status error = mode == kPunch ? clear_own_copy(session, file, offset, end)
                                  : fill_holes(session, file, filled, round_up(end, kBlockBytes));
    if (error == 0 && mode == 0) error = prepare_growth(session, file, end);
    if (error != 0) return error;
    note_modified(session, file, privileged);
    if (mode == 0 && end > file.inode->size.get()) set_size(session, file, end);
    Transaction(session).commit({.operation = Operation::kAllocate,
                                 .node = file.node,
                                 .offset = end - length,
                                 .length = end - offset});
    return 0;
  });
  if (status != kForTheHome) return status;
  // Nothing is set aside, since any node may write the range, and to a pool of its own.
  if (mode == kPunch) return change_at_home(session, file, ContentsVerb::kPunch, offset, end, privileged);
  return mode == 0 ? change_at_home(session, file, ContentsVerb::kExtend, end, 0, privileged) : 0;
}

// A file's metadata is spread over the pool, and the kernel writes only pages that are dirty.
Status sync(Session& session, Description description) {
  const Opened opened(session.volume(), description);
  if (opened.path_only()) return EBADF;
  if (opened.file.shadow->pins.get() != 0 && !session.volume().read_only()) {
    with_inode(session, opened.file.node, [&](const Handle& file) {
      flush_mapped(session, file, 0, file.inode->size.get());
      return 0;
    });
  }
  if (const Status error = publish_writes(session, opened.file)) return error;
  return session.volume().sync();
}

}  // namespace headpond::fs
