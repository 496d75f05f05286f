// A medium that logs stores, flushes and fences, to work out what a power cut could leave in the pool.
// A cache line may reach the medium as it is after any store to it. It is sure to only once a thread has
// flushed it and then fenced.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "fs/media.h"
#include "fs/state.h"

namespace headpond::fs::testing {

// Fences are named by their place in the source, as "segment.cc:120".
struct FenceLog {
  std::string ignored;  // This one does nothing, as if it had been removed.
  std::set<std::string> reached;
};

// One at a time, for one thread at a time. All that the pool holds when it starts counts as durable.
class PowerRecorder {
 public:
  // It records what goes through `media`, and stores to the pool by any means.
  PowerRecorder(std::span<char> pool, Media& media, FenceLog& fences);
  PowerRecorder(const PowerRecorder&) = delete;
  ~PowerRecorder();

  // What follows is done by another thread, whose fences do nothing for the flushes so far.
  void switch_thread() { flushed_.clear(); }

  // A moment at which the power may fail. There is one just before every fence. Returns its number.
  size_t note_moment();

  // For each moment from `first` on, writes to `path` the states that it could leave, and calls visit(moment)
  // until that returns false. The states are every subset of the lines in doubt, or a seeded sample of
  // `limit` of them, and some more in which lines are as an earlier store left them.
  void for_each_state(const std::string& path, size_t first, unsigned limit,
                      const std::function<bool(size_t)>& visit) const;

 private:
  using LineBytes = std::array<char, kLineBytes>;
  using Histories = std::map<uint64_t, std::vector<LineBytes>>;  // Oldest first.
  struct Moment {
    std::map<uint64_t, LineBytes> made_durable;  // Since the moment before.
    Histories in_doubt;
  };

  static void flush(const void* address, size_t bytes);
  static void fence();
  void note_line(uint64_t line);

  std::span<char> pool_;
  Media& media_;
  FenceLog& fences_;
  std::map<uint64_t, std::string> start_;  // By offset, the chunks that were not blank.
  std::map<uint64_t, std::string> seen_;
  Histories in_doubt_;
  std::map<uint64_t, size_t> flushed_;  // How much of each line's history the next fence settles.
  std::map<uint64_t, LineBytes> made_durable_;
  std::vector<Moment> moments_;
};

}  // namespace headpond::fs::testing
