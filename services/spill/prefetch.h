// Which parts of which files to bring back before they are asked for.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>

#include "fs/types.h"

namespace headpond::services {

// Any thread may use it.
class Prefetch {
 public:
  struct Range {
    fs::Node node;
    uint64_t first, end;
  };

  explicit Prefetch(uint64_t max_ahead_bytes) : max_ahead_bytes_(max_ahead_bytes) {}

  // A call has found `wanted` spilled. If that follows on from what it asked for before, or is the start of
  // the file, more is wanted after it, twice as much each time. Returns the highest level of run that is
  // worth bringing back for it.
  unsigned note(const Range& wanted);

  // Waits for the next piece, of at most a chunk. Nothing once stopped.
  std::optional<Range> take();
  void give_up(fs::Node node);
  void stop();

 private:
  struct Stream {
    fs::Node node;
    uint64_t asked;      // Where its reader last was.
    uint64_t next, end;  // What is still to be brought.
    uint64_t ahead_bytes;
  };

  const uint64_t max_ahead_bytes_;
  std::mutex mutex_;
  std::condition_variable wanted_;
  std::list<Stream> streams_;  // The latest first.
  bool stopped_ = false;
};

}  // namespace headpond::services
