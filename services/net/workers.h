// Threads for jobs that may block: as many as there are jobs, up to a limit, and none for long when idle.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "services/net/link.h"

namespace headpond::services {

class Workers {
 public:
  // False if too many are waiting already, or after stop().
  bool add(std::function<void()> job) {
    {
      const std::lock_guard lock(mutex_);
      if (is_stopping_ || jobs_.size() >= kMaxWaiting) return false;
      if (jobs_.size() >= idle_ && threads_ < kMaxHandlerThreads && !add_thread() && threads_ == 0)
        return false;
      jobs_.push_back(std::move(job));
    }
    has_job_.notify_one();
    return true;
  }

  void stop() {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    has_job_.notify_all();
    ended_.wait(lock, [&] { return threads_ == 0; });
  }

 private:
  static constexpr size_t kMaxWaiting = 16384;

  bool add_thread() {
    try {
      std::thread([this] { work(); }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++threads_;
    ++idle_;
    return true;
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (has_job_.wait_for(lock, std::chrono::seconds(5), [&] { return is_stopping_ || !jobs_.empty(); }) &&
           !jobs_.empty()) {
      std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      --idle_;
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
      ++idle_;
    }
    --idle_;
    --threads_;
    ended_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable has_job_;
  std::condition_variable ended_;
  std::deque<std::function<void()>> jobs_;
  size_t threads_ = 0;
  size_t idle_ = 0;
  bool is_stopping_ = false;
};

}  // namespace headpond::services
