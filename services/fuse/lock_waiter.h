// Lock requests that have to wait. They are parked here, so that no FUSE worker blocks on a file lock.
#pragma once

#include <fuse_lowlevel.h>

#include <condition_variable>
#include <list>
#include <thread>

#include "fs/file_lock.h"
#include "services/fuse/open_file.h"
#include "services/net/workers.h"

namespace headpond::services {

class LockWaiter {
 public:
  struct Waiting {
    fuse_req_t request;
    OpenFile* file;  // The kernel keeps it open until the request is answered.
    fs::Node node;
    fs::FileLock lock;
    fs::LockWait wait;
  };

  explicit LockWaiter(fs::Volume& volume) : volume_(volume) {}

  // Answers the request once it has the lock, has failed, or was interrupted.
  void add(const Waiting& waiting);
  void stop();

 private:
  void run(const std::stop_token& stop);
  bool look_at(Waiting& waiting, bool even_if_unchanged);
  bool try_to_answer(Waiting& waiting);
  void answer(const Waiting& waiting, fs::Status status);

  fs::Volume& volume_;
  std::mutex mutex_;
  std::condition_variable_any has_arrivals_;
  std::list<Waiting> arrivals_;
  std::jthread thread_;  // Started by the first request.
  Workers askers_;       // For attempts that may have to wait for another node.
};

}  // namespace headpond::services
