#include "services/monitor/exposer.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

namespace headpond::services {
namespace {

class Collector : public prometheus::Collectable {
 public:
  explicit Collector(Exposer::Collect collect) : collect_(std::move(collect)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families;
    for (const Family& family : collect_()) {
      using prometheus::MetricType;
      families.push_back({family.name, family.help,
                          family.name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge});
      for (const Series& series : family.series) {
        prometheus::ClientMetric& metric = families.back().metric.emplace_back();
        for (const auto& [name, text] : series.labels) metric.label.push_back({name, text});
        metric.counter.value = metric.gauge.value = series.value;
      }
    }
    return families;
  }

 private:
  Exposer::Collect collect_;
};

class Server : public Exposer {
 public:
  // A client that says nothing gives its thread up well within Prometheus's own timeout.
  Server(const std::string& address, const Collect& collect)
      : collector_(std::make_shared<Collector>(collect)),
        exposer_(std::vector<std::string>{"listening_ports", address, "num_threads", "2",
                                          "request_timeout_ms", "3000"}) {
    exposer_.RegisterCollectable(collector_);
  }

  uint16_t port() const override { return exposer_.GetListeningPorts().at(0); }

 private:
  std::shared_ptr<Collector> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] const char* headpond_module_version() { return HEADPOND_VERSION; }

extern "C" Exposer* headpond_open_exposer(const std::string& address, const Exposer::Collect& collect) {
  try {
    return new Server(address, collect);
  } catch (const std::exception&) {
    return nullptr;  // What it says gives no cause.
  }
}

}  // namespace headpond::services
