// How the calls of headpond.h reach the daemon: one message each way on its control socket.
#pragma once

#include <cstdint>

#include "fs/types.h"

namespace headpond::fs {

// Beside the state file.
inline constexpr const char* kControlSocketName = "socket";

// Every message on that socket starts with one. The mark says what follows.
struct MessageHeader {
  uint32_t mark;
  uint32_t version;
  uint32_t length;
};

inline constexpr uint32_t kStagingCallMark = 0x43535048;  // "HPSC".
inline constexpr uint32_t kStagingCallVersion = 1;

// With kIn and kOut three strings follow, each ended by a zero: the source, the destination, and the caller's
// working directory, which may be empty.
struct StagingCall {
  enum Verb : uint32_t { kIn, kOut, kPoll, kWait, kCancel };
  Verb verb;
  uint32_t verify;
  uint64_t transfer;
};

// It has no header.
struct StagingAnswer {
  enum State : uint32_t { kRunning, kDone, kFailed, kCancelled };
  int32_t error;  // An errno value if the call itself was refused.
  State state;
  uint64_t transfer;
  uint64_t files;
  uint64_t failed;
  uint64_t done_bytes;
  uint64_t total_bytes;
  char message[1024];  // Ends with a zero.
};

}  // namespace headpond::fs
