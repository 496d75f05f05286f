// Keeps a file alive between the kernel's lookup of its name and the request that follows.
#pragma once

#include <chrono>
#include <mutex>
#include <unordered_map>

#include "fs/session.h"

namespace headpond::services {

// One open() is several requests, and a preloaded process can replace the file many times between them. A
// name that is always there must never seem to be missing. So each calling thread's last lookup holds a
// reference: not for as long as the kernel remembers the inode, which would keep a deleted file's space,
// but for a moment. Any thread may use it.
class RecentLookups {
 public:
  static constexpr std::chrono::milliseconds kHoldTime{100};

  explicit RecentLookups(fs::Holder holder) : holder_(holder) {}

  // Takes over the reference.
  void hold(fs::Session& session, pid_t thread, fs::Description description);
  void release(fs::Session& session, pid_t thread);
  void release_all(fs::Session& session);

  // Returns whether any are left, and it has to be called again.
  bool release_expired(fs::Session& session);

 private:
  using Clock = std::chrono::steady_clock;
  struct Held {
    fs::Description description;
    Clock::time_point expiry;
  };

  void release_until(fs::Session& session, Clock::time_point time);

  const fs::Holder holder_;
  std::mutex mutex_;
  std::unordered_map<pid_t, Held> held_;
  Clock::time_point next_sweep_;
};

}  // namespace headpond::services
