#include "services/monitor/metrics.h"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>

#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/daemon/log.h"
#include "services/group/places.h"
#include "services/monitor/display.h"
#include "services/net/modules.h"

namespace headpond::services {
namespace {

constexpr int kMaxPorts = 256;

// As --listen, but it is the host that may be left out, and port 0 is any.
std::optional<Listen> parse_metrics(std::string_view given) {
  std::string text(trim(given));
  if (text.find(':') == std::string::npos) text.insert(0, ":");
  const bool is_any = text.ends_with(":0");
  if (is_any) text.back() = '1';
  std::optional<Listen> place = parse_listen(text);
  if (!place || place->low_port == 0) return std::nullopt;
  if (is_any) place->low_port = place->high_port = 0;
  if (place->host.empty()) place->host = "127.0.0.1";
  return place;
}

std::string address_of(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

// 0 if it can be listened at. The server's library would not tell the cause.
int obstacle_at(const std::string& host, int port) {
  const addrinfo wanted{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0) return EINVAL;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const Descriptor probe(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int yes = 1;
  const bool is_free = probe && setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
                       bind(probe.get(), found->ai_addr, found->ai_addrlen) == 0;
  return is_free ? 0 : errno;
}

// Other users of the node can read these, so they hold no path.
class Families {
 public:
  using Labels = decltype(Series::labels);

  explicit Families(const std::string& buffer) : buffer_(printable(buffer)) {}

  Families& begin(const std::string& name, const char* help) {
    all_.push_back({"headpond_" + name, help});
    return *this;
  }
  Families& add(double value, Labels labels = {}) {
    for (auto& [name, text] : labels) text = printable(text);
    labels.emplace(labels.begin(), "buffer", buffer_);
    all_.back().series.push_back({std::move(labels), value});
    return *this;
  }
  std::vector<Family> take() { return std::move(all_); }

 private:
  std::string buffer_;
  std::vector<Family> all_;
};

void add_volume(Families& all, const BufferStatus& status) {
  const fs::Activity& done = status.activity;
  all.begin("buffer_info", "What the buffer is. Always 1.")
      .add(1, {{"job_id", status.record.job}, {"medium", status.medium}, {"version", HEADPOND_VERSION}});
  all.begin("start_time_seconds", "When the buffer started, since 1970.").add(status.record.started_ns / 1e9);
  all.begin("kept", "1 if the buffer is kept because its data is not safe elsewhere.")
      .add(status.state == "kept" ? 1 : 0);
  all.begin("size_bytes", "The size of the pool.").add(status.record.size_bytes);
  all.begin("used_bytes", "Space in use.").add(status.used_bytes);
  all.begin("peak_used_bytes", "The most space that was seen in use.").add(status.usage.peak_used_bytes);
  all.begin("read_bytes_total", "Read from files, also by staging.").add(done.bytes_read);
  all.begin("written_bytes_total", "Written to files, also by staging.").add(done.bytes_written);
  all.begin("operations_total", "Operations on files, also by staging.");
  for (const auto& [name, count] : operations_of(done)) all.add(count, {{"operation", name}});
}

void add_staging(Families& all, const BufferStatus& status) {
  const auto add = [&](const char* name, const char* help, uint64_t Staged::*field, double unit) {
    all.begin(name, help);
    for (const auto& [direction, sum] : status.usage.staged)
      all.add(sum.*field * unit, {{"direction", direction}});
  };
  add("staged_bytes_total", "Bytes that transfers have copied.", &Staged::bytes, 1);
  add("staged_files_total", "Files that transfers have copied.", &Staged::files, 1);
  add("staging_seconds_total", "The time of all transfers but watches.", &Staged::nanoseconds, 1e-9);
  add("failed_transfers_total", "Transfers that have failed.", &Staged::failed_transfers, 1);
  all.begin("transfers", "Transfers that have not ended.");
  for (const auto state : {TransferState::kQueued, TransferState::kRunning, TransferState::kWatching})
    all.add(std::ranges::count(status.transfers, state, &TransferStatus::state), {{"state", name_of(state)}});
}

void add_replication(Families& all, const BufferStatus& status) {
  const ChainStatus& chain = status.chain;
  if (chain.state.empty()) return;
  all.begin("replicas_wanted", "Copies on other nodes that were asked for.")
      .add(status.record.replication.replicas);
  all.begin("replicas_current", "Members of the chain that keep up.")
      .add(std::ranges::count(chain.members, "current", &MemberStatus::state));
  all.begin("replica_lag_bytes", "Changes that the chain has yet to acknowledge.").add(chain.lag_bytes);
  all.begin("replica_lag_seconds", "For how long the chain has been behind.").add(chain.lag_seconds);
  all.begin("replica_sent_bytes_total", "Sent to the chain.").add(chain.sent_bytes);
}

void add_sharing(Families& all, const BufferStatus& status) {
  if (!status.record.shared) return;
  const SharingStatus& sharing = status.sharing;
  all.begin("shared_messages_total", "Calls between nodes for the shared tree.")
      .add(sharing.messages_sent, {{"direction", "sent"}})
      .add(sharing.messages_received, {{"direction", "received"}});
  all.begin("shared_leases", "Leases that other nodes hold from this one.").add(sharing.leases_lent);
  all.begin("shared_grants_total", "Leases that this node has granted.").add(sharing.leases_granted);
  all.begin("shared_recalls_total", "Leases that this node has recalled.").add(sharing.leases_recalled);
  all.begin("shared_fetched_bytes_total", "Read from other nodes.").add(sharing.remote_bytes_read);
  all.begin("shared_served_bytes_total", "Read from this node by others.").add(sharing.bytes_served);
}

void add_spill(Families& all, const SpillStatus& spill) {
  if (spill.file.empty()) return;
  all.begin("spilled_bytes", "Data that is in the spill file.").add(spill.spilled_bytes);
  all.begin("spill_room_bytes", "Free space in the spill directory.").add(spill.room_bytes);
  all.begin("spill_moved_bytes_total", "Moved out of the pool to the spill file, and back in.")
      .add(spill.bytes_out, {{"direction", "out"}})
      .add(spill.bytes_in, {{"direction", "in"}});
}

std::vector<Family> collect(const MetricsServer::Source& source) try {
  const std::optional<BufferStatus> status = source();
  if (!status) return {};
  Families all(status->name);
  add_volume(all, *status);
  add_staging(all, *status);
  add_replication(all, *status);
  add_sharing(all, *status);
  add_spill(all, status->spill);
  return all.take();
} catch (const std::exception& error) {
  write_log(std::string("cannot collect the metrics: ") + error.what());
  return {};
}

}  // namespace

std::string fault_in_metrics(const std::string& text) {
  const std::optional<Listen> place = parse_metrics(text);
  if (!place) {
    return shell_quote(text) +
           " is no place to serve metrics at\nWrite it like 9400, 9400-9415 or eth0:9400. Port 0 is any.";
  }
  if (place->high_port - place->low_port < kMaxPorts) return "";
  return fmt::format("a range may have at most {} ports", kMaxPorts);
}

MetricsServer::MetricsServer(const MonitorPlan& plan, const Source& source) {
  const std::optional<Listen> place = parse_metrics(plan.metrics);
  if (!place) throw Failure(fault_in_metrics(plan.metrics));
  const std::string path = module_path("metrics");
  if (path.empty()) {
    throw Failure("this Headpond cannot serve metrics\nInstall prometheus-cpp, and build Headpond again.");
  }
  const auto open = reinterpret_cast<decltype(&headpond_open_exposer)>(
      load_module(path, "the metrics server", "headpond_open_exposer"));
  const std::string host =
      place->host == "0.0.0.0" || place->host == "::" ? place->host : own_address(place->host);

  std::vector<int> ports;
  if (const std::optional<Listen> earlier = parse_metrics(plan.address)) ports.push_back(earlier->low_port);
  for (int port = place->low_port; port <= place->high_port; ++port) ports.push_back(port);
  int error = 0;
  for (const int port : ports) {
    error = obstacle_at(host, port);
    if (error == 0) exposer_.reset(open(address_of(host, port), [source] { return collect(source); }));
    if (!exposer_) continue;
    address_ = address_of(host, exposer_->port());
    return;
  }
  std::string cause = error != 0 ? error_text(error) : "the server did not start";
  if (error == 0 && host.find(':') != std::string::npos) cause += "; its library, CivetWeb, may lack IPv6";
  throw Failure(fmt::format(
      "cannot serve metrics at {}{}: {}\nGive --metrics another place: a range of ports, or 0 for any.",
      address_of(host, place->low_port),
      place->high_port > place->low_port ? fmt::format("-{}", place->high_port) : "", cause));
}

}  // namespace headpond::services
