#include "services/group/places.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

#include "services/base/failure.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxNameBytes = 200;
constexpr size_t kPortsTried = 4;

bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }

std::string numeric(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

// IPv4 if it has both, so that every node picks the same.
std::string look_up(const std::string& host, int& error) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  error = getaddrinfo(host.c_str(), nullptr, &wanted, &list);
  if (error != 0) return "";
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  for (const addrinfo* one = list; one != nullptr; one = one->ai_next) {
    if (one->ai_family == AF_INET) return numeric(one->ai_addr);
  }
  return numeric(list->ai_addr);
}

// With no name, of the first that is up and is not the loopback.
std::string interface_address(const std::string& name) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  for (const ifaddrs* one = list; one != nullptr; one = one->ifa_next) {
    if (one->ifa_addr == nullptr || one->ifa_addr->sa_family != AF_INET) continue;
    if (name.empty() ? (one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP : name == one->ifa_name) {
      return numeric(one->ifa_addr);
    }
  }
  return "";
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

}  // namespace

std::string fault_in_node_name(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes && name[0] != '.' &&
      name.find_first_of(" /:=,\"#") == std::string_view::npos && std::ranges::none_of(name, is_control)) {
    return "";
  }
  return shell_quote(name.substr(0, kMaxNameBytes)) +
         " is not a node's name\nUse at most 200 bytes, with no dot first, no space, and none of / : = , \" "
         "#.";
}

std::string fault_in_domain(std::string_view domain) {
  if (domain.size() <= kMaxNameBytes && std::ranges::none_of(domain, is_control)) return "";
  return "a failure domain is one line of at most 200 bytes";
}

std::optional<uint16_t> parse_port(std::string_view text) {
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  if (error != std::errc() || end != text.end() || port == 0) return std::nullopt;
  return port;
}

std::optional<Listen> parse_listen(std::string_view text) {
  Listen listen;
  if (text.starts_with('[')) {
    const size_t end = text.find(']');
    if (end == std::string_view::npos) return std::nullopt;
    listen.host = text.substr(1, end - 1);
    text.remove_prefix(end + 1);
  } else {
    listen.host = std::ranges::count(text, ':') > 1 ? text : text.substr(0, text.find(':'));
    text.remove_prefix(listen.host.size());
  }
  if (text.empty()) return listen;
  if (text[0] != ':') return std::nullopt;
  text.remove_prefix(1);
  const size_t dash = text.find('-');
  const std::optional<uint16_t> low = parse_port(text.substr(0, dash));
  const std::optional<uint16_t> high =
      dash == std::string_view::npos ? low : parse_port(text.substr(dash + 1));
  if (!low || !high || *low > *high) return std::nullopt;
  listen.low_port = *low;
  listen.high_port = *high;
  return listen;
}

std::vector<uint16_t> ports_from(uint16_t low, uint16_t high, const std::string& seed) {
  const size_t range = high - low + 1, first = std::stoul(digest(seed, 4), nullptr, 16);
  const size_t count = std::min(range, kPortsTried);
  std::vector<uint16_t> ports(count);
  for (size_t i = 0; i < count; ++i) ports[i] = low + (first + i * (range / count)) % range;
  return ports;
}

std::string resolve_host(const std::string& host) {
  int error = 0;
  std::string address = look_up(host, error);
  if (address.empty())
    throw Failure("cannot find the address of " + shell_quote(host) + ": " + gai_strerror(error));
  return address;
}

std::string own_address(const std::string& host) {
  if (!host.empty()) {
    std::string address = interface_address(host);
    if (address.empty()) address = resolve_host(host);
    if (address == "0.0.0.0" || address == "::") {
      throw Failure("cannot listen at " + address +
                    ": peers could not use it\nName one address or interface.");
    }
    return address;
  }
  int error = 0;
  std::string named = look_up(host_name(), error);
  if (!named.empty() && !is_loopback(named)) return named;
  const std::string other = interface_address("");
  return other.empty() ? "127.0.0.1" : other;
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

}  // namespace headpond::services
