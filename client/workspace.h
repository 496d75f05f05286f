// Each thread's room for the paths of a call. On the stack it would overflow a fiber's or a signal handler's.
#pragma once

#include <array>

#include "client/kernel.h"
#include "fs/path.h"

namespace headpond::client {

// Mapped at a thread's first call on a path, and unmapped when the thread ends. No constructor runs.
struct Workspace {
  struct Room {
    fs::Path inside;
    char outside[fs::kMaxPathBytes];
  };

  std::array<Room, 2> rooms;  // By operand.
};

}  // namespace headpond::client
