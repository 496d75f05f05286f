#include "services/sharing/contents/fetcher.h"

namespace headpond::services::contents {
namespace {

using fs::round_down;
using fs::round_up;

constexpr uint64_t kGrainBytes = 64 << 10;      // The least that a read brings.
constexpr uint64_t kMaxAheadBytes = 16 << 20;   // Of one reader.
constexpr unsigned kMaxJobs = 32;               // Ahead of all readers.
constexpr uint64_t kValidatedBytes = 64 << 20;  // How far a question that needs no transfer looks on.

ByteRange first_job(ByteRange range) {
  return {range.first, std::min(range.end, round_up(range.first + 1, kMaxReadBytes))};
}

// Only one thread fetches any byte at a time, and gets its map afterwards. So no older bytes follow newer.
class Claim {
 public:
  Claim(File& file, ByteRange range, Deadline deadline) : file_(file) {
    std::unique_lock lock(file.mutex);
    const bool is_free = file.claim_ended.wait_until(lock, deadline, [&] {
      range_ = range;
      file.claimed.for_each(range, [&](ByteRange part, bool /*is_claimed*/) {
        range_.end = part.first;
        return false;
      });
      return !is_empty(range_);
    });
    if (!is_free) throw Failure("the bytes of a shared file have not come in time");
    file.claimed.assign(range_, true);
  }
  Claim(const Claim&) = delete;
  ~Claim() {
    const std::lock_guard lock(file_.mutex);
    file_.claimed.erase(range_);
    if (file_.claimed.empty()) file_.overtaken = {};
    file_.claim_ended.notify_all();
  }

  ByteRange range() const { return range_; }  // The start of what was asked for.

