// A group whose members a host file lists. They share nothing else, so each works out the others' ports.
#include <unistd.h>

#include <map>

#include "services/base/text.h"
#include "services/group/files.h"
#include "services/group/host_file.h"
#include "services/group/places.h"
#include "services/group/rendezvous.h"

namespace headpond::services {
namespace {

// Below those that Linux hands out by itself.
constexpr uint16_t kLowPort = 20000;
constexpr uint16_t kHighPort = 29999;

class Listed final : public Rendezvous {
 public:
  Listed(GroupPlan plan, const std::string& home)
      : plan_(std::move(plan)), listen_(parse_listen(plan_.listen).value_or(Listen{})) {
    // The next daemon must find the same members, whatever has become of the user's file.
    const std::string copy = home + "/hosts";
    const bool is_first = access(copy.c_str(), F_OK) != 0;
    hosts_ = read_host_file(is_first ? plan_.host_file : copy);
    if (is_first) write_private_file(copy, format_host_file(hosts_));
    for (const Host& host : hosts_) by_name_[host.name] = &host;
  }

  void prepare(TransportOptions& options) override {
    // Ports are no secret, so they tell only 16 bits of it.
    job_seed_ = digest(options.secret, 4).substr(0, 4);
    const auto own = by_name_.find(plan_.node);
    if (own == by_name_.end() || plan_.guest) return;
    if (options.host.empty()) options.host = resolve_host(address_of(*own->second));
    options.ports = ports_of(*own->second);
  }

  void announce(const Transport& transport) override {
    if (transport.address_of("127.0.0.1", kLowPort).empty()) {
      throw Failure(
          "this transport has no ports, so a host file cannot lead to it\nGive --group a directory.");
    }
    transport_ = &transport;
  }

  std::vector<Member> roster() override {
    std::vector<Member> members;
    members.reserve(hosts_.size());
    for (const Host& host : hosts_) members.push_back({host.name, host.domain});
    return members;
  }

  bool sees_arrivals() const override { return false; }
  std::string describe_wait() const override {
    return "Start a buffer on each node of " + shell_quote(plan_.host_file);
  }

  std::vector<Peer> locate(const std::string& node) const override {
    const auto found = by_name_.find(node);
    if (found == by_name_.end()) return {};
    const std::string host = resolve_host(address_of(*found->second));
    std::vector<Peer> places;
    for (const uint16_t port : ports_of(*found->second))
      places.push_back({node, transport_->address_of(host, port)});
    return places;
  }

 private:
  static const std::string& address_of(const Host& host) {
    return host.address.empty() ? host.name : host.address;
  }

  std::vector<uint16_t> ports_of(const Host& host) const {
    if (host.port != 0) return {host.port};
    const bool has_range = listen_.low_port != 0;
    return ports_from(has_range ? listen_.low_port : kLowPort, has_range ? listen_.high_port : kHighPort,
                      job_seed_ + host.name);
  }

  const GroupPlan plan_;
  const Listen listen_;
  std::vector<Host> hosts_;
  std::map<std::string_view, const Host*> by_name_;
  std::string job_seed_;
  const Transport* transport_ = nullptr;
};

}  // namespace

std::unique_ptr<Rendezvous> meet_by_host_file(const GroupPlan& plan, const std::string& home) {
  return std::make_unique<Listed>(plan, home);
}

}  // namespace headpond::services
