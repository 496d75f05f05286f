// Writing: under the inode's lock, get storage for the range; copy, as a rule without the lock; then under
// the lock again make the new extents and the new size visible. A writer that dies leaves unwritten extents.
#include <utility>

#include "fs/buffers.h"
#include "fs/cooling.h"
#include "fs/delegation.h"
#include "fs/extents.h"
#include "fs/file.h"
#include "fs/open_file.h"
#include "fs/os.h"
#include "fs/range_lock.h"
#include "fs/shared_contents.h"

namespace headpond::fs {
namespace {

// Up to these lengths a copy is cheaper than handing the lock over. Appends would wait for each other anyway.
constexpr uint64_t kMaxLockedBytes = kMaxInlineBytes;
constexpr uint64_t kMaxLockedAppendBytes = 16384;
constexpr unsigned kMaxSetbacks = 8, kMaxSetbacksOfAnAppend = 128;

class Write {
 public:
  // `caches`: these are another node's bytes, so the file itself does not change.
  Write(Session& session, OpenFile& record, const Handle& file, BufferCursor buffers, int64_t offset,
        bool append, bool caches = false)
      : session_(session),
        volume_(session.volume()),
        record_(record),
        file_(file),
        inode_(*file.inode),
        buffers_(buffers),
        requested_(offset),
        left_(buffers.total()),
        append_(append),
        caches_(caches) {}

  uint64_t end() const { return end_; }
  Status unrecorded() const { return unrecorded_; }  // Why other nodes will not hear of it, or 0.

  // Returns how much was written.
  Result<uint64_t> run() {
    if (can_spill(volume_)) [[unlikely]] {
      return run_in_pieces();
    }
    if (const Status error = until_done(session_, [this] { return attempt(); })) return Error{error};
    return end_ - offset_;
  }

 private:
  // All of a piece has to be in the pool at once. Other writes may come between two pieces.
  [[gnu::noinline]] Result<uint64_t> run_in_pieces() {
    max_piece_bytes_ = std::max(2 * kChunkBytes, volume_.size_bytes() / 16);
    Status error = 0;
    for (bool full = false; left_ != 0 && !full && unrecorded_ == 0;) {
      patience_ = append_ ? kMaxSetbacksOfAnAppend : kMaxSetbacks;
      most_reserved_ = 0;
      error = until_done(session_, [this] { return attempt(); });
      full = error == ENOSPC;
      patience_ = 0;
      if (full) error = until_done(session_, [this] { return attempt(); });
      if (error != 0) break;
      left_ -= end_ - offset_;
      if (requested_ != kSharedOffset) requested_ = static_cast<int64_t>(end_);
    }
    if (left_ == buffers_.total()) return Error{error};
    if (error != 0) end_ = append_ || requested_ == kSharedOffset ? place() : requested_;
    return buffers_.total() - left_;
  }

  // Whether to wait for the rest of a piece. One that keeps losing what it had in the pool settles for less.
  bool waits_for_all() {
    if (patience_ == 0) return false;
    if (end_ - offset_ <= most_reserved_) --patience_;
    most_reserved_ = std::max(most_reserved_, end_ - offset_);
    return true;
  }

  Status attempt() {
    LockScope locks(session_, file_.shadow->lock);
    if (writer_in_the_way() != kNoIndex || file_.shadow->drain.held()) [[unlikely]] {
      locks.release();
      drain_writers(session_, file_, [this] { return writer_in_the_way(); });
    }
    if (offset_ == end_) return EFBIG;
    if (is_known(file_)) [[unlikely]] {
      if (const Status refusal = admit()) return refusal;
    }
    if (const Status error = reserve()) [[unlikely]] {
      if (error == ENOSPC && !std::exchange(sought_room_, true) && want_cache_dropped(session_, left_) != 0)
        return kWanted;
      if (offset_ == end_ || waits_for_all()) return error;
    }
    if (offset_ > inode_.size.get()) [[unlikely]] {
      if (const Status error = isolate(session_, file_, inode_.size.get())) return error;
    }
    if (!caches_) touch_modified(volume_, inode_, os::now());
    if ((inode_.mode.get() & (S_ISUID | S_ISGID)) != 0 && record_.privileged.get() == 0) [[unlikely]] {
      drop_set_id(volume_, inode_);
    }

    const uint64_t size = inode_.size.get();
    if (end_ - offset_ <= (offset_ == size ? kMaxLockedAppendBytes : kMaxLockedBytes)) {
      copy();
      publish(locks);
    } else {
      let_go(locks);
      copy();
      if (unwritten_ || end_ > size || is_known(file_)) {
        lock(session_, file_.shadow->lock);
        publish(locks);
      } else {
        commit_unlocked();
      }
    }
    withdraw_range(session_);
    return 0;
  }

