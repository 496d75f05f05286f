#include "services/sharing/contents/evictor.h"

#include "services/daemon/log.h"

namespace headpond::services::contents {
namespace {

// Smaller copies are not worth a message, nor is any worth a longer wait.
constexpr uint64_t kMinSweptBytes = 32 << 10;
constexpr std::chrono::seconds kMaxSweepTime{10};
constexpr size_t kMaxArrivals = 1 << 18;  // What is forgotten beyond them, a sweep finds.

}  // namespace

void clear_holes(File& file, OwnCopy& copy, const Ranges& holes, uint64_t version) {
  const Ranges ranges = file.pages.without_blank(holes);
  if (ranges.empty()) return;
  for (const ByteRange& range : ranges) file.pages.collect(copy, range);
  copy.clear(ranges, version);
  for (const ByteRange& range : ranges) file.pages.accept(copy, range);
}

Evictor::Evictor(Context& context, Files& files, Locator& locator)
    : context_(context),
      files_(files),
      locator_(locator),
      watcher_([this](const std::stop_token& stop) { watch(stop); }) {}

// A program's call that finds the pool full has the cache dropped. The daemon's own steps cannot wait for
// that.
void Evictor::watch(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kPause{250};
  for (std::unique_lock lock(mutex_); arrived_.wait(lock, stop, [&] { return !arrivals_.empty(); });) {
    arrived_.wait_for(lock, stop, kPause, [] { return false; });
    if (stop.stop_requested()) return;
    forget_the_gone();
    lock.unlock();
    try {
      keep_room(0);
    } catch (const Failure& failure) {
      write_log(std::string("cannot drop cached bytes: ") + failure.what());
    }
    lock.lock();
  }
}

// Requires the mutex. What removed files had must not count as room for long.
void Evictor::forget_the_gone() {
  while (arrivals_.size() > kMaxArrivals ||
         (!arrivals_.empty() && !is_known_file(context_.volume, arrivals_.front().node))) {
    cached_bytes_ -= arrivals_.front().bytes;
    arrivals_.pop_front();
  }
}

void Evictor::note_cached(Node node, ByteRange range, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  arrivals_.push_back({node, range, bytes});
  cached_bytes_ += bytes;
  if (arrivals_.size() == 1) arrived_.notify_one();
}

uint64_t Evictor::room() const {
  return std::min(free_bytes() + cached_bytes_, context_.volume.size_bytes());
}

// Requires the file's mutex. None of the ranges holds a byte that the map gives to this node.
uint64_t Evictor::drop(File& file, const Ranges& ranges, uint64_t version) {
  OwnCopy copy(context_.volume, file.node);
  Ranges unclaimed;
  for (const ByteRange& range : ranges) file.claimed.subtract(range, unclaimed, [](bool) { return true; });
  if (unclaimed.empty()) return 0;
  const uint64_t freed = copy.drop(unclaimed, version, file.cached);
  context_.dropped_bytes += freed;
  return freed;
}

// Looks at no more than `budget` arrivals, and lowers it.
uint64_t Evictor::drop_oldest(uint64_t bytes, size_t& budget) {
  std::map<Node, std::vector<Arrival>> chosen;
  {
    const std::lock_guard lock(mutex_);
    budget = std::min(budget, arrivals_.size());
    for (uint64_t total = 0; total < bytes && budget > 0; --budget, arrivals_.pop_front()) {
      total += arrivals_.front().bytes;
      cached_bytes_ -= arrivals_.front().bytes;
      chosen[arrivals_.front().node].push_back(arrivals_.front());
    }
  }
  uint64_t freed = 0;
  for (const auto& [node, arrivals] : chosen) {
    const FileInUse file = files_.use(node);
    if (!file) continue;
    const std::lock_guard lock(file->mutex);
    const bool is_mapped = OwnCopy(context_.volume, node).is_pinned() || !file->pages.empty();
    RangeMap<bool> old;
    for (const Arrival& arrival : arrivals) {
      if (is_mapped) {
        note_cached(node, arrival.range, arrival.bytes);
      } else {
        old.assign(arrival.range, true);
      }
    }
    Ranges ranges;
    for (const auto& [first, entry] : old.entries()) {
      file->cached.for_each({first, entry.end}, [&](ByteRange part, uint64_t /*stamp*/) {
        append(ranges, part);
        return true;
      });
    }
    freed += drop(*file, ranges, 0);  // All at once, since each time makes its readers start again.
  }
  return freed;
}

void Evictor::keep_room(uint64_t bytes) {
  const uint64_t wanted = bytes + context_.volume.size_bytes() / 16;
  if (free_bytes() >= wanted) return;
  const std::lock_guard only(dropping_);
  const uint64_t available = free_bytes();
  std::unique_lock lock(mutex_);
  size_t budget = arrivals_.size() / 2;
  lock.unlock();
  if (available < wanted) drop_oldest(std::max(wanted - available, cached_bytes_ / 8), budget);
}

// Finds what no arrival tells of: own bytes that others have overwritten, and an earlier daemon's cache.
uint64_t Evictor::sweep(File& file, bool asks_home, Deadline deadline) {
  OwnCopy copy(context_.volume, file.node);
  const bool is_unsure =
      asks_home && !copy.is_home() && fs::has_any(copy.file(), fs::Shadow::kLacksAttributes);
  if (copy.file().inode->allocated.get() < kMinSweptBytes || copy.is_pinned() ||
      (!is_unsure && file.swept_at == copy.version())) {
    return 0;
  }
  const uint64_t allocated = copy.file().inode->allocated.get();
  const uint64_t version =
      is_unsure ? locator_.ask_home(file, 0, deadline)->standing.version : copy.version();
  uint64_t freed = allocated - std::min(allocated, copy.file().inode->allocated.get());
  const Seat own = context_.seats.own();
  uint64_t at = 0;
  for (const ByteRange& stored : copy.data()) {
    for (at = std::max(at, stored.first); at < std::min(stored.end, copy.size());) {
      const std::shared_ptr<const Window> window = locator_.window_at(file, at, deadline);
      Ranges others;
      window->pieces.subtract({at, window->range.end}, others,
                              [&](const Origin& origin) { return origin.seat == own; });
      const std::lock_guard lock(file.mutex);
      freed += drop(file, others, window->standing.version);
      at = window->range.end;
    }
  }
  file.swept_at = version;
  return freed;
}

uint64_t Evictor::make_room(uint64_t bytes, bool asks_homes) {
  uint64_t freed = 0;
  {
    const std::lock_guard only(dropping_);
    for (size_t budget = SIZE_MAX; freed < bytes && budget > 0;) freed += drop_oldest(bytes - freed, budget);
  }
  if (freed >= bytes) return freed;
  const Deadline deadline = std::min(deadline_in(kMaxSweepTime), context_.patience());
  for (const Node node : files_.all()) {
    if (freed >= bytes || std::chrono::steady_clock::now() >= deadline) break;
    try {
      if (const FileInUse file = files_.use(node)) freed += sweep(*file, asks_homes, deadline);
    } catch (const Failure&) {
      continue;  // Its home is lost or silent, so all of it stays.
    }
  }
  return freed;
}

void Evictor::clear_cut(File& file, ByteRange range, Deadline deadline) {
  OwnCopy copy(context_.volume, file.node);
  while (range.first < std::min(range.end, copy.size()) && copy.file().inode->allocated.get() != 0) {
    const std::shared_ptr<const Window> window = locator_.window_at(file, range.first, deadline);
    const std::lock_guard lock(file.mutex);
    clear_holes(file, copy, holes_of(*window, range), window->standing.version);
    range.first = window->range.end;
  }
}

}  // namespace headpond::services::contents
