// What can be asked of staging, and what it tells.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headpond::services {

// What a transfer copies. The path on the buffer's side is normal and relative to its root, which is ".".
// The other is absolute.
struct Route {
  std::string source;
  std::string destination;
  bool into = false;  // A source that is no directory goes into the destination, under its own name.

  auto operator<=>(const Route&) const = default;
};

// The nodes that a transfer concerns.
enum class Reach : uint32_t {
  kHere,
  kCopy,  // Its routes in lead from one node's buffer to another's.
  kBroadcast,
  kScatter,
  kAllNodes,  // Each stages out.
  kAtStart,   // Here, but with a broadcast of the sources that the job's nodes share.
  kAtEnd,     // Here. As with kAtStart, what several nodes have in the shared tree is done by one of them.
};

struct TransferOptions {
  bool verify = false;
  bool dry_run = false;
  bool watch = false;
  uint64_t keep = 0;       // With `watch`. 0 keeps all.
  uint64_t bandwidth = 0;  // Bytes a second. 0 is no limit.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  Reach reach = Reach::kHere;
  std::string from_node;  // With kCopy: names or numbers. Empty for this node.
  std::string to_node;
};

// One transfer: all that goes in, and then all that goes out.
struct Order {
  std::vector<Route> stage_in;
  std::vector<Route> stage_out;
  TransferOptions options;
};

struct TransferTotals {
  uint64_t files = 0;    // All that was copied but directories.
  uint64_t skipped = 0;  // The destination had them already.
  uint64_t directories = 0;
  uint64_t bytes = 0;  // Written.
  uint64_t failed = 0;
  uint64_t done_bytes = 0;   // Also those that needed no writing.
  uint64_t total_bytes = 0;  // 0 until it is known.

  void operator+=(const TransferTotals& more) {
    files += more.files;
    skipped += more.skipped;
    directories += more.directories;
    bytes += more.bytes;
    failed += more.failed;
    done_bytes += more.done_bytes;
    total_bytes += more.total_bytes;
  }
};

enum class TransferState : uint32_t { kQueued, kRunning, kWatching, kDone, kFailed, kCancelled };

inline const char* name_of(TransferState state) {
  switch (state) {
    case TransferState::kQueued: return "queued";
    case TransferState::kRunning: return "running";
    case TransferState::kWatching: return "watching";
    case TransferState::kDone: return "done";
    case TransferState::kFailed: return "failed";
    case TransferState::kCancelled: return "cancelled";
  }
  return "unknown";
}

struct TransferStatus {
  uint64_t id = 0;
  TransferState state = TransferState::kQueued;
  std::string direction;  // "in", "out" or "copy".
  Route route;            // The first, like the direction.
  uint64_t routes = 0;
  TransferTotals totals;
  double seconds = 0;
  std::string error;

  bool has_ended() const { return state >= TransferState::kDone; }
};

// A transfer in the background, as it is written down so that it outlasts the daemon.
struct SavedTransfer {
  TransferStatus status;
  Order order;        // Once it has ended: what must still be staged out before the buffer may go.
  bool told = false;  // Someone has waited for it, and heard how it ended.
};
using SavedTransfers = std::vector<SavedTransfer>;

}  // namespace headpond::services
