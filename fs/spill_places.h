// Which places of the spill file are free. Nothing stores that: a new daemon takes the whole file to be in use,
// and a place becomes free when a walk over all files has not met it.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "fs/spill_file.h"

namespace headpond::fs {

// Adds to a list of places, as one with the last if it follows on.
void append_place(std::vector<Place>& places, Place place);

// `from` is in order, and none of it overlaps.
std::vector<Place> without(const std::vector<Place>& from, std::vector<Place> removed);

// Any thread may use it. A place is busy while it is being written or read, and is then not found unused.
class SpillPlaces {
 public:
  SpillPlaces(uint64_t first, uint64_t end) : first_(first), end_(std::max(first, end)) {}

  // A place for a run of each of these levels, side by side if it can. They are busy.
  std::vector<Place> take(const std::vector<unsigned>& levels);
  void occupy(Place place);  // Waits until no part of it is busy.
  // Gives back the `unused` among them in the same step.
  void leave(const std::vector<Place>& places, const std::vector<Place>& unused);

  std::vector<Place> taken_and_idle() const;
  std::vector<Place> idle_among(const std::vector<Place>& places) const;
  void give_back(const std::vector<Place>& places);

  uint64_t taken_bytes() const;

 private:
  void add_free(const std::vector<Place>& places);

  mutable std::mutex mutex_;
  std::condition_variable left_;
  const uint64_t first_;
  uint64_t end_;
  std::vector<Place> free_;  // In order. Some may have shrunk to nothing.
  uint64_t free_bytes_ = 0;
  size_t first_fit_[kMaxRunLevel + 1] = {};  // No earlier one holds a run of that level.
  std::multiset<Place> busy_;
};

}  // namespace headpond::fs
