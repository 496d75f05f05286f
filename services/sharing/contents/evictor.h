// Gives back the room that bytes take which are not, or no longer, this node's to keep.
#pragma once

#include <deque>
#include <thread>

#include "services/sharing/contents/locator.h"

namespace headpond::services::contents {

// Any thread may use it, with no File's mutex held. Calls take no notice when they read cached bytes, so
// those go in the order in which they came.
class Evictor {
 public:
  Evictor(Context& context, Files& files, Locator& locator);
  void stop() { watcher_ = {}; }

  void note_cached(Node node, ByteRange range, uint64_t bytes);
  uint64_t free_bytes() const { return context_.volume.size_bytes() - context_.volume.used_bytes(); }
  uint64_t room() const;  // That cached bytes may have in all.

  // Before so many bytes are fetched. It leaves the later half of the cache, which may not have been read
  // yet.
  void keep_room(uint64_t bytes);
  // `asks_homes`: also about the files that may have changed unheard of. Gives how much was freed.
  uint64_t make_room(uint64_t bytes, bool asks_homes);

  // After a truncation or a punch.
  void clear_cut(File& file, ByteRange range, Deadline deadline);

 private:
  struct Arrival {
    Node node;
    ByteRange range;
    uint64_t bytes;
  };

  void forget_the_gone();
  void watch(const std::stop_token& stop);
  uint64_t drop_oldest(uint64_t bytes, size_t& budget);
  uint64_t drop(File& file, const Ranges& ranges, uint64_t version);
  uint64_t sweep(File& file, bool asks_home, Deadline deadline);

  Context& context_;
  Files& files_;
  Locator& locator_;
  std::mutex dropping_;  // Taken first.
  std::mutex mutex_;
  std::deque<Arrival> arrivals_;
  std::atomic<uint64_t> cached_bytes_ = 0;  // At most.
  std::condition_variable_any arrived_;
  std::jthread watcher_;
};

// Requires the file's mutex. Makes holes of ranges that the map of `version` has nothing in. See OwnCopy.
void clear_holes(File& file, OwnCopy& copy, const Ranges& holes, uint64_t version);

}  // namespace headpond::services::contents
