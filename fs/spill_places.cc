#include "fs/spill_places.h"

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
    size_t& index = first_fit_[level];
    while (index < free_.size() && free_[index].bytes() < bytes) ++index;
    uint64_t& next = index < free_.size() ? free_[index].first : end_;
    if (index < free_.size()) free_bytes_ -= bytes;
    next += bytes;
    taken.push_back(*busy_.insert({next - bytes, next}));
  }
  return taken;
}

void SpillPlaces::occupy(Place place) {
  std::unique_lock lock(mutex_);
  left_.wait(lock, [&] { return std::ranges::none_of(busy_, [&](Place other) { return other.meets(place); }); });
  busy_.insert(place);
}

void SpillPlaces::leave(const std::vector<Place>& places, const std::vector<Place>& unused) {
  const std::lock_guard lock(mutex_);
  for (const Place& place : places) busy_.erase(busy_.find(place));
  add_free(unused);
  left_.notify_all();
}

std::vector<Place> SpillPlaces::taken_and_idle() const {
  const std::lock_guard lock(mutex_);
  return without(without({{first_, end_}}, free_), {busy_.begin(), busy_.end()});
}

std::vector<Place> SpillPlaces::idle_among(const std::vector<Place>& places) const {
  const std::lock_guard lock(mutex_);
  return without(places, {busy_.begin(), busy_.end()});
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

}  // namespace headpond::fs
