// A medium that follows flushes and fences, to work out what a power cut could leave in the pool.
// A cache line that has been stored to may reach the medium at any time; it is sure to only once it has been
// flushed and then fenced.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "fs/volume.h"

namespace headpond::fs::testing {

// One at a time, for one thread. All that the pool holds when it starts counts as durable.
class PowerRecorder {
 public:
  explicit PowerRecorder(Volume& volume);
  PowerRecorder(const PowerRecorder&) = delete;
  ~PowerRecorder();

  // A moment at which the power may fail. There is one just before every fence.
  void note_moment();
  size_t moment_count() const { return moments_.size(); }

  // For each moment, writes to `path` every state that it could leave, or a seeded sample of `limit` of them,
  // and calls visit(moment), until that returns false.
  void for_each_state(const std::string& path, unsigned limit,
                      const std::function<bool(size_t)>& visit) const;

 private:
  using Lines = std::map<uint64_t, std::array<char, kLineBytes>>;
  struct Moment {
    Lines made_durable;  // Since the moment before.
    Lines in_doubt;
  };

  static void flush(const void* address, size_t bytes);
  static void fence();

  Volume& volume_;
  const std::string start_;
  std::string durable_;
  Lines flushed_, made_durable_;
  std::vector<Moment> moments_;
};

}  // namespace headpond::fs::testing
