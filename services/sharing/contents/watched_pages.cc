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

void WatchedPages::look(OwnCopy& copy, ByteRange range, Look purpose) {
  if (is_empty(range)) return;
  range = {fs::round_down(range.first, kBlockBytes), fs::round_up(range.end, kBlockBytes)};
  for (auto at = groups_.lower_bound(range.first / kGroupBytes);
       at != groups_.end() && at->first * kGroupBytes < range.end; ++at) {
    const uint64_t start = at->first * kGroupBytes;
    look_at_group(copy, at->first, overlap(range, {start, start + kGroupBytes}), purpose);
  }
}

void WatchedPages::look_at_group(OwnCopy& copy, uint64_t group, ByteRange range, Look purpose) {
  Hashes hashes = groups_[group];
  Ranges changed;
  std::array<char, kBlockBytes> page;
  for (uint64_t at = range.first; at < range.end; at += kBlockBytes) {
    uint64_t& known = hashes[at / kBlockBytes % kGroupPages];
    if ((known == 0) != (purpose == Look::kWatch)) continue;
    uint64_t length = 0;
    if (const Status error = copy.read(page, at, length)) fail_with_errno("cannot read a mapped page", error);
    std::fill(page.begin() + length, page.end(), 0);
    const uint64_t hash = hash_page(page.data());
    if (purpose == Look::kCollect && hash != known) append(changed, {at, at + length});
    known = hash;
  }
  if (hashes == groups_[group]) return;
  if (!changed.empty()) copy.add_dirty(changed);  // Before the old hashes go.
  context_.log.write({{key_of(Key::kPages, id_, group), encode(hashes)}});
  groups_[group] = hashes;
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
