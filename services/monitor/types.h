// What the rest of the daemon and the command know of monitoring. See docs/monitoring.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace headpond::services {

// In a buffer's Record.
struct MonitorPlan {
  std::string metrics;    // Where to serve them, as the user wrote it. Empty for nowhere.
  bool optional = false;  // The buffer starts even if they cannot be served.
  std::string address;    // Where they are served, as HOST:PORT.
  bool summary = false;
};

// Of all transfers in one direction, ended or not.
struct Staged {
  uint64_t files = 0;
  uint64_t bytes = 0;
  uint64_t nanoseconds = 0;  // Summed over the transfers. A watch mostly waits, and adds none.
  uint64_t failed_transfers = 0;
};

// Since the buffer started.
struct Usage {
  uint64_t peak_used_bytes = 0;
  std::map<std::string, Staged> staged;  // By TransferStatus::direction.
};

}  // namespace headpond::services