  Status admit() {
    if (caches_) return admit_cached(session_, file_, offset_, end_);
    return session_.sees_own_copy() ? 0 : admit_write(session_, file_, append_);
  }

  // Also settles where the write goes, which may depend on what others wrote meanwhile.
  uint32_t writer_in_the_way() {
    for (offset_ = place();;) {
      end_ = offset_ + std::min(left_, kMaxFileBytes - offset_);
      if (end_ - offset_ > max_piece_bytes_) end_ = round_down(offset_ + max_piece_bytes_, kChunkBytes);
      if (file_.shadow->writers.get() == 0) return kNoIndex;
      const uint32_t writer = find_writer(session_, file_, offset_, end_);
      // One that only overwrites moves the shared offset, and then withdraws, without the lock.
      if (const uint64_t looked_at = std::exchange(offset_, place()); looked_at == offset_) return writer;
    }
  }

  uint64_t place() const {
    if (append_) return inode_.size.get();
    return requested_ == kSharedOffset ? record_.offset.get() : requested_;
  }

  void let_go(LockScope& locks) {
    announce_range(session_, file_, claimed_first_, claimed_end_);
    locks.release();
  }

  // If the pool fills, the write is cut short.
  Status reserve() {
    claimed_first_ = offset_;
    claimed_end_ = end_;
    unwritten_ = false;
    first_span_ = find_span(volume_, inode_, offset_);
    if (first_span_.extent.has_bytes() && end_ <= first_span_.end) [[likely]] {
      return 0;
    }
    uint64_t reached = offset_;
    const Status error = reserve_slowly(reached);
    end_ = std::min(end_, reached);
    first_span_ = find_span(volume_, inode_, offset_);
    return error;
  }

  Status reserve_slowly(uint64_t& at) {
    const Extent root = inode_.data.get();
    if (end_ <= kMaxInlineBytes && (root.is_zero() || root.kind() == Extent::kInline)) {
      if (const Status error = regrow(session_, file_, end_)) return error;
    } else if (const Status error = leave_inline(session_, file_)) {
      return error;
    }
    while (at < end_) {
      const Span span = find_span(volume_, inode_, at);
      if (span.extent.kind() == Extent::kSpilled) {
        if (const Status error = replace_spilled(span, at)) return error;
        continue;
      }
      if (span.extent.is_vacant()) {
        if (const Status error = fill_hole(session_, inode_, at, worth_taking(at))) return error;
        continue;
      }
      if (span.extent.kind() == Extent::kUnwritten) {
        // It becomes ours as a whole, since we must zero the parts that we do not write.
        unwritten_ = true;
        claimed_first_ = std::min(claimed_first_, span.start);
        claimed_end_ = std::max(claimed_end_, span.end);
      }
      at = span.end;
    }
    return 0;
  }

