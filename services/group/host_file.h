// A host file: one node a line, as NAME [address=HOST] [port=N] [domain=TEXT].
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headpond::services {

struct Host {
  std::string name;
  std::string address;  // Empty for its name.
  uint16_t port = 0;
  std::string domain;
  bool operator==(const Host&) const = default;
};

// Both throw a Failure that names the line.
std::vector<Host> parse_host_file(std::string_view text, const std::string& path);
std::vector<Host> read_host_file(const std::string& path);

std::string format_host_file(const std::vector<Host>& hosts);

}  // namespace headpond::services
