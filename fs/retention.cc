#include "fs/retention.h"

#include <thread>

#include "fs/allocator.h"
#include "fs/lock.h"
#include "fs/segment.h"

namespace headpond::fs {

bool pause_changes(Session& session, std::chrono::nanoseconds patience) {
  const Volume& volume = session.volume();
  constexpr unsigned kYields = 100;
  volume.header().journal.paused.fetch_or(1);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  unsigned rounds = 0;
  for (uint32_t index = 0; index < volume.header().slots_used.get(); ++index) {
    while (volume.slot(index).changing.get() != 0) {
      if (session.repair_if_dead(index)) continue;
      if (std::chrono::steady_clock::now() > deadline) return false;
      ++rounds < kYields ? std::this_thread::yield()
                         : std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
  return true;
}

Pause::Pause(Volume& volume, std::chrono::nanoseconds patience) : session_(volume), error_(session_.error()) {
  if (error_ == 0 && volume.access() != Access::kCheckpointed) error_ = EINVAL;
  if (error_ != 0) return;
  lock(session_, volume.header().journal.lock);
  if (!pause_changes(session_, patience)) error_ = EBUSY;
}

Pause::~Pause() {
  if (!session_.active() || !owns(session_, session_.volume().header().journal.lock)) return;
  session_.volume().header().journal.paused.set(0);
  unlock_to(session_, 0);
}

void Pause::retain() {
  for_each_pool_segment(session_, [](SegmentSpace& space) { space.keep_runs(); });
}

void Pause::release_earlier() {
  for_each_pool_segment(session_, [](SegmentSpace& space) { space.release_retained(); });
}

uint64_t retained_bytes(const Volume& volume) {
  if (volume.access() != Access::kCheckpointed) return 0;
  uint64_t blocks = 0;
  for (uint32_t index = 0; index < volume.layout().segment_count; ++index) {
    const Segment& segment = volume.segment(index);
    for (uint32_t chunk = segment.first_chunk; chunk < segment.frontier.get(); ++chunk) {
      for (const Shared<uint64_t>& word : volume.chunk(chunk).retained) blocks += std::popcount(word.get());
    }
  }
  return blocks * kBlockBytes;
}

}  // namespace headpond::fs
