#include "fs/shared_contents.h"

#include "fs/cooling.h"
#include "fs/open_file.h"
#include "fs/shared_contents_ranges.h"

namespace headpond::fs {
namespace {

// Each takes a line of auxiliary state. With more, a write publishes first.
constexpr uint64_t kMaxDirtyRanges = 16384;
// So much of a read is made again if cached bytes are dropped meanwhile.
constexpr uint64_t kMaxPieceBytes = 4 << 20;

Ask ask_for(ContentsVerb verb, Node node, uint64_t first = 0, uint64_t second = 0, uint64_t third = 0) {
  return {Topic::kContents, raw(verb), node, {first, second, third}};
}

// Every change of the size or of the map passes through the home, which therefore needs no lease for them.
bool lacks_size(const Handle& file) {
  return has_any(file, Shadow::kLacksAttributes) && file.inode->global_number.get() != Inode::kMadeHere;
}

// A lease that has come since the call began serves it, even if it is gone again. So it cannot starve.
Status learn_size(Session& session, const Handle& file, Asker& asker) {
  const Shared<uint32_t>& marks = copy_state(session.volume(), file).marks;
  const uint32_t installs = marks.get() / CopyState::kOneInstall;
  while (lacks_size(file) && marks.get() / CopyState::kOneInstall == installs) {
    want_lease(session, Lease::kAttributes, file.node, Need::kRead);
    if (const Status error = asker.ask_wanted()) return error;
  }
  return 0;
}

// Requires the inode's lock. How far the copy can be read from `at`, looking no further than `end`.
uint64_t reach_locked(Session& session, CopyState& state, uint64_t at, uint64_t end) {
  if (state.has(CopyState::kAllValid)) return end;
  for (uint64_t before = ByteRange::kNever; at != before && at < end;) {
    before = at;
    for (Shared<Line>* list : {&state.valid, &state.dirty, &state.sending})
      at = RangeList(session, *list).reach(at);
  }
  return std::min(at, end);
}

uint64_t reach(Session& session, const Handle& file, uint64_t at, uint64_t end) {
  CopyState& state = copy_state(session.volume(), file);
  if (state.has(CopyState::kAllValid)) return end;
  const uint64_t valid = RangeList(session, state.valid, &state.unlinks).reach_unlocked(at);
  if (valid > at) return std::min(valid, end);
  const LockScope locked(session, file.shadow->lock);
  return reach_locked(session, state, at, end);
}

// Gives `take` each piece of the range, up to the size, when the copy has it. It returns how much it took,
// and may be given a piece again. `at` follows what has been taken for good.
template <typename Take>
Status for_each_piece(Session& session, const Handle& file, uint64_t& at, uint64_t end, Take take) {
  const CopyState& state = copy_state(session.volume(), file);
  Asker asker(session);
  if (const Status error = learn_size(session, file, asker)) return error;
  for (;;) {
    uint32_t drops = state.drops.get();
    // A new version's size is stored after the old one's ranges have gone.
    const uint64_t stop = std::min(end, file.inode->size.get());
    if (at >= stop) return 0;
    uint64_t ready = reach(session, file, at, std::min(stop, at + kMaxPieceBytes));
    if (ready == at) {
      if (const Status error = asker.ask(ask_for(ContentsVerb::kFetch, file.node, at, stop))) return error;
      ready = std::clamp(asker.number(0), at, stop);
      drops = asker.number(1);
    }
    const Result<uint64_t> taken = take(ready);
    if (!taken) return taken.error();
    std::atomic_thread_fence(std::memory_order_acquire);
    if (state.drops.get() == drops) at += *taken;
  }
}

}  // namespace

Status learn_size(Session& session, const Handle& file) {
  Asker asker(session);
  return learn_size(session, file, asker);
}

Result<uint64_t> read_shared(Session& session, const Handle& file, BufferCursor buffers, uint64_t offset) {
  uint64_t at = offset, passed = offset;
  const Status error = for_each_piece(session, file, at, offset + buffers.total(), [&](uint64_t ready) {
    buffers.advance(at - passed, [](char* /*to*/, uint64_t /*done*/, uint64_t /*bytes*/) {});
    passed = at;
    return read_own_copy(session, file, buffers, at, ready);
  });
  if (error != 0 && at == offset) return Error{error};
  return at - offset;
}

Result<uint64_t> seek_shared(Session& session, const Handle& file, uint64_t offset, bool data) {
  Asker asker(session);
  if (const Status error = learn_size(session, file, asker)) return Error{error};
  if (const Status error = asker.ask(ask_for(ContentsVerb::kSeek, file.node, offset, data ? 1 : 0)))
    return Error{error};
  return asker.number(0);
}

Status prepare_shared_mapping(Session& session, const Handle& file, uint64_t first, uint64_t end,
                              bool writable) {
  uint64_t at = first;
  const auto pass = [&](uint64_t ready) { return Result<uint64_t>(ready - at); };
  if (const Status error = for_each_piece(session, file, at, end, pass)) return error;
  return writable ? Asker(session).ask(ask_for(ContentsVerb::kMap, file.node, first, end)) : 0;
}

Status change_at_home(Session& session, const Handle& file, ContentsVerb verb, uint64_t first, uint64_t end,
                      bool privileged) {
  return Asker(session).ask(ask_for(verb, file.node, first, end, privileged ? 1 : 0));
}

Status publish_writes(Session& session, const Handle& file, uint64_t first, uint64_t end) {
  if (!involves_others(session, file) || !copy_state(session.volume(), file).may_have_changes()) return 0;
  return Asker(session).ask(ask_for(ContentsVerb::kPublish, file.node, first, end));
}

Status publish(Session& session, Description description) {
  const Opened opened(session.volume(), description);
  return opened.writable() ? publish_writes(session, opened.file) : 0;
}

Status fetch(Session& session, Description description, uint64_t offset, uint64_t length) {
  const Opened opened(session.volume(), description);
  if (!involves_others(session, opened.file) || opened.record.type.get() != S_IFREG) return 0;
  // What map_range would refuse is left to it.
  if (length > session.volume().size_bytes() || offset > kMaxFileBytes - length) return 0;
  return prepare_shared_mapping(session, opened.file, offset, offset + length, false);
}

Status want_cache_dropped(Session& session, uint64_t bytes) {
  if (!has_shared_tree(session.volume()) || session.sees_own_copy()) return 0;
  // With no daemon, a full pool is reported at once.
  const Desk& desk = session.volume().at<Desk>(session.volume().layout().desk);
  if (!desk.lock.held()) return 0;
  return want(session, ask_for(ContentsVerb::kMakeRoom, Node::kNone, bytes));
}

void drop_cached_bytes(Session& session) {
  // With no cold tier, this is the call's last chance, and how much it needs is not known here.
  const uint64_t bytes = can_spill(session.volume()) ? kChunkBytes : session.volume().size_bytes();
  if (want_cache_dropped(session, bytes) == kWanted) Asker(session).ask_wanted();
}

Status need_bytes(Session& session, const Handle& file, uint64_t first, uint64_t end) {
  if (lacks_size(file)) return need_attributes(session, file);
  end = std::min(end, file.inode->size.get());
  const uint64_t ready = reach_locked(session, copy_state(session.volume(), file), first, end);
  return ready < end ? want(session, ask_for(ContentsVerb::kFetch, file.node, ready, end)) : 0;
}

Status admit_write(Session& session, const Handle& file, bool append) {
  CopyState& state = copy_state(session.volume(), file);
  // A write to a page that counts as mapped would publish all of the page.
  const bool was_unmapped = state.has(CopyState::kWatchesPages) && file.shadow->pins.get() == 0;
  if (was_unmapped || RangeList(session, state.dirty).count() >= kMaxDirtyRanges)
    return want(session, ask_for(ContentsVerb::kPublish, file.node, 0, kMaxFileBytes));
  if (!append) return 0;
  if (!state.has(CopyState::kMayAppend)) return want(session, ask_for(ContentsVerb::kAppend, file.node));
  return lacks_size(file) ? need_attributes(session, file) : 0;
}

Status record_write(Session& session, const Handle& file, uint64_t first, uint64_t end, bool privileged) {
  CopyState& state = copy_state(session.volume(), file);
  state.written.set(file.inode->modified.get());
  state.stored_bytes.set(state.stored_bytes.get() + (end - first));
  if (!privileged) state.mark(CopyState::kDropsSetId);
  return RangeList(session, state.dirty).add({first, end});
}

uint64_t written_run_before(Session& session, const Handle& file, uint64_t offset) {
  if (offset == 0) return 0;
  const ByteRange run = RangeList(session, copy_state(session.volume(), file).dirty).next(offset - 1);
  return run.first < offset ? offset - run.first : 0;
}

Status admit_cached(Session& session, const Handle& file, uint64_t first, uint64_t end) {
  CopyState& state = copy_state(session.volume(), file);
  const auto meets = [&](Shared<Line>& list) { return RangeList(session, list).next(first).first < end; };
  return end > file.inode->size.get() || meets(state.dirty) || meets(state.sending) ? EAGAIN : 0;
}

}  // namespace headpond::fs
