#include "services/spill/prefetch.h"

#include "fs/format.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxStreams = 256;
constexpr unsigned kScatteredLevel = 2;  // What is read out of order comes back 256 KiB at a time.

}  // namespace

unsigned Prefetch::note(const Range& wanted) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(streams_, [&](const Stream& stream) {
    return stream.node == wanted.node && wanted.first >= stream.asked && wanted.first <= stream.end;
  });
  const bool follows = found != streams_.end() || wanted.first == 0;
  Stream stream = found != streams_.end() ? *found : Stream{.node = wanted.node};
  if (found != streams_.end()) streams_.erase(found);

  // Many readers share what may be brought ahead.
  const auto readers =
      1 + std::ranges::count_if(streams_, [](const Stream& one) { return one.next < one.end; });
  if (follows)
    stream.ahead_bytes =
        std::min(std::max(2 * stream.ahead_bytes, fs::kChunkBytes), max_ahead_bytes_ / readers);
  const bool is_scattered = !follows && wanted.end - wanted.first <= fs::level_bytes(kScatteredLevel);
  const unsigned level = is_scattered ? kScatteredLevel : fs::kMaxRunLevel;
  const uint64_t end = std::min(wanted.end, wanted.first + max_ahead_bytes_) + stream.ahead_bytes;
  stream.asked = wanted.first;
  stream.end = std::max(stream.end, std::min(fs::round_up(end, fs::level_bytes(level)), fs::kMaxFileBytes));
  stream.next = is_scattered ? stream.end : std::max(stream.next, wanted.first);
  streams_.push_front(stream);
  if (streams_.size() > kMaxStreams) streams_.pop_back();
  if (stream.next < stream.end) wanted_.notify_all();
  return level;
}

// The stream whose reader has the least in hand goes first.
std::optional<Prefetch::Range> Prefetch::take() {
  std::unique_lock lock(mutex_);
  const auto lead = [](const Stream& one) { return one.next < one.end ? one.next - one.asked : UINT64_MAX; };
  for (; !stopped_; wanted_.wait(lock)) {
    const auto stream = std::ranges::min_element(streams_, {}, lead);
    if (stream == streams_.end() || stream->next >= stream->end) continue;
    const uint64_t first = stream->next;
    stream->next = std::min(fs::round_down(first, fs::kChunkBytes) + fs::kChunkBytes, stream->end);
    return Range{stream->node, first, stream->next};
  }
  return std::nullopt;
}

void Prefetch::give_up(fs::Node node) {
  const std::lock_guard lock(mutex_);
  streams_.remove_if([&](const Stream& stream) { return stream.node == node; });
}

void Prefetch::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  wanted_.notify_all();
}

}  // namespace headpond::services
