// Nodes' names, and the addresses and ports that they listen at.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headpond::services {

// These say what is wrong, or are empty.
std::string fault_in_node_name(std::string_view name);
std::string fault_in_domain(std::string_view domain);

struct Listen {
  std::string host;  // A name, an address or an interface. May be empty.
  uint16_t low_port = 0;
  uint16_t high_port = 0;
};

// "HOST", "HOST:PORT", ":LOW-HIGH", "[::1]:PORT".
std::optional<Listen> parse_listen(std::string_view text);
std::optional<uint16_t> parse_port(std::string_view text);

// The ports that a node tries, in order: a few from the range, which `seed` picks.
std::vector<uint16_t> ports_from(uint16_t low, uint16_t high, const std::string& seed);

// Numeric. Throws if there is none.
std::string resolve_host(const std::string& host);

// The address of `host`, which may be an interface. With none: that of the machine's name, unless it is only
// a loopback address and some interface has a better one.
std::string own_address(const std::string& host);

std::string host_name();

}  // namespace headpond::services
