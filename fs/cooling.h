// The cold tier, as calls see it. They note when they use a run, and ask the daemon for what has been spilled
// and for room. Only the daemon touches the spill file: its side is spill_tier.h.
#pragma once

#include "fs/extents.h"
#include "fs/os.h"

namespace headpond::fs {

// The verbs of Topic::kSpill, with their numbers.
enum class SpillVerb : uint8_t {
  kMakeRoom,   // Cooling::departures as it was before the pool was found full. Of no file.
  kBringBack,  // First, end.
  kShow,       // The same, but a Window will do.
};

// A copy of some of the spill file, through which it is read when nothing can leave the pool to make room.
struct Window {
  static constexpr uint64_t kBytes = 128 << 10;

  Shared<uint64_t> version;  // Odd while it holds nothing.
  Shared<uint64_t> first, end;
};

// At StateLayout::cooling. From the next block on come the windows' bytes, and then a Warmth for each block.
struct Cooling {
  static constexpr unsigned kWindows = 16;

  Shared<uint32_t> active;                   // A daemon has opened the spill file.
  Shared<uint64_t> departures;               // Rises after runs have left the pool.
  Shared<uint64_t> taken_bytes, room_bytes;  // Of the spill file, and free beside it.
  Shared<uint64_t> bytes_out, bytes_in;

  // Of those taken, the bytes that nothing refers to any more. Only a hint, that looking for them will pay.
  alignas(kLineBytes) Shared<uint64_t> dropped_bytes;
  Shared<uint32_t> doorbell;  // A futex, rung when that stops being 0.

  alignas(kLineBytes) Window windows[kWindows];

  uint64_t spilled_bytes() const {
    const uint64_t taken = taken_bytes.get();
    return taken - std::min(taken, dropped_bytes.get());
  }
};
static_assert(sizeof(Cooling) <= kBlockBytes);

// When a run was last used. It is kept at the run's first block.
struct Warmth {
  static constexpr uint32_t kHandedOut =
      1U << 31;  // To a mapping or a loan, so it stays while its file has pins.
  static constexpr uint32_t kLeaving = 1U
                                       << 30;  // Being copied out. Below is a ticket, which a change removes.
  static constexpr uint32_t kCopied = 1U
                                      << 29;  // It is as it came back, so the spill file may still have it.
  static constexpr uint32_t kTimeMask = kCopied - 1;
  static constexpr uint32_t kOldest = kTimeMask / 2;  // An age: 13 days.

  static uint32_t now() { return static_cast<uint32_t>(os::now() >> 22) & kTimeMask; }

  Shared<uint32_t> word;
};

constexpr uint64_t cooling_bytes(uint64_t pool_bytes) {
  return kBlockBytes + Cooling::kWindows * Window::kBytes + pool_bytes / kBlockBytes * sizeof(Warmth);
}

// What follows requires it, unless it says otherwise.
inline bool can_spill(const Volume& volume) { return volume.layout().cooling != Offset::kNone; }

inline Cooling& cooling_of(const Volume& volume) { return volume.at<Cooling>(volume.layout().cooling); }
inline char* window_bytes(const Volume& volume, unsigned index) {
  return &volume.at<char>(volume.layout().cooling + kBlockBytes, index * Window::kBytes);
}
inline Shared<uint32_t>& warmth_of(const Volume& volume, Offset run) {
  return volume.at<Warmth>(volume.layout().cooling + cooling_bytes(0), raw(run) / kBlockBytes).word;
}

void note_read(const Volume& volume, Extent extent);
// Before its bytes are changed, by a caller that has the inode's lock or has announced its range.
void note_change(const Volume& volume, Extent extent);
void note_freed(const Volume& volume, Offset run);
void note_dropped(const Volume& volume, uint64_t spilled_bytes);

// Bytes of the spill file in a window. What is copied from them counts only if valid() is true afterwards.
struct View {
  const char* bytes = nullptr;  // Null if no window has them.
  uint64_t length = 0;
  const Window* window = nullptr;
  uint64_t version = 0;

  bool valid() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return window == nullptr || window->version.get() == version;
  }
};
View find_view(const Volume& volume, Offset place);

// kWanted, or EIO if the spill file is not open.
[[gnu::cold]] Status want_spilled(Session& session, SpillVerb verb, const Handle& file, uint64_t first,
                                  uint64_t end);

// These require the inode's lock.

// For any volume. Before zero_range or free_range from or up to `offset`: sees to it that no spilled extent
// has bytes on both sides. Gives 0, kWanted or ENOSPC.
Status isolate(Session& session, const Handle& file, uint64_t offset);

// Keeps the runs of a range in the pool while the file has pins. Returns where the range first has spilled
// bytes, or its end.
uint64_t hand_out(const Volume& volume, Inode& inode, uint64_t first, uint64_t end);
void take_back_all(const Volume& volume, Inode& inode);

}  // namespace headpond::fs
