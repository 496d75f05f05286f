// What the daemon's threads need in order to call into a volume.
#pragma once

#include <string>

#include "fs/session.h"
#include "services/base/descriptor.h"

namespace headpond::services {

// The calling thread's session, begun at first use and ended with the thread. Waits while every slot is
// taken. A thread uses one volume only.
fs::Session& session_of(fs::Volume& volume);

// This process's user and groups.
const fs::Credentials& own_credentials();

// A holder that lasts as long as this object.
class OwnHolder {
 public:
  explicit OwnHolder(fs::Volume& volume);

  fs::Holder get() const { return holder_; }

 private:
  Descriptor token_;
  fs::Holder holder_;
};

}  // namespace headpond::services
