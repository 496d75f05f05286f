// The bytes of files that several nodes know, as calls see them. A node's copy of such a file holds what the
// node has written and what it has cached. The daemon's side is services/sharing/contents/.
#pragma once

#include "fs/buffers.h"
#include "fs/sharing.h"

namespace headpond::fs {

// The verbs of Topic::kContents, with their numbers.
enum class ContentsVerb : uint8_t {
  kFetch,     // First, end. Gives how far the copy may now be read, and for which count of `drops`.
  kPublish,   // First and end of what mappings may have changed.
  kAppend,    // For the right to.
  kResize,    // Size, unused, privileged.
  kExtend,    // The same, but it never shrinks.
  kPunch,     // First, end, privileged.
  kSeek,      // Offset, whether for data. Gives the offset.
  kMap,       // First, end: it may be stored to from now on.
  kMakeRoom,  // Bytes. Of no file.
};

// Annex::contents. The inode's lock guards it, and the Lines are RangeLists.
struct CopyState {
  static constexpr uint32_t kAllValid = 1, kMayAppend = 2, kDropsSetId = 4, kEnded = 8;
  static constexpr uint32_t kWatchesPages = 16;  // Which mappings may store to.
  static constexpr uint32_t kOneInstall = 32;    // Above the marks, a count of the leases that have come.

  Shared<uint64_t> version;  // The latest of the home's that this node has heard of.
  Shared<uint64_t> published_size;
  Shared<uint64_t> stored_bytes;  // On all nodes. What is unpublished may count twice.
  Shared<uint64_t> dropped_at;    // What an older version's map gives to this node may be gone.
  Shared<Time> written;           // The time that the next publication brings, or 0.

  Shared<Line> valid;    // Where the copy reads as that version does, with this node's writes over it.
  Shared<Line> dirty;    // Written here, and not published.
  Shared<Line> sending;  // The same, but the home may have heard of it.

  Shared<uint32_t> unlinks;  // From `valid`, for its readers that take no lock.
  Shared<uint32_t> drops;    // Rises before bytes that were valid are freed.
  Shared<uint32_t> marks;

  bool has(uint32_t mark) const { return (marks.get() & mark) != 0; }
  void mark(uint32_t set, uint32_t clear = 0) { marks.set((marks.get() | set) & ~clear); }
  bool may_have_changes() const {
    return dirty.get() != Line::kNone || sending.get() != Line::kNone || has(kWatchesPages);
  }
};
static_assert(sizeof(CopyState) <= sizeof(Annex::contents));

inline CopyState& copy_state(const Volume& volume, const Handle& file) {
  return *reinterpret_cast<CopyState*>(annex_of(volume, file).contents);
}

// Whether other nodes have a say in this call. What follows requires it, unless it says otherwise.
inline bool involves_others(Session& session, const Handle& file) {
  return is_known(file) && !session.sees_own_copy();
}

// These require that no lock is held.

// Returns once the size is one that the file has had since the call began.
Status learn_size(Session& session, const Handle& file);
Result<uint64_t> read_shared(Session& session, const Handle& file, BufferCursor buffers, uint64_t offset);
Result<uint64_t> seek_shared(Session& session, const Handle& file, uint64_t offset, bool data);
Status prepare_shared_mapping(Session& session, const Handle& file, uint64_t first, uint64_t end,
                              bool writable);

// Never leaves fs/. The change has to go through change_at_home.
inline constexpr Status kForTheHome = 1010;
Status change_at_home(Session& session, const Handle& file, ContentsVerb verb, uint64_t first, uint64_t end,
                      bool privileged);

// For any inode. Makes this node's writes visible to all, with its stores to mappings of the range.
// sync() does so too, and sync_mapped() does not.
Status publish_writes(Session& session, const Handle& file, uint64_t first = 0, uint64_t end = kMaxFileBytes);

// For any description, before it is closed. Nothing happens unless it is writable.
Status publish(Session& session, Description description);

// For any description, ahead of map_range, which then seldom has to wait.
Status fetch(Session& session, Description description, uint64_t offset, uint64_t length);

// For any inode, when a writable description of it goes. It never waits: the daemon publishes what is left.
inline void publish_on_close(Session& session, const Handle& file) {
  if (is_known(file) && copy_state(session.volume(), file).may_have_changes())
    notify(session.volume(), file.node);
}

// For any volume. Has the daemon drop cached bytes.
void drop_cached_bytes(Session& session);

// These require the inode's lock. The first three give 0, or kWanted.

Status need_bytes(Session& session, const Handle& file, uint64_t first, uint64_t end);
Status admit_write(Session& session, const Handle& file, bool append);
Status want_cache_dropped(Session& session, uint64_t bytes);  // For any file. 0 with no shared tree.
// Once the bytes and the size are in place. ENOSPC if auxiliary state is full.
Status record_write(Session& session, const Handle& file, uint64_t first, uint64_t end, bool privileged);
// How much this node has written, and not published, with no gap up to `offset`.
uint64_t written_run_before(Session& session, const Handle& file, uint64_t offset);

// For any inode whose modification time a program sets: earlier writes must not move it again.
inline void forget_write_time(const Volume& volume, const Handle& file) {
  if (is_known(file)) copy_state(volume, file).written.set(0);
}

// For any inode, with or without its lock: what st_blocks stands for.
inline uint64_t shared_allocated_bytes(const Volume& volume, const Handle& file) {
  const uint64_t here = file.inode->allocated.get();
  if (!is_known(file)) return here;
  return std::max(here, std::min(copy_state(volume, file).stored_bytes.get(), file.inode->size.get()));
}

// The copy itself, with no regard to other nodes or to times. Each is beside the call that it is part of.

// Both require that no lock is held, and may fall short. EAGAIN for a range that is past the size, or that
// meets unpublished writes.
Result<uint64_t> read_own_copy(Session& session, const Handle& file, BufferCursor buffers, uint64_t offset,
                               uint64_t end);
Result<uint64_t> cache_in_own_copy(Session& session, const Handle& file, std::string_view bytes,
                                   uint64_t offset);
Status admit_cached(Session& session, const Handle& file, uint64_t first, uint64_t end);  // Under the lock.

// Both require that the file is drained, inside until_done.
Status resize_own_copy(Session& session, const Handle& file, uint64_t size);
Status clear_own_copy(Session& session, const Handle& file, uint64_t first, uint64_t end);

}  // namespace headpond::fs
