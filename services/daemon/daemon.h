// The two processes behind a buffer. The keeper opens the pool and the control socket, and does nothing but
// start the daemon again when it dies. The daemon does the rest. Both run as the buffer's user.
#pragma once

#include "fs/pool.h"
#include "services/buffer/home.h"

namespace headpond::services {

// As `ps` shows them.
inline constexpr const char* kKeeperName = "headpond-keeper";
inline constexpr const char* kDaemonName = "headpond-daemon";

// Standard input is a socket, on which one Reply says that the buffer is ready, or why not.
// With `resume` the pool is open already, and its earlier keeper has died.
int run_keeper(const Home& home, bool resume);

// Exits with status 0 once the buffer is gone. `ready` may be no descriptor. With `is_new`, a buffer that
// cannot be served is removed.
[[noreturn]] void run_daemon(const Home& home, fs::Pool& pool, int listener, Descriptor ready, bool is_new);

}  // namespace headpond::services
