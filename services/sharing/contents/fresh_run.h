// A chunk of the pool that bytes arrive in before it is part of any file. So a slow transfer keeps nobody
// waiting, and they need no second copy. Unless it is used it is freed, also if the daemon dies.
#pragma once

#include "fs/scoped_session.h"
#include "services/sharing/contents/own_copy.h"

namespace headpond::services::contents {

// For one thread.
class FreshRun {
 public:
  explicit FreshRun(fs::Volume& volume);
  ~FreshRun();

  char* bytes() const { return bytes_; }  // Null if there is no room.

  // Makes it the chunk of the copy that starts at `offset`. False if something is in the way.
  bool give_to(OwnCopy& copy, uint64_t offset);

 private:
  fs::ScopedSession session_;  // Its own, since a session has one transaction at a time.
  std::optional<fs::Transaction> transaction_;
  fs::Offset run_ = fs::Offset::kNone;
  char* bytes_ = nullptr;
};

}  // namespace headpond::services::contents
