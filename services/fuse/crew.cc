#include "services/fuse/crew.h"

#include <thread>
#include <utility>

#include "fs/bridge.h"
#include "services/base/failure.h"
#include "services/fuse/caller.h"

namespace headpond::services {

Crew::Crew(unsigned lasting, Serve serve) : serve_(std::move(serve)) {
  unsigned started = 0;
  while (started < lasting && add_thread(true)) ++started;
  if (started == 0) throw Failure("cannot start a thread to serve the mount");
}

Crew::~Crew() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return running_.none(); });
}

bool Crew::add_thread(bool lasts) {
  const std::lock_guard lock(mutex_);
  if (running_.all()) return false;
  unsigned worker = 0;
  while (running_[worker]) ++worker;
  ++idle_;
  try {
    std::thread([this, worker, lasts] {
      serve_(*this, worker, lasts);
      --idle_;
      std::unique_lock ending(mutex_);
      running_.reset(worker);
      std::notify_all_at_thread_exit(ended_, std::move(ending));  // Its session ends first.
    }).detach();
  } catch (const std::system_error&) {
    --idle_;
    return false;
  }
  running_.set(worker);
  return true;
}

// A request may also be held up by one that waits, if they are for the same open file.
Crew::Job::Job(Crew& crew, fs::Session& session, pid_t caller)
    : crew_(crew), session_(session), caller_(caller) {
  current_ = this;
  session.wait_hook() = keep_waiting;
  if (--crew.idle_ == 0 && crew.waiting_ != 0) crew.add_thread(false);
}

Crew::Job::~Job() {
  current_ = nullptr;
  session_.wait_hook() = nullptr;
  if (waits_) --crew_.waiting_;
  ++crew_.idle_;
}

fs::Status Crew::Job::keep_waiting(fs::Time waited) {
  Job& job = *current_;
  if (!std::exchange(job.waits_, true)) ++job.crew_.waiting_;
  const bool one_is_left = job.crew_.idle_ != 0 || job.crew_.add_thread(false);
  if (waited < fs::kUninterruptedWait) return 0;
  return !one_is_left ? EIO : has_ending_signal(job.caller_) ? EINTR : 0;
}

}  // namespace headpond::services
