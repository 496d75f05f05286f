// The threads that serve a mount. Some last. More come while calls wait for the daemon, which may be waiting
// for a silent node, so that one is always left for the next request.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <bitset>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "fs/session.h"
#include "services/fuse/closings.h"

namespace headpond::services {

class Crew {
 public:
  static constexpr std::chrono::milliseconds kIdleLife{10'000};  // Of a thread that does not last.

  // No two threads have one number at a time. The lasting ones return only when the mount ends.
  using Serve = std::function<void(Crew& crew, unsigned worker, bool lasts)>;

  Crew(unsigned lasting, Serve serve);
  ~Crew();  // Waits until all have returned.

  // The serving of one request, by one of the crew.
  class Job {
   public:
    Job(Crew& crew, fs::Session& session, pid_t caller);
    Job(const Job&) = delete;
    ~Job();

   private:
    static fs::Status keep_waiting(fs::Time waited);

    static inline thread_local Job* current_ = nullptr;
    Crew& crew_;
    fs::Session& session_;
    const pid_t caller_;
    bool waits_ = false;
  };

 private:
  bool add_thread(bool lasts);

  const Serve serve_;
  std::atomic<unsigned> idle_ = 0, waiting_ = 0;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::bitset<Closings::kMaxWorkers> running_;
};

}  // namespace headpond::services
