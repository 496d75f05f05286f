// What the daemon and the module with prometheus-cpp know of each other. The module is loaded only for a
// buffer with metrics, so that no other command pays for its libraries.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace headpond::services {

struct Series {
  std::vector<std::pair<std::string, std::string>> labels;
  double value;
};

struct Family {
  std::string name;  // A counter's ends with "_total". The others are gauges.
  std::string help;
  std::vector<Series> series;
};

// Serves /metrics on threads of its own, for as long as it lives.
class Exposer {
 public:
  using Collect = std::function<std::vector<Family>()>;

  virtual ~Exposer() = default;
  virtual uint16_t port() const = 0;
};

// Null if it cannot listen at HOST:PORT.
extern "C" [[gnu::visibility("default")]] Exposer* headpond_open_exposer(const std::string& address,
                                                                         const Exposer::Collect& collect);

}  // namespace headpond::services
