// Keeps the application's signal handlers from running on this thread, for a scope.
#pragma once

#include <sys/syscall.h>

#include <csignal>
#include <cstdint>

#include "client/hook/raw_syscall.h"

namespace headpond::hook {

class BlockedSignals {
 public:
  BlockedSignals() {
    const uint64_t all = ~uint64_t{0};
    raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &previous_, sizeof all);
  }
  ~BlockedSignals() { raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &previous_, nullptr, sizeof previous_); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

 private:
  uint64_t previous_ = 0;
};

}  // namespace headpond::hook
