// Which places of the spill file are free. Nothing stores that: a new daemon takes the whole file to be in
// use, and a place becomes free when a walk over all files has not met it.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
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
  // Runs this large start at a multiple of it. A device that has blocks of its own is a third slower
  // otherwise.
  static constexpr uint64_t kAlignedBytes = 256 << 10;

  SpillPlaces(uint64_t first, uint64_t end) : first_(first), end_(std::max(first, end)) {}

  // A place for a run of each of these levels, side by side if it can. They are busy.
  std::vector<Place> take(const std::vector<unsigned>& levels);
  void occupy(Place place);  // Waits until no part of it is busy.
  // Gives back the `unused` among them in the same step.
  void leave(const std::vector<Place>& places, const std::vector<Place>& unused);

  // What has been brought back keeps its place as a copy, so that it need not be written if it leaves
  // unchanged.
  void keep_copy(Offset run, Place place);
  std::optional<Place> use_copy(Offset run);              // Just before an extent refers to it again.
  bool drop_copies(Callback<bool(Offset run)> is_stale);  // Returns whether there were any.

  // Before a walk: the places that are taken and idle. After it: which of those that it did not meet are
  // unused.
  std::vector<Place> begin_search();
  std::vector<Place> end_search(const std::vector<Place>& unmet, bool& some_were_busy);
  void give_back(const std::vector<Place>& places);

  uint64_t taken_bytes() const;
  uint64_t copy_bytes() const;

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
  std::map<Offset, Place> copies_;
  uint64_t copy_bytes_ = 0;
  bool is_searching_ = false;
  std::vector<Place> used_in_search_;  // Copies, which the walk may have passed as runs.
};

}  // namespace headpond::fs
