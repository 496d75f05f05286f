// The process's mappings of buffer files.
//
// A mapping is made of the pool's own blocks. A piece that has none yet, because it lies far past the end of
// its file or in a hole too large to fill, maps an offset past the end of the pool instead. Touching that
// raises SIGBUS, and our handler fills the piece if the file reaches there by now.
#pragma once

#include <sys/uio.h>

#include <span>

#include "client/mutex.h"
#include "fs/types.h"

namespace headpond::client {

struct Piece {
  uintptr_t start, end;
  fs::Description description;  // Each piece has a pin of its own.
  uint64_t offset;              // In the file, of `start`.
  int protection;
  bool shared;
  bool filled;
  bool copied = false;  // Filled with memory of its own, since a DAX device cannot copy on write.
  uint8_t key = 0;      // The protection key that the program has given it.

  uint64_t length() const { return end - start; }
};

class Mappings {
 public:
  // These three take no lock.
  bool empty() const { return highest_.load(std::memory_order_relaxed) == 0; }
  bool may_overlap(uintptr_t start, size_t length) const {
    return start < highest_.load(std::memory_order_relaxed) &&
           start + length > lowest_.load(std::memory_order_relaxed);
  }
  bool has_unfilled() const { return unfilled_.load(std::memory_order_relaxed); }

  // The rest require this. Those that change anything need a connected thread too.
  Mutex& mutex() { return mutex_; }

  // In order of address. A span is valid until the next change.
  std::span<Piece> all() { return {pieces_, count_}; }
  std::span<Piece> overlapping(uintptr_t start, uintptr_t end);

  // Splits the pieces that cross either edge of a range.
  fs::Status cut(uintptr_t start, uintptr_t end);

  // Records a piece, where there is none, and pins its file.
  fs::Status add(const Piece& piece);

  // Forgets the pieces of a range that has been cut, once the kernel has unmapped them.
  void remove(uintptr_t start, uintptr_t end);

  // Maps the file's blocks wherever a range lacks them.
  fs::Status fill(uintptr_t start, uintptr_t end);

  // Fills as much of a range as is worth its space: see docs/compatibility.md.
  fs::Status fill_ahead(uintptr_t start, uintptr_t end);

  // Fills the surroundings of an address. False if it is not ours, or is past the end of its file.
  bool fill_around(uintptr_t address);

 private:
  fs::Status insert(size_t index, const Piece& piece);
  fs::Status split(uintptr_t address);
  void summarize();

  std::atomic<uintptr_t> lowest_{0};
  std::atomic<uintptr_t> highest_{0};
  std::atomic<bool> unfilled_{false};
  Mutex mutex_;
  Piece* pieces_ = nullptr;
  size_t count_ = 0;
  size_t unfilled_count_ = 0;
  size_t capacity_ = 0;
};

inline constinit Mappings mappings;

// Maps a piece, unfilled, where the caller's mmap `flags` put it. Returns the address, or a negative errno.
long reserve_piece(const Piece& piece, int flags);

// Before a range that has been cut gets this protection. Requires the mutex.
fs::Status copy_before_protecting(uintptr_t start, uintptr_t end, int protection);

// Before the volume copies to or from these buffers, since a fault inside a call cannot be mended.
void fill_for_transfer(std::span<const iovec> buffers);

// After this process has made a file longer.
void fill_after_growth();

// From the SIGBUS handler, outside any call. Returns whether to try the instruction again.
bool fill_after_fault(uintptr_t address);

}  // namespace headpond::client
