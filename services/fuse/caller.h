// What a request does not say of the thread that made it, and /proc does.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstdint>

namespace headpond::services {

struct SystemCall {
  static constexpr long kHidden = -2, kRunning = -3;

  long number = kRunning;
  std::array<uint64_t, 6> arguments{};
};

// Which call the thread is waiting in. The kernel says so only to those who could trace it, and only once the
// thread sleeps: on a busy machine it may have lost its processor just after it sent the request.
SystemCall call_of(pid_t thread, std::chrono::milliseconds patience);

// Whether one of fs::kEndingSignals is pending. Once a request has been read, not even SIGKILL ends its
// caller before the answer.
bool has_ending_signal(pid_t thread);

}  // namespace headpond::services
