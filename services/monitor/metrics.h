// A buffer's status as Prometheus metrics.
#pragma once

#include <memory>
#include <optional>

#include "services/buffer/protocol.h"
#include "services/monitor/exposer.h"

namespace headpond::services {

// What is wrong with a value of --metrics, or nothing.
std::string fault_in_metrics(const std::string& text);

class MetricsServer {
 public:
  // Called from the server's threads. Gives nothing while the buffer is starting.
  using Source = std::function<std::optional<BufferStatus>()>;

  // Tries the plan's earlier address first, so that a new daemon is found where the last one was. Throws a
  // Failure if it cannot listen.
  MetricsServer(const MonitorPlan& plan, const Source& source);

  const std::string& address() const { return address_; }

 private:
  std::unique_ptr<Exposer> exposer_;
  std::string address_;
};

}  // namespace headpond::services