 private:
  File& file_;
  ByteRange range_;
};

// Without what this node has published since `version`.
Ranges not_overtaken(const File& file, const Ranges& ranges, uint64_t end, uint64_t version) {
  Ranges rest;
  for (const ByteRange& range : ranges)
    file.overtaken.subtract(overlap(range, {0, end}), rest, [&](uint64_t stamp) { return stamp > version; });
  return rest;
}

}  // namespace

Fetcher::Plan Fetcher::make_plan(File& file, OwnCopy& copy, ByteRange range, Deadline deadline) {
  Plan plan{.window = locator_.window_at(file, range.first, deadline)};
  plan.range = overlap(range, plan.window->range);
  const Seat own = context_.seats.own();
  Ranges lacking;
  const std::lock_guard lock(file.mutex);
  plan.window->pieces.for_each(plan.range, [&](ByteRange part, const Origin& origin) {
    if (origin.seat != own)
      file.cached.subtract(part, lacking, [&](uint64_t stamp) { return stamp == origin.stamp; });
    return true;
  });
  plan.all = copy.without_unpublished(lacking);
  for (const ByteRange& missing : plan.all) {
    plan.bytes += missing.bytes();
    plan.window->pieces.for_each(missing, [&](ByteRange part, const Origin& origin) {
      append(plan.wanted[origin.seat], part);
      return true;
    });
  }
  return plan;
}

// Requires the file's mutex.
void Fetcher::land(File& file, OwnCopy& copy, const Plan& plan, Progress& progress) {
  const uint64_t version = plan.window->standing.version;
  for (const ByteRange& range : not_overtaken(file, plan.all, progress.end, version)) {
    file.cached.erase(range);
    file.pages.collect(copy, range);
    ByteRange rest = range;
    if (plan.run && range == plan.range && plan.run->give_to(copy, range.first)) rest.first = range.end;
    const Status error = copy.cache(rest, plan.buffer + (range.first - plan.range.first));
    file.pages.accept(copy, range);
    plan.window->pieces.for_each({range.first, rest.first}, [&](ByteRange part, const Origin& origin) {
      file.cached.assign(part, origin.stamp);
      return true;
    });
    if (error == 0) continue;
    progress.stop_at(rest.first, error);
    break;
  }
  clear_holes(file, copy, not_overtaken(file, holes_of(*plan.window, plan.range), progress.end, version), 0);
  if (progress.end == plan.range.first) return;
  if (plan.bytes != 0) evictor_.note_cached(file.node, {plan.range.first, progress.end}, plan.bytes);
  if (const Status error = copy.validate({{plan.range.first, progress.end}}, version))
    progress.stop_at(plan.range.first, error);
}

// Requires the file's mutex. After a new version, most of what the copy has is as a rule still right.
void Fetcher::validate_more(File& file, OwnCopy& copy, const Plan& plan) {
  constexpr unsigned kMaxPieces = 256;
  const Seat own = context_.seats.own();
  const uint64_t first = plan.range.end;
  uint64_t end = first;
  unsigned pieces = 0;
  plan.window->pieces.for_each({first, first + kValidatedBytes}, [&](ByteRange part, const Origin& origin) {
    if (part.first != end) return false;
    Ranges lacking;
    if (origin.seat != own)
      file.cached.subtract(part, lacking, [&](uint64_t stamp) { return stamp == origin.stamp; });
    end = lacking.empty() ? part.end : lacking.front().first;
    return lacking.empty() && ++pieces < kMaxPieces;
  });
  if (end > first) copy.validate({{first, end}}, plan.window->standing.version);
}

// May do less than the range, with no error.
Progress Fetcher::bring(File& file, ByteRange range, Deadline deadline, Ready& ready) {
  OwnCopy copy(context_.volume, file.node);
  const Claim claim(file, range, deadline);
  const uint64_t drops = copy.state().drops.get();
  Plan plan = make_plan(file, copy, claim.range(), deadline);
  const Standing& standing = plan.window->standing;
  Progress progress{plan.range.end};
  if (plan.bytes != 0) {
    evictor_.keep_room(plan.bytes);
    // A run takes twice its size for a moment.
    if (plan.bytes == fs::kChunkBytes && evictor_.free_bytes() >= 3 * fs::kChunkBytes)
      plan.run = std::make_unique<FreshRun>(context_.volume);
    if (plan.run && plan.run->bytes() == nullptr) plan.run.reset();
    plan.buffer = plan.run ? plan.run->bytes() : transfer_buffer();
    progress =
        pull_bytes(context_, files_, file, standing.version, plan.wanted, plan.range, plan.buffer, deadline);
  }
  if (progress.error == ESTALE &&
      locator_.ask_home(file, plan.range.first, deadline)->standing.version == standing.version) {
    progress.error = EIO;  // The holder lacks what it has published.
  }

  const std::lock_guard lock(file.mutex);
  ready.drops = copy.state().drops.get();
  land(file, copy, plan, progress);
  if (plan.bytes == 0) validate_more(file, copy, plan);
  // What a later version has added to the copy is not covered, and nothing is if one may have cut it.
  const uint64_t size = copy.size_at(standing.version).value_or(ready.drops == drops ? standing.size : 0);
  ready.end = std::min(progress.end, size);
  return progress;
}

void Fetcher::fetch_ahead(const FileInUse& file, ByteRange range) {
  for (ByteRange job; !is_empty(job = first_job(range)) && jobs_ < kMaxJobs; range.first = job.end) {
    if (OwnCopy(context_.volume, file->node).valid_until(job.first) >= job.end) continue;
    ++jobs_;
    const bool was_added = workers_.add([this, file, job] {
      try {
        Ready ready;
        const Deadline deadline = context_.patience();
        for (Progress progress{job.first};
             progress.end < job.end && progress.error == 0 && !file->has_ended && !context_.is_stopping();) {
          progress = bring(*file, {progress.end, job.end}, deadline, ready);
        }
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a read that needs it will say why.
      }
      --jobs_;
    });
    if (!was_added) --jobs_;
  }
}

bool Fetcher::share_a_holder(File& file, uint64_t one, uint64_t other, Deadline deadline) {
  const auto holder_of = [&](uint64_t offset) {
    Seat seat = Seat::kNone;
    locator_.window_at(file, offset, deadline)
        ->pieces.for_each({offset, offset + 1}, [&](ByteRange, Origin origin) {
          seat = origin.seat;
          return false;
        });
    return seat;
  };
  return holder_of(one) == holder_of(other);
}

// A program that reads back what its node wrote may want nothing of what lies between.
bool Fetcher::validate_own(File& file, ByteRange wanted, Deadline deadline, Ready& ready) {
  constexpr size_t kMaxOwnRanges = 1024;
  OwnCopy copy(context_.volume, file.node);
  ready.drops = copy.state().drops.get();
  auto window = locator_.window_at(file, round_down(wanted.first, kGrainBytes), deadline);
  if (window->range.end <= wanted.first) window = locator_.window_at(file, wanted.first, deadline);
  const Seat seat = context_.seats.own();
  Ranges own;
  window->pieces.for_each({wanted.first, fs::kMaxFileBytes}, [&](ByteRange part, const Origin& origin) {
    if (origin.seat == seat) append(own, part);
    const bool may_cover = !own.empty() && own.front().first == wanted.first &&
                           own.front().end >= std::min(part.end, wanted.end);
    return may_cover && own.size() < kMaxOwnRanges;
  });
  if (own.empty() || own.front().first != wanted.first ||
      own.front().end < std::min(wanted.end, window->range.end)) {
    return false;
  }
  ready.end = own.front().end;
  return copy.validate(own, window->standing.version) == 0;
}

Status Fetcher::fetch(const FileInUse& file, ByteRange wanted, Deadline deadline, Ready& ready) {
  if (validate_own(*file, wanted, deadline, ready)) return 0;
  const uint64_t read_end = std::min(round_up(wanted.end, kGrainBytes), fs::kMaxFileBytes);
  ByteRange range = first_job({round_down(wanted.first, kGrainBytes), read_end});
  const uint64_t max_ahead = std::min(kMaxAheadBytes, round_down(evictor_.room() / 8, kGrainBytes));
  std::unique_lock reading(file->reading);
  const ByteRange ahead = file->read_ahead.on_miss(range, read_end, max_ahead);
  reading.unlock();
  fetch_ahead(file, overlap(ahead, {0, OwnCopy(context_.volume, file->node).size()}));

  for (bool has_made_room = false; !context_.is_stopping();) {
    const Progress progress = bring(*file, range, deadline, ready);
    if (progress.end > wanted.first) return 0;
    if (progress.error == ESTALE) {
      if (std::chrono::steady_clock::now() >= deadline) break;
    } else if (progress.error == 0) {
      range.first = progress.end;
    } else if (progress.error == ENOSPC && evictor_.make_room(kMaxReadBytes, !has_made_room) != 0) {
      has_made_room = true;
    } else if (range.first < wanted.first &&
               (progress.error != EIO || !share_a_holder(*file, progress.end, wanted.first, deadline))) {
      range.first = wanted.first;  // What has failed was only near the read.
      deadline = context_.patience();
    } else {
      return progress.error;
    }
  }
  return EIO;
}

}  // namespace headpond::services::contents
