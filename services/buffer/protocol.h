// The control protocol: on each connection to a daemon's Unix socket, one request and one reply,
// with reports of progress in between if they are asked for.
// A message is a header (mark, version, length) and a MessagePack map. Strings are bytes, not UTF-8.
#pragma once

#include <optional>
#include <string_view>

#include "fs/volume.h"
#include "services/buffer/record.h"

namespace headpond::services {

inline constexpr uint32_t kProtocolVersion = 1;
inline constexpr uint32_t kMaxMessageBytes = 256 << 20;

enum class Verb : uint32_t {
  kStatus,
  kPrepare,  // Before a program starts: back the pool, stage in, and note what to stage out at the end.
  kStage,
  kStop,
  kTransfers,
  kWait,
  kCancel,
  kFailover,
  kCommit,
};

struct Request {
  Verb verb = Verb::kStatus;
  std::vector<Route> stage_in;
  std::vector<Route> stage_out;
  bool prefault = false;
  bool lasting = false;  // With kPrepare: the buffer lasts until it is told to stop.
  bool discard = false;
  TransferOptions options;          // With kStage.
  bool background = false;          // With kStage.
  std::vector<uint64_t> transfers;  // With kTransfers, kWait and kCancel.
  bool progress = false;
  FailoverRequest failover;
  bool record_only = false;  // With kStatus.
};

struct BufferStatus {
  std::string name;
  std::string state;  // "running", "stopping" or "kept"; with no daemon, "starting" or "dead".
  Record record;
  int pid = 0;
  std::string medium;
  uint64_t used_bytes = 0;
  fs::Activity activity{};
  GroupStatus group;
  ChainStatus chain;
  std::vector<HeldReplica> held;
  std::vector<TransferStatus> transfers;
  FailoverStatus failover;
  uint64_t retained_bytes = 0;
  Usage usage;
  SharingStatus sharing;
  SpillStatus spill;
};

struct Reply {
  int exit_status = 0;
  std::string message;   // For the user. A note if the status is 0.
  bool stopped = false;  // The buffer is gone.
  TransferTotals totals;
  BufferStatus status;
  std::vector<TransferStatus> transfers;  // Those that the request concerned.
  std::vector<Route> would_copy;          // After a dry run.
  bool is_progress = false;               // Only `transfers` counts, and another reply follows.
};

// These serve Record, SavedTransfers, Request and Reply. What cannot be decoded throws a Failure.
template <typename Message>
std::string encode(const Message& message);
template <typename Message>
Message decode(std::string_view bytes);

// False, or nothing, if the peer has gone. Another version, or too long a message, throws a Failure.
bool send_message(int socket, std::string_view bytes);
std::optional<std::string> receive_message(int socket);

// The same for the daemon, which also hears from headpond.h.
std::optional<std::string> receive_message(int socket, bool& is_staging_call);

}  // namespace headpond::services