  // Spares reading what is overwritten as a whole. The new bytes take the place of the old in one step, so
  // they are copied now, and again with the rest. Those of a file that other nodes know must be recorded
  // first.
  [[gnu::cold]] Status replace_spilled(const Span& span, uint64_t at) {
    constexpr uint64_t kPartBytes = level_bytes(kMaxRunLevel - 1);
    const uint64_t bytes = span.end - span.start;
    const bool is_covered = at == span.start && span.end <= end_;
    const bool covers_parts = bytes > kPartBytes && at % kPartBytes == 0 && end_ % kPartBytes == 0;
    if (is_known(file_) || !(is_covered || covers_parts))
      return want_spilled(session_, SpillVerb::kBringBack, file_, at, end_);
    if (!is_covered) return split_leaf(session_, *span.link);

    Transaction transaction(session_);
    const Offset run = transaction.allocate(span.extent.storage());
    if (run == Offset::kNone) {
      const bool has_shorter_runs = volume_.size_bytes() - volume_.used_bytes() >= bytes + kChunkBytes;
      return has_shorter_runs && bytes > kBlockBytes ? split_leaf(session_, *span.link) : ENOSPC;
    }
    BufferCursor source = buffers_;
    source.advance(at - offset_, [](const char*, uint64_t, uint64_t) {});
    source.advance(bytes, [&](const char* from, uint64_t done, uint64_t length) {
      volume_.media().copy(volume_.data(run) + done, from, length);
    });
    touch_modified(volume_, inode_, os::now());
    begin_change(file_.shadow->lock);
    transaction.set(*span.link, Extent(Extent::kLocal, span.extent.level(), run));
    transaction.retire(span.extent);
    transaction.commit();
    return 0;
  }

  // A file that grows at its end gets up to an eighth more than it has, so that its extents grow with it.
  uint64_t worth_taking(uint64_t at) const {
    const uint64_t needed = round_up(end_, kBlockBytes) - round_down(at, kBlockBytes);
    const uint64_t size = inode_.size.get();
    if (offset_ > size || at < size) return needed;
    // What follows may be another node's part.
    if (is_known(file_) && !append_)
      return std::max(needed, written_run_before(session_, file_, offset_) / 8);
    return std::max(needed, inode_.allocated.get() / 8);
  }

  template <typename Visit>
  void for_each_span(Visit visit) {
    for (Span span = first_span_;; span = find_span(volume_, inode_, span.end)) {
      visit(span);
      if (span.end >= end_) return;
    }
  }

  bool is_delegated(char* to, const char* from, uint64_t bytes) {
    if (bytes <= kMaxLockedAppendBytes) return false;
    const uint64_t least = volume_.min_delegated_bytes().get();
    return least != 0 && end_ - offset_ >= least && copy_by_delegate(session_, to, from, bytes);
  }

  // Extents that lie side by side take one copy, since each copy ends by waiting for its stores.
  void copy() {
    const Media& media = volume_.media();
    std::span<char> run;
    const auto fill_run = [&] {
      buffers_.advance(run.size(), [&](const char* from, uint64_t done, uint64_t bytes) {
        if (!is_delegated(&run[done], from, bytes)) media.copy(&run[done], from, bytes);
      });
    };
    for_each_span([&](const Span& span) {
      const uint64_t first = std::max(span.start, offset_);
      char* to = volume_.data(span.storage_at(first));
      if (can_spill(volume_)) [[unlikely]] {
        note_change(volume_, span.extent);
      }
      if (span.extent.kind() == Extent::kUnwritten && first > span.start) {
        media.zero(to - (first - span.start), first - span.start);
      }
      // A delegate's errand stays within a chunk, and so on one NUMA node.
      if (to != run.data() + run.size() || raw(span.extent.offset()) % kChunkBytes == 0) {
        fill_run();
        run = {to, 0};
      }
      run = {run.data(), run.size() + (std::min(span.end, end_) - first)};
    });
    fill_run();
  }

  // Bytes past the size are undefined, so those that we pass over must be zeroed, once no writer is in them.
  // Such a writer starts lower in the file than we do, so these waits form no cycle.
  void zero_gap(LockScope& locks) {
    for (uint64_t at = inode_.size.get(); at < offset_;) {
      const Span span = find_span(volume_, inode_, at);
      const uint64_t end = std::min(span.end, offset_);
      const uint32_t writer = span.extent.has_bytes() ? find_writer(session_, file_, at, end) : kNoIndex;
      if (writer == kNoIndex) {
        zero_range(volume_, inode_, at, end);
        at = end;
      } else {
        let_go(locks);
        wait_for_writer(session_, file_, writer);
        lock(session_, file_.shadow->lock);
        at = inode_.size.get();
      }
    }
  }

