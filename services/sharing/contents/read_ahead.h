// Decides what to fetch before it is read. The daemon hears only of the reads that miss.
#pragma once

#include <list>

#include "services/sharing/contents/range_map.h"

namespace headpond::services::contents {

// Of one file, which many programs may each read a part of.
class ReadAhead {
 public:
  // A read has missed at the start of `demand`, which is being fetched. Gives what else to fetch: nothing
  // that was given before, and up to `max_bytes` past the demand.
  ByteRange on_miss(ByteRange demand, uint64_t read_end, uint64_t max_bytes) {
    Stream stream{demand.first, demand.end, 0};
    if (const auto found = find(demand.first); found != streams_.end()) {
      stream = {demand.first, std::max(found->ahead, demand.end), std::max(4 * found->depth, kFirstDepth)};
      streams_.erase(found);
    } else if (demand.first == 0) {
      stream.depth = kFirstDepth;
    }
    stream.depth = std::min(stream.depth, max_bytes);
    uint64_t end = std::min(std::max(read_end, demand.end + stream.depth), demand.end + max_bytes);
    // Whole chunks arrive fastest.
    if (stream.depth >= fs::kChunkBytes) end = fs::round_down(end, fs::kChunkBytes);
    const ByteRange more{stream.ahead, std::max(stream.ahead, end)};
    stream.ahead = more.end;
    streams_.push_front(stream);
    if (streams_.size() > kMaxStreams) streams_.pop_back();
    return more;
  }

 private:
  static constexpr uint64_t kFirstDepth = 512 << 10;
  static constexpr size_t kMaxStreams = 256;

  struct Stream {
    uint64_t missed, ahead, depth;
  };

  std::list<Stream>::iterator find(uint64_t offset) {
    return std::ranges::find_if(
        streams_, [&](const Stream& stream) { return stream.missed < offset && offset <= stream.ahead; });
  }

  std::list<Stream> streams_;  // The latest first.
};

}  // namespace headpond::services::contents
