#include "fs/spill_places.h"

#include <utility>

namespace headpond::fs {

void append_place(std::vector<Place>& places, Place place) {
  if (!places.empty() && places.back().end == place.first) {
    places.back().end = place.end;
  } else if (place.bytes() != 0) {
    places.push_back(place);
  }
}

std::vector<Place> without(const std::vector<Place>& from, std::vector<Place> removed) {
  std::ranges::sort(removed);
  std::vector<Place> rest;
  auto next = removed.begin();
  uint64_t covered = 0;
  for (const Place& place : from) {
    covered = std::max(covered, place.first);
    for (; next != removed.end() && next->first < place.end; ++next) {
      if (next->first > covered) append_place(rest, {covered, next->first});
      covered = std::max(covered, next->end);
    }
    if (covered < place.end) append_place(rest, {covered, place.end});
  }
  return rest;
}

std::vector<Place> SpillPlaces::take(const std::vector<unsigned>& levels) {
  const std::lock_guard lock(mutex_);
  std::vector<Place> taken;
  for (const unsigned level : levels) {
    const uint64_t bytes = level_bytes(level);
    const uint64_t grain = bytes < kAlignedBytes ? kBlockBytes : kAlignedBytes;
    size_t& index = first_fit_[level];
    while (index < free_.size() && round_up(free_[index].first, grain) + bytes > free_[index].end) ++index;
    const bool is_new = index == free_.size();
    uint64_t& next = is_new ? end_ : free_[index].first;
    const Place gap{next, round_up(next, grain)};
    next = gap.end + bytes;
    if (is_new) {
      free_bytes_ += gap.bytes();
    } else {
      free_bytes_ -= bytes;
    }
    if (gap.bytes() != 0) free_.insert(free_.begin() + static_cast<ptrdiff_t>(index), gap);
    taken.push_back(*busy_.insert({gap.end, gap.end + bytes}));
  }
  return taken;
}

void SpillPlaces::occupy(Place place) {
  std::unique_lock lock(mutex_);
  left_.wait(lock,
             [&] { return std::ranges::none_of(busy_, [&](Place other) { return other.meets(place); }); });
  busy_.insert(place);
}

void SpillPlaces::leave(const std::vector<Place>& places, const std::vector<Place>& unused) {
  const std::lock_guard lock(mutex_);
  for (const Place& place : places) busy_.erase(busy_.find(place));
  add_free(unused);
  left_.notify_all();
}

void SpillPlaces::keep_copy(Offset run, Place place) {
  const std::lock_guard lock(mutex_);
  copy_bytes_ += place.bytes() - std::exchange(copies_[run], place).bytes();
}

std::optional<Place> SpillPlaces::use_copy(Offset run) {
  const std::lock_guard lock(mutex_);
  const auto copy = copies_.extract(run);
  if (copy.empty()) return std::nullopt;
  copy_bytes_ -= copy.mapped().bytes();
  if (is_searching_) used_in_search_.push_back(copy.mapped());
  return copy.mapped();
}

bool SpillPlaces::drop_copies(Callback<bool(Offset run)> is_stale) {
  const std::lock_guard lock(mutex_);
  return 0 != std::erase_if(copies_, [&](const auto& copy) {
           if (!is_stale(copy.first)) return false;
           copy_bytes_ -= copy.second.bytes();
           return true;
         });
}

std::vector<Place> SpillPlaces::begin_search() {
  const std::lock_guard lock(mutex_);
  is_searching_ = true;
  return without(without({{first_, end_}}, free_), {busy_.begin(), busy_.end()});
}

std::vector<Place> SpillPlaces::end_search(const std::vector<Place>& unmet, bool& some_were_busy) {
  const std::lock_guard lock(mutex_);
  is_searching_ = false;
  std::vector<Place> kept = std::exchange(used_in_search_, {});
  for (const auto& [run, place] : copies_) kept.push_back(place);
  const std::vector<Place> unneeded = without(unmet, std::move(kept));
  std::vector<Place> unused = without(unneeded, {busy_.begin(), busy_.end()});
  some_were_busy = unused != unneeded;
  return unused;
}

void SpillPlaces::give_back(const std::vector<Place>& places) {
  const std::lock_guard lock(mutex_);
  add_free(places);
}

// Requires the mutex.
void SpillPlaces::add_free(const std::vector<Place>& places) {
  if (places.empty()) return;
  std::vector<Place> all = std::move(free_);
  all.insert(all.end(), places.begin(), places.end());
  std::ranges::sort(all);
  free_.clear();
  for (const Place& place : all) append_place(free_, place);
  if (!free_.empty() && free_.back().end == end_) {
    end_ = free_.back().first;
    free_.pop_back();
  }
  free_bytes_ = 0;
  for (const Place& place : free_) free_bytes_ += place.bytes();
  std::ranges::fill(first_fit_, 0);
}

uint64_t SpillPlaces::taken_bytes() const {
  const std::lock_guard lock(mutex_);
  return end_ - first_ - free_bytes_;
}

uint64_t SpillPlaces::copy_bytes() const {
  const std::lock_guard lock(mutex_);
  return copy_bytes_;
}

}  // namespace headpond::fs