  void mark_written() {
    const Media& media = volume_.media();
    const Span last = find_span(volume_, inode_, end_ - 1);
    const uint64_t visible_end = std::min(last.end, inode_.size.get());
    if (last.extent.kind() == Extent::kUnwritten && end_ < visible_end) {
      media.zero(volume_.data(last.storage_at(end_)), visible_end - end_);
    }
    first_span_ = find_span(volume_, inode_, offset_);  // The root may have moved down.
    for_each_span([&](const Span& span) {
      if (span.extent.kind() != Extent::kUnwritten) return;
      Transaction transaction(session_);  // Its first fence makes the bytes durable before they can be read.
      transaction.set(*span.link, span.extent.as(Extent::kLocal));
      transaction.commit();
    });
  }

  // Requires the inode's lock.
  void publish(LockScope& locks) {
    if (inode_.size.get() < offset_) [[unlikely]] {
      zero_gap(locks);
    }
    if (unwritten_) mark_written();
    Transaction transaction(session_);
    if (end_ > inode_.size.get()) transaction.set(inode_.size, end_);
    if (requested_ == kSharedOffset) transaction.set(record_.offset, end_);
    transaction.commit(change());
    if (involves_others(session_, file_) && !caches_) [[unlikely]] {
      unrecorded_ = record_write(session_, file_, offset_, end_, record_.privileged.get() != 0);
    }
  }

  // The offset is not staged: with no lock to keep them out, others may have moved it on by the time that a
  // repairer would store it again.
  void commit_unlocked() {
    Transaction(session_).commit(change());
    if (requested_ == kSharedOffset) record_.offset.set(end_);
  }

  Change change() const {
    return {.operation = Operation::kWrite, .node = file_.node, .offset = offset_, .length = end_ - offset_};
  }

  Session& session_;
  Volume& volume_;
  OpenFile& record_;
  const Handle& file_;
  Inode& inode_;
  BufferCursor buffers_;
  int64_t requested_;
  uint64_t left_;
  uint64_t max_piece_bytes_ = UINT64_MAX;
  uint64_t most_reserved_ = 0;
  unsigned patience_ = 0;
  const bool append_, caches_;

  uint64_t offset_ = 0, end_ = 0;
  uint64_t claimed_first_ = 0, claimed_end_ = 0;
  bool unwritten_ = false, sought_room_ = false;
  Status unrecorded_ = 0;
  Span first_span_{};
};

}  // namespace

Result<size_t> write(Session& session, Description description, std::span<const iovec> buffers,
                     int64_t offset, bool append, uint64_t* end) {
  const Opened opened(session.volume(), description);
  if (!opened.writable()) return Error{EBADF};
  const BufferCursor cursor(buffers);
  const uint64_t start = offset == kSharedOffset ? opened.record.offset.get() : offset;
  if (start > kMaxFileBytes - cursor.total()) return Error{EINVAL};
  if (end != nullptr) *end = start;
  if (cursor.total() == 0) return 0;

  Write write(session, opened.record, opened.file, cursor, offset, append || (opened.flags & O_APPEND) != 0);
  const Result<uint64_t> written = write.run();
  if (!written) return written;
  if (write.unrecorded() != 0) return Error{write.unrecorded()};
  const uint64_t done = *written;
  if (end != nullptr) *end = write.end();
  count(session.slot().bytes_written, done);
  if ((opened.flags & O_DSYNC) != 0) [[unlikely]] {
    // After EINTR the bytes would be written again.
    if (const Status error = publish_writes(session, opened.file, 0, 0))
      return Error{error == EINTR ? EIO : error};
    if (const Status error = session.volume().sync()) return Error{error};
  }
  return done;
}

Result<uint64_t> cache_in_own_copy(Session& session, const Handle& file, std::string_view bytes,
                                   uint64_t offset) {
  OpenFile record{};
  record.privileged.set(1);
  const iovec buffer{const_cast<char*>(bytes.data()), bytes.size()};
  Write write(session, record, file, BufferCursor({&buffer, 1}), static_cast<int64_t>(offset), false, true);
  return write.run();
}

}  // namespace headpond::fs
