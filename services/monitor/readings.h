// Asks daemons for their status again and again, and turns their counters into rates.
#pragma once

#include <chrono>
#include <future>
#include <map>
#include <optional>

#include "services/buffer/home.h"
#include "services/buffer/protocol.h"

namespace headpond::services {

// A second, between two readings.
struct Rates {
  double seconds = 0;
  double bytes_read = 0;
  double bytes_written = 0;
  double operations = 0;
  double bytes_staged_in = 0;
  double bytes_staged_out = 0;
  double bytes_replicated = 0;
  double messages = 0;  // Of the shared tree, sent and received.
  double remote_bytes_read = 0;
  double bytes_served = 0;
  double bytes_spilled_out = 0;
  double bytes_spilled_in = 0;
  std::map<uint64_t, double> transfers;  // Bytes, by id.
};

struct Reading {
  BufferStatus status;         // The state is "silent" if its daemon does not answer.
  std::optional<Rates> rates;  // Only if it answered this time and the last.
};

class Readings {
 public:
  // Leaves out the buffers that have gone. A daemon that hangs holds it up once, for a few seconds.
  std::vector<Reading> take(const std::vector<Home>& homes);

 private:
  using Clock = std::chrono::steady_clock;

  struct Answer {
    std::optional<BufferStatus> status;
    Clock::time_point time;
  };
  struct Followed {
    std::future<Answer> awaited;
    Clock::time_point patience;
    Answer last;
  };

  static std::optional<Reading> hear(const Home& home, Followed& followed);

  std::map<std::string, Followed> followed_;  // By the home's path.
};

}  // namespace headpond::services
