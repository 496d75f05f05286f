#include "services/fuse/lock_waiter.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include "services/base/volume_access.h"

namespace headpond::services {
namespace {

// The thread sleeps on the oldest request's lock. Others, and interruptions, are seen within this time.
constexpr timespec kRound = {0, 5'000'000};
// A holder that is killed changes no word, so now and then every lock is asked for.
constexpr unsigned kRoundsBetweenRetries = 16;

}  // namespace

void LockWaiter::add(const Waiting& waiting) {
  const std::lock_guard lock(mutex_);
  arrivals_.push_back(waiting);
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  has_arrivals_.notify_one();
}

void LockWaiter::stop() { thread_ = {}; }

void LockWaiter::run(const std::stop_token& stop) {
  std::list<Waiting> waiting;
  for (unsigned round = 1; !stop.stop_requested(); ++round) {
    {
      std::unique_lock lock(mutex_);
      has_arrivals_.wait(lock, stop, [&] { return !waiting.empty() || !arrivals_.empty(); });
      waiting.splice(waiting.end(), arrivals_);
    }
    waiting.remove_if([&](Waiting& one) { return try_to_answer(one, round % kRoundsBetweenRetries == 0); });
    if (waiting.empty()) continue;
    const fs::LockWait& oldest = waiting.front().wait;
    syscall(SYS_futex, oldest.word, FUTEX_WAIT, oldest.value, &kRound, nullptr, 0);
  }
}

bool LockWaiter::try_to_answer(Waiting& waiting, bool even_if_unchanged) {
  fs::Session& session = session_of(volume_);
  fs::Status status = EAGAIN;
  if (fuse_req_interrupted(waiting.request) != 0) {
    status = EINTR;
  } else if (even_if_unchanged || waiting.wait.word->load(std::memory_order_acquire) != waiting.wait.value) {
    status = fs::set_lock(session, *waiting.file->use(), waiting.lock, &waiting.wait);
  }
  if (status == EAGAIN) return false;
  if (status != 0) fs::stop_waiting(session, waiting.lock);
  fuse_reply_err(waiting.request, status);
  return true;
}

}  // namespace headpond::services
