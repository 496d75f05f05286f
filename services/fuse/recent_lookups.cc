#include "services/fuse/recent_lookups.h"

#include "fs/description.h"

namespace headpond::services {

void RecentLookups::hold(fs::Session& session, pid_t thread, fs::Description description) {
  release(session, thread);
  std::unique_lock lock(mutex_);
  // Threads of a PID namespace that we cannot see all have the number 0, and so may meet here.
  if (held_.try_emplace(thread, Held{description, Clock::now() + kHoldTime}).second) return;
  lock.unlock();
  fs::release(session, description, holder_);
}

void RecentLookups::release(fs::Session& session, pid_t thread) {
  std::unique_lock lock(mutex_);
  const auto entry = held_.extract(thread);
  lock.unlock();
  if (entry) fs::release(session, entry.mapped().description, holder_);
}

void RecentLookups::release_all(fs::Session& session) {
  const std::lock_guard lock(mutex_);
  release_until(session, Clock::time_point::max());
}

bool RecentLookups::release_expired(fs::Session& session) {
  const std::lock_guard lock(mutex_);
  if (const Clock::time_point now = Clock::now(); now >= next_sweep_) {
    release_until(session, now);
    next_sweep_ = now + kHoldTime / 2;
  }
  return !held_.empty();
}

// Requires the mutex.
void RecentLookups::release_until(fs::Session& session, Clock::time_point time) {
  std::erase_if(held_, [&](const auto& entry) {
    if (entry.second.expiry > time) return false;
    fs::release(session, entry.second.description, holder_);
    return true;
  });
}

}  // namespace headpond::services
