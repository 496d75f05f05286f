// Moving runs out of the pool. No lock is held while they are copied. Each gets a ticket in place of its
// warmth first, and leaves only if it still has that afterwards.
#include <chrono>
#include <queue>
#include <thread>
#include <utility>

#include "fs/finally.h"
#include "fs/index.h"
#include "fs/range_lock.h"
#include "fs/sharing.h"
#include "fs/spill_tier.h"
#include "fs/spill_walk.h"

namespace headpond::fs {
namespace {

constexpr uint64_t kMaxBatchBytes = 16 << 20;
constexpr size_t kMaxBatchRuns = 1024;
constexpr size_t kMaxColdest = 1 << 20;
constexpr uint32_t kMinAgeAheadOfNeed =
    4;  // Some 15 ms, for a call to use what has been brought back for it.

uint64_t batch_bytes(const Volume& volume) {
  return std::clamp(volume.size_bytes() / 32, kChunkBytes, kMaxBatchBytes);
}

// One that a dead daemon left with a ticket counts as the oldest.
uint32_t age_of(uint32_t warmth, uint32_t now) {
  const uint32_t age = (now - warmth) & Warmth::kTimeMask;
  constexpr uint32_t kLaterThanNow = Warmth::kTimeMask - (1 << 20);
  return (warmth & Warmth::kLeaving) != 0 ? Warmth::kOldest : age > kLaterThanNow ? 0 : age;
}

bool is_held(const Handle& file, uint32_t warmth) {
  return (warmth & Warmth::kHandedOut) != 0 && file.shadow->pins.get() != 0;
}

// Requires the inode's lock. Null if the file no longer has that extent there, or a writer needs it. Any
// writer may have to zero what lies past the file's end.
Shared<Extent>* find_idle(Session& session, const Handle& file, uint64_t start, Extent extent) {
  if (!file.alive()) return nullptr;
  const Span span = find_span(session.volume(), *file.inode, start);
  if (std::bit_cast<uint64_t>(span.extent) != std::bit_cast<uint64_t>(extent) || span.start != start)
    return nullptr;
  const bool has_end = extent.has_bytes() && span.end > file.inode->size.get();
  return find_writer(session, file, start, has_end ? UINT64_MAX : span.end) == kNoIndex ? span.link : nullptr;
}

// Requires that the inode is locked, and marked as changing.
void replace_run(Session& session, Shared<Extent>& link, Place place) {
  const Extent run = link.get();
  Transaction transaction(session);
  transaction.set(
      link, Extent(run.has_bytes() ? Extent::kSpilled : Extent::kReserved, run.level(), Offset{place.first}));
  transaction.retire(run);
  transaction.commit_written_back();
}

// A full directory, a quota and a limit on the size of files are all want of room.
Status refusal_for(Status failed_move) {
  for (const Status full : {ENOENT, EAGAIN, ENOSPC, EDQUOT, EFBIG}) {
    if (failed_move == full) return ENOSPC;
  }
  return EIO;
}

}  // namespace

// Requires the mutex of the coldest. One walk finds an eighth of the pool, which pays for it.
void ColdTier::find_coldest(Session& session) {
  const auto colder = [](const Move& one, const Move& other) {
    return std::tie(other.age, one.node, one.start) < std::tie(one.age, other.node, other.start);
  };
  std::priority_queue<Move, std::vector<Move>, decltype(colder)> found(colder);
  const uint64_t wanted_bytes = std::max(volume_.size_bytes() / 8, batch_bytes(volume_));
  uint64_t bytes = 0;
  const Result<Found> leases = lookup(session, Handle(volume_, volume_.root()), kLeaseFileName);
  const uint32_t now = Warmth::now();
  for_each_leaf(session, [&](const Handle& file, const Span& span) {
    if (!span.extent.is_run() || (leases && leases->node == file.node)) return;
    const uint32_t warmth = warmth_of(volume_, span.extent.offset()).get();
    if (is_held(file, warmth) || is_under_way(warmth)) return;
    const Move move{file.node, span.start, span.extent, warmth, age_of(warmth, now)};
    if (bytes >= wanted_bytes && !colder(move, found.top())) return;
    found.push(move);
    bytes += span.end - span.start;
    while (found.size() > kMaxColdest || bytes - level_bytes(found.top().extent.level()) >= wanted_bytes) {
      bytes -= level_bytes(found.top().extent.level());
      found.pop();
    }
  });
  for (; !found.empty(); found.pop()) coldest_.push_front(found.top());
}

bool ColdTier::is_under_way(uint32_t warmth) {
  if ((warmth & Warmth::kLeaving) == 0) return false;
  const std::lock_guard lock(batches_mutex_);
  return tickets_.contains(warmth);
}

// A run that the spill file has a copy of leaves at once.
void ColdTier::begin_move(Session& session, const Move& move, bool if_used_since, Batch& batch) {
  const Handle file(volume_, move.node);
  const LockScope locks(session);
  if (!lock_soon(session, file.shadow->lock)) return;
  Shared<Extent>* link = find_idle(session, file, move.start, move.extent);
  Shared<uint32_t>& warmth = warmth_of(volume_, move.extent.offset());
  const uint32_t seen = warmth.get();
  if (link == nullptr || is_held(file, seen) || (seen != move.warmth && !if_used_since)) return;
  batch.bytes += level_bytes(move.extent.level());
  begin_change(file.shadow->lock);  // Now, so that a walk which starts after use_copy sees the new extent.
  const auto copy = (seen & Warmth::kCopied) != 0 ? places_.use_copy(move.extent.offset()) : std::nullopt;
  warmth.set(batch.ticket);
  if (!copy) return batch.moves.push_back(move);
  replace_run(session, *link, *copy);
  batch.any_left = true;
}

void ColdTier::begin_batch(Session& session, Urge urge, Batch& batch) {
  const std::lock_guard lock(coldest_mutex_);
  if (urge == Urge::kFirm) coldest_.clear();
  for (bool walked = false; batch.bytes < batch_bytes(volume_) && batch.moves.size() < kMaxBatchRuns;) {
    if (coldest_.empty() && (batch.bytes != 0 || walked)) break;
    if (coldest_.empty()) {
      find_coldest(session);
      walked = true;
      batch.found_none = coldest_.empty();
      if (!coldest_.empty() && urge == Urge::kFirm)
        lock_soon(session, Handle(volume_, coldest_.front().node).shadow->drain);
      continue;
    }
    if (urge == Urge::kAheadOfNeed && age_of(coldest_.front().warmth, Warmth::now()) < kMinAgeAheadOfNeed)
      break;
    begin_move(session, coldest_.front(), walked, batch);
    coldest_.pop_front();
  }
}

// `written` gets how many of the first moves have a whole copy.
Status ColdTier::write_out(std::span<const Move> moves, size_t& written) {
  Status error = 0;
  for (written = 0; written < moves.size() && error == 0;) {
    const Move& first = moves[written];
    if (!first.extent.has_bytes()) {
      error = file_->reserve(first.place);
      written += error == 0 ? 1 : 0;
      continue;
    }
    std::vector<iovec> pieces;
    uint64_t end = first.place.first;
    for (const Move& move : moves.subspan(written)) {
      if (!move.extent.has_bytes() || move.place.first != end) break;
      pieces.push_back({volume_.data(move.extent.offset()), move.place.bytes()});
      end = move.place.end;
    }
    const size_t last = written + pieces.size();
    error = file_->write(std::move(pieces), first.place.first, end);
    while (written < last && moves[written].place.end <= end) ++written;
  }
  // The copies are durable before the pool refers to them.
  if (const Status unsynced = written != 0 && (lasts_ || file_->is_cached()) ? file_->sync() : 0) {
    written = 0;
    return unsynced;
  }
  for (const Move& move : moves.first(written)) file_->note_end(move.place.end);
  return error;
}

bool ColdTier::finish_move(Session& session, const Move& move, uint32_t ticket) {
  const Handle file(volume_, move.node);
  const LockScope locks(session);
  if (!lock_soon(session, file.shadow->lock)) return false;
  Shared<Extent>* link = find_idle(session, file, move.start, move.extent);
  if (link == nullptr || warmth_of(volume_, move.extent.offset()).get() != ticket) return false;
  begin_change(file.shadow->lock);
  replace_run(session, *link, move.place);
  if (move.extent.has_bytes()) cooling_.bytes_out.fetch_add(move.place.bytes());
  return true;
}

// Others wait for what a batch holds, so it lets go also when it ends by an exception.
Status ColdTier::move_batch(Session& session, uint32_t ticket, Urge urge) {
  const LockScope locks(session);
  if (file_->is_cut_short()) return EIO;  // Nor may a run leave for a copy that is no longer there.
  Batch batch{.ticket = ticket};
  begin_batch(session, urge, batch);
  if (batch.any_left) cooling_.departures.fetch_add(1);
  std::vector<Move>& moves = batch.moves;
  if (moves.empty()) return batch.any_left ? 0 : batch.found_none ? ENOENT : EAGAIN;
  std::vector<unsigned> levels(moves.size());
  std::ranges::transform(moves, levels.begin(), [](const Move& move) { return move.extent.level(); });
  const std::vector<Place> places = places_.take(levels);
  for (size_t index = 0; index < moves.size(); ++index) moves[index].place = places[index];
  bool has_places = true;
  const Finally at_end{[&] {
    if (has_places) places_.leave(places, {});  // A collection finds those that nothing refers to.
  }};
  size_t written = 0;
  const Status error = write_out(moves, written);

  const uint64_t collections = collections_;
  bool any_left = false;
  std::vector<Place> unused;
  for (size_t index = 0; index < moves.size(); ++index) {
    const Move& move = moves[index];
    if (index < written && finish_move(session, move, ticket)) {
      any_left = true;
    } else {
      warmth_of(volume_, move.extent.offset()).replace(ticket, move.warmth & Warmth::kTimeMask);
      append_place(unused, move.place);
    }
  }
  if (any_left) cooling_.departures.fetch_add(1);
  for (const Place& place : unused) file_->discard(place);
  {
    const std::lock_guard lock(coldest_mutex_);  // Or a full directory would cost a walk for each refusal.
    coldest_.insert(coldest_.begin(), moves.begin() + static_cast<ptrdiff_t>(written), moves.end());
  }
  has_places = false;
  places_.leave(places, unused);
  // A collection passes over busy places, so it may have missed what was dropped as soon as it was spilled.
  if (collections_ != collections) note_dropped(volume_, 1);
  publish_use();
  return any_left || batch.any_left ? 0 : error != 0 ? error : EAGAIN;
}

Status ColdTier::move_out(Session& session, Urge urge) {
  std::unique_lock lock(batches_mutex_);
  const uint32_t ticket = Warmth::kLeaving | (++last_ticket_ & Warmth::kTimeMask);
  tickets_.insert(ticket);
  lock.unlock();
  const Finally at_end{[&] {
    lock.lock();
    tickets_.erase(ticket);
    batch_ended_.notify_all();
  }};
  return move_batch(session, ticket, urge);
}

Status ColdTier::make_room(Session& session, uint64_t departures) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  const auto has_room = [&] { return cooling_.departures.get() != departures; };
  const auto wait_for_batches = [&] {  // Those that are under way now, since more may follow without end.
    std::unique_lock lock(batches_mutex_);
    const std::set<uint32_t> awaited = tickets_;
    batch_ended_.wait(lock, [&] {
      return has_room() ||
             std::ranges::none_of(awaited, [&](uint32_t one) { return tickets_.contains(one); });
    });
  };
  bool may_collect = true;
  for (unsigned misses = 0;;) {
    wait_for_batches();
    if (has_room()) return 0;
    const Status status = move_out(session, misses >= 2 ? Urge::kFirm : Urge::kNeeded);
    if (status == 0) return 0;
    if (status == EAGAIN && std::chrono::steady_clock::now() < deadline) {
      if (++misses > 2) std::this_thread::sleep_for(1ms);
    } else if (status != ENOENT && std::exchange(may_collect, false)) {
      if (places_.drop_copies([](Offset) { return true; })) note_dropped(volume_, 1);
      // Also waits for a collection that is under way.
      if (std::unique_lock lock(collect_mutex_); cooling_.dropped_bytes.get() == 0) continue;
      collect(session);
    } else if (status != ENOENT || ++misses > 2) {  // A batch beside ours may have had all that there is.
      wait_for_batches();
      return has_room() ? 0 : refusal_for(status);
    }
  }
}

}  // namespace headpond::fs
