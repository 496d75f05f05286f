#include "services/sharing/contents/watched_pages.h"

#include <xxhash.h>

namespace headpond::services::contents {
namespace {

using fs::kBlockBytes;

constexpr uint64_t kGroupBytes = WatchedPages::kGroupPages * kBlockBytes;

uint64_t hash_page(const char* page) { return std::max<uint64_t>(1, XXH3_64bits(page, kBlockBytes)); }

}  // namespace

void WatchedPages::restore(uint64_t group, const Numbers& hashes) {
  std::copy_n(hashes.begin(), kGroupPages, groups_[group].begin());
}

void WatchedPages::watch(OwnCopy& copy, ByteRange range) {
  if (is_empty(range)) return;
  copy.mark(fs::CopyState::kWatchesPages);
  for (uint64_t group = range.first / kGroupBytes; group <= (range.end - 1) / kGroupBytes; ++group)
    groups_.try_emplace(group);
  look(copy, range, Look::kWatch);
}

void WatchedPages::forget() {
  std::vector<LeaseLog::Change> changes;
  changes.reserve(groups_.size());
  for (const auto& [group, hashes] : groups_) changes.push_back({key_of(Key::kPages, id_, group), {}});
  if (!changes.empty()) context_.log.write(changes);
  groups_.clear();
}

void WatchedPages::collect(OwnCopy& copy, ByteRange range) { look(copy, range, Look::kCollect); }
void WatchedPages::accept(OwnCopy& copy, ByteRange range) { look(copy, range, Look::kAccept); }

void WatchedPages::around_cut(OwnCopy& copy, uint64_t size, const std::function<void()>& change) {
  const uint64_t before = copy.size();
  Ranges stored;
  for_each_group({size, before}, [&](uint64_t group, ByteRange part) {
    Hashes hashes = groups_[group];
    for (const ByteRange& page : rehash(copy, hashes, part, false)) append(stored, page);
  });
  change();
  if (!stored.empty()) copy.add_dirty(stored);  // As far as they are still in the file.
  accept(copy, {copy.size(), before});
}

void WatchedPages::for_each_group(ByteRange range, const std::function<void(uint64_t, ByteRange)>& visit) {
  if (is_empty(range)) return;
  range = {fs::round_down(range.first, kBlockBytes), fs::round_up(range.end, kBlockBytes)};
  for (auto at = groups_.lower_bound(range.first / kGroupBytes);
       at != groups_.end() && at->first * kGroupBytes < range.end; ++at) {
    const uint64_t start = at->first * kGroupBytes;
    visit(at->first, overlap(range, {start, start + kGroupBytes}));
  }
}

void WatchedPages::look(OwnCopy& copy, ByteRange range, Look purpose) {
  for_each_group(range, [&](uint64_t group, ByteRange part) {
    Hashes hashes = groups_[group];
    const Ranges changed = rehash(copy, hashes, part, purpose == Look::kWatch);
    if (hashes == groups_[group]) return;
    if (purpose == Look::kCollect) copy.add_dirty(changed);  // Before the old hashes go.
    context_.log.write({{key_of(Key::kPages, id_, group), encode(hashes)}});
    groups_[group] = hashes;
  });
}

Ranges WatchedPages::rehash(OwnCopy& copy, Hashes& hashes, ByteRange range, bool unwatched) {
  Ranges changed;
  std::array<char, kBlockBytes> page;
  for (uint64_t at = range.first; at < range.end; at += kBlockBytes) {
    uint64_t& known = hashes[at / kBlockBytes % kGroupPages];
    if ((known == 0) != unwatched) continue;
    uint64_t length = 0;
    if (const Status error = copy.read(page, at, length)) fail_with_errno("cannot read a mapped page", error);
    std::fill(page.begin() + length, page.end(), 0);
    const uint64_t hash = hash_page(page.data());
    if (hash != known) append(changed, {at, at + length});
    known = hash;
  }
  return changed;
}

Ranges WatchedPages::without_blank(const Ranges& ranges) const {
  static const uint64_t kBlank = hash_page(std::array<char, kBlockBytes>{}.data());
  Ranges rest;
  for (const ByteRange& range : ranges) {
    uint64_t from = range.first;
    for (auto at = groups_.lower_bound(range.first / kGroupBytes);
         at != groups_.end() && at->first * kGroupBytes < range.end; ++at) {
      for (size_t page = 0; page < kGroupPages; ++page) {
        const uint64_t start = at->first * kGroupBytes + page * kBlockBytes;
        const ByteRange blank = overlap(range, {start, start + kBlockBytes});
        if (at->second[page] != kBlank || is_empty(blank)) continue;
        append(rest, {from, blank.first});
        from = blank.end;
      }
    }
    append(rest, {from, range.end});
  }
  return rest;
}

}  // namespace headpond::services::contents
