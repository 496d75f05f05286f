#include "client/sharing.h"

#include <optional>
#include <utility>

#include "client/mappings.h"
#include "client/open_file.h"
#include "client/signals.h"
#include "fs/bridge.h"
#include "fs/description.h"
#include "fs/shared_contents.h"

namespace headpond::client {
namespace {

// Returns whether to go on. Once one file has waited in vain, the rest are left to the daemon.
bool note(fs::Status status, fs::Status& first_failure) {
  if (first_failure == 0) first_failure = status == EINTR ? EIO : status;
  return status == 0 || self.frame->wait == Frame::Wait::kShort;
}

fs::Status publish_entries(unsigned first, unsigned last, bool only_close_on_exec) {
  fs::Status failure = 0;
  if (!has_shared_tree() || connect() != 0) return failure;
  for (unsigned number = first; number <= last && std::cmp_less(number, descriptors().limit()); ++number) {
    fs::Status status = 0;
    with_description(static_cast<int>(number), [&](fs::Description description) {
      if (!only_close_on_exec || self.frame->used->entry.close_on_exec)
        status = fs::publish(self.session, description);
      return 0L;
    });
    if (!note(status, failure)) break;
  }
  return failure;
}

struct Stored {
  fs::Node node;
  uint64_t first, end;
};

// The next part of a range through which a shared file may have been stored to. Moves `start` past it.
std::optional<Stored> next_stored(uintptr_t& start, uintptr_t end) {
  const Locked locked(mappings.mutex());
  for (const Piece& piece : mappings.overlapping(start, end)) {
    if (!piece.filled || !piece.shared || !is_writable(piece.description)) continue;
    const uintptr_t from = std::max(piece.start, start);
    start = std::min(piece.end, end);
    return Stored{fs::node_of(self.session, piece.description), piece.offset + (from - piece.start),
                  piece.offset + (start - piece.start)};
  }
  return std::nullopt;
}

}  // namespace

fs::Status keep_waiting(fs::Time waited) {
  if (waited == 0 || self.frame == nullptr) return 0;
  Frame& frame = *self.frame;
  // A thread that closes the descriptor would wait for us, with the table's mutex.
  if (frame.used != nullptr && !single_threaded() && borrow(frame.used->entry.description) == 0)
    DescriptorTable::finish_use(*std::exchange(frame.used, nullptr));
  if (frame.waits_for_lock && self.holding.load(std::memory_order_relaxed) && !self.held_signal_restarts)
    return EINTR;
  if (waited < fs::kUninterruptedWait) return 0;
  frame.wait = heed_ending_signals();
  return frame.wait == Frame::Wait::kLong ? 0 : EINTR;
}

fs::Status publish_descriptors(unsigned first, unsigned last) { return publish_entries(first, last, false); }

fs::Status publish_mappings(uintptr_t start, uintptr_t end) {
  fs::Status failure = 0;
  if (!has_shared_tree() || connect() != 0) return failure;
  for (std::optional<Stored> stored; start < end && (stored = next_stored(start, end));) {
    const fs::Handle file(process.volume, stored->node);
    if (!note(fs::publish_writes(self.session, file, stored->first, stored->end), failure)) break;
  }
  return failure;
}

void publish_before_exec() {
  if (descriptors().has_open()) publish_entries(0, UINT_MAX, true);
  if (!mappings.empty() && !in_vfork_child()) publish_mappings(0, UINTPTR_MAX);
}

void publish_before_exit() {
  if (descriptors().has_open()) publish_entries(0, UINT_MAX, false);
  if (!mappings.empty() && !in_vfork_child()) publish_mappings(0, UINTPTR_MAX);
}

}  // namespace headpond::client
