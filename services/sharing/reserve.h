// Room in the pool that is kept for copies, so that a node whose pool is full still serves its directories.
#pragma once

#include <mutex>

#include "fs/sharing.h"
#include "services/base/volume_access.h"

namespace headpond::services {

class Reserve {
 public:
  explicit Reserve(fs::Volume& volume);
  ~Reserve();

  // Runs `step`, which returns a Status, and again for as long as it gives ENOSPC and room can be made.
  template <typename Step>
  fs::Status with_room(Step step) {
    const fs::OwnCopyScope asks_nothing(session_of(volume_));  // The caller may have what the answer needs.
    for (;;) {
      const fs::Status status = step();
      if (status != ENOSPC || !give_up_some()) return status;
    }
  }

  void refill();

 private:
  bool give_up_some();

  fs::Volume& volume_;
  const OwnHolder holder_;
  fs::Description file_ = fs::Description::kNone;
  std::mutex mutex_;
  int64_t bytes_ = 0;
};

}  // namespace headpond::services
