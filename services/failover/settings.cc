#include "services/failover/settings.h"

#include <fmt/core.h>

#include <charconv>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/failover/arbiter.h"

namespace headpond::services {

std::string set_failover(FailoverPlan& plan, const std::string& name, const std::string& value) {
  const std::string_view text = trim(value);
  if (name == "zookeeper") return check_zookeeper_servers(plan.zookeeper = text);
  uint32_t& seconds = plan.zookeeper_timeout_seconds;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seconds);
  if (error == std::errc() && end == text.end() && seconds > 0 && seconds <= kMaxZooKeeperTimeoutSeconds)
    return "";
  return fmt::format("needs a number of seconds from 1 to {}, not {}", kMaxZooKeeperTimeoutSeconds,
                     shell_quote(value));
}

void plan_failover(Record& record, const FailoverPlan& settings) {
  record.failover = settings;
  std::string& directory = record.replication.directory;
  if (!directory.empty() && !settings.directory.empty())
    directory = settings.directory + "/" + base_name(directory);
}

}  // namespace headpond::services
