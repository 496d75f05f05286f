#include "services/fuse/lock_waiter.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include "fs/sharing.h"
#include "services/base/volume_access.h"

namespace headpond::services {
namespace {

// The thread sleeps on the oldest request's lock. Others, and interruptions, are seen within this time.
constexpr timespec kRound = {0, 5'000'000};
// A holder that is killed changes no word, so now and then every lock is asked for.
constexpr unsigned kRoundsBetweenRetries = 16;

thread_local fuse_req_t asking_for = nullptr;

fs::Status keep_asking(fs::Time /*waited*/) { return fuse_req_interrupted(asking_for) != 0 ? EINTR : 0; }

}  // namespace

void LockWaiter::add(const Waiting& waiting) {
  const std::lock_guard lock(mutex_);
  arrivals_.push_back(waiting);
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  has_arrivals_.notify_one();
}

void LockWaiter::stop() {
  askers_.stop();
  thread_ = {};
}

void LockWaiter::run(const std::stop_token& stop) {
  std::list<Waiting> waiting;
  for (unsigned round = 1; !stop.stop_requested(); ++round) {
    {
      std::unique_lock lock(mutex_);
      has_arrivals_.wait(lock, stop, [&] { return !waiting.empty() || !arrivals_.empty(); });
      waiting.splice(waiting.end(), arrivals_);
    }
    waiting.remove_if([&](Waiting& one) { return look_at(one, round % kRoundsBetweenRetries == 0); });
    if (waiting.empty()) continue;
    const fs::LockWait& oldest = waiting.front().wait;
    syscall(SYS_futex, oldest.word, FUTEX_WAIT, oldest.value, &kRound, nullptr, 0);
  }
}

// Returns whether the request is off this thread's hands.
bool LockWaiter::look_at(Waiting& waiting, bool even_if_unchanged) {
  if (fuse_req_interrupted(waiting.request) != 0) {
    answer(waiting, EINTR);
    return true;
  }
  if (!even_if_unchanged && waiting.wait.word->load(std::memory_order_acquire) == waiting.wait.value)
    return false;
  if (!fs::is_known(fs::Handle(volume_, waiting.node))) return try_to_answer(waiting);
  return askers_.add([this, waiting]() mutable {
    asking_for = waiting.request;
    session_of(volume_).wait_hook() = keep_asking;
    if (!try_to_answer(waiting)) add(waiting);
  });
}

bool LockWaiter::try_to_answer(Waiting& waiting) {
  const fs::Status status =
      fs::set_lock(session_of(volume_), *waiting.file->use(), waiting.lock, &waiting.wait);
  if (status != EAGAIN) answer(waiting, status);
  return status != EAGAIN;
}

void LockWaiter::answer(const Waiting& waiting, fs::Status status) {
  if (status != 0) fs::stop_waiting(session_of(volume_), waiting.lock);
  fuse_reply_err(waiting.request, status);
}

}  // namespace headpond::services
