#include "services/failover/homes.h"

#include <algorithm>
#include <filesystem>

#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {

constexpr size_t kMaxPartLength = 26;  // Two of these and a number fit in a buffer's name.

std::string plain_name(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  if (text.size() <= kMaxPartLength) return text;
  return text.substr(0, kMaxPartLength - 9) + "-" + digest(text, 4);
}

std::vector<Home> stand_ins_of(const Home& host) {
  std::vector<Home> homes;
  const std::string prefix = plain_name(host.name()) + ".";
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(parent_path(host.path()), error)) {
    const Home home(entry.path());
    if (!home.name().starts_with(prefix)) continue;
    const std::optional<Record> record = home.read_record();
    if (record && record->failover.host_buffer == host.name()) homes.push_back(home);
  }
  return homes;
}

}  // namespace headpond::services
