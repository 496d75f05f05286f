#include "services/failover/arbiter.h"

#include <algorithm>
#include <charconv>

#include "services/base/text.h"

namespace headpond::services {
namespace {

class DeclaredArbiter final : public Arbiter {
 public:
  Standing hold(const std::string&, uint64_t epoch) override { return {.epoch = epoch}; }
  void end(const std::string&, uint64_t) override {}
  Standing watch(const std::string&, uint64_t epoch) override { return {.epoch = epoch}; }
  void forget(const std::string&) override {}
  bool raise(const std::string&, uint64_t) override { return true; }
  void close() override {}
};

bool is_server(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == 0 || colon == std::string_view::npos) return false;
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), port);
  return error == std::errc() && end == text.end() && port != 0;
}

}  // namespace

std::unique_ptr<Arbiter> make_declared_arbiter() { return std::make_unique<DeclaredArbiter>(); }

std::string check_zookeeper_servers(const std::string& servers) {
  const std::vector<std::string> list = split(servers.substr(0, servers.find('/')), ",");
  const bool plain = std::ranges::all_of(servers, [](unsigned char c) { return std::isgraph(c) != 0; });
  if (plain && !list.empty() && std::ranges::all_of(list, is_server) && !servers.ends_with('/')) return "";
  return shell_quote(servers) + " is not a list of servers\nWrite it like zk1:2181,zk2:2181,zk3:2181.";
}

}  // namespace headpond::services
