#include "services/site/site_file.h"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <set>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/failover/arbiter.h"
#include "services/failover/plan.h"
#include "services/group/settings.h"
#include "services/monitor/metrics.h"

namespace headpond::services {
namespace {

struct TimeUnit {
  const char* spellings;
  const char* name;
  uint64_t seconds;
};
constexpr std::array<TimeUnit, 5> kTimeUnits = {
    {{"d day days", "d", 86400},
     {"h hr hour hours", "h", 3600},
     {"m min minute minutes", "min", 60},
     {"s sec second seconds", "s", 1},
     {"w week weeks", "w", 604800}}};  // Last, so that it is read and never printed.

// One key and its value.
class Entry {
 public:
  Entry(const toml::key& key, const toml::node& node, const std::string& file)
      : name_(lower_case(key.str())), key_(key), node_(node), file_(file) {}

  const std::string& name() const { return name_; }
  std::string key() const {
    std::string key = name_;
    std::ranges::replace(key, '_', '-');
    return key;
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw Failure(
        fmt::format("{}, line {}: {}: {}", shell_quote(file_), key_.source().begin.line, key_.str(), why),
        kExitUsage);
  }

  std::string text() const {
    if (const auto* number = node_.as_integer()) return std::to_string(number->get());
    if (!node_.is_string()) refuse("needs a value in quotes");
    return std::string(trim(node_.as_string()->get()));
  }

  bool truth() const {
    if (!node_.is_boolean()) refuse("needs true or false");
    return node_.as_boolean()->get();
  }

  std::string path() const {
    std::string path = std::filesystem::path(text()).lexically_normal();
    if (path.ends_with('/')) path.pop_back();
    if (!path.starts_with('/') || std::ranges::any_of(path, [](unsigned char c) { return c < ' '; }))
      refuse("needs an absolute path below /");
    return path;
  }

  uint64_t size(uint64_t least) const {
    const std::optional<uint64_t> bytes = parse_size(text());
    if (!bytes) refuse(shell_quote(text()) + " is not a size\nWrite it like \"512M\", \"4G\" or \"1.5T\".");
    if (*bytes < least) refuse("must be at least " + format_size(least));
    return *bytes;
  }

  uint64_t seconds() const {
    const std::string given = lower_case(text());
    uint32_t count = 0;
    const auto [rest, error] = std::from_chars(given.data(), given.data() + given.size(), count);
    for (const TimeUnit& unit : kTimeUnits) {
      const std::vector<std::string> spellings = split(unit.spellings, " ");
      if (error == std::errc() && count > 0 && std::ranges::count(spellings, trim(rest)) != 0)
        return count * unit.seconds;
    }
    refuse(shell_quote(text()) + " is not a time\nWrite it like \"90s\", \"5m\", \"24h\" or \"7d\".");
  }

  std::vector<Entry> entries() const {
    if (!node_.is_table()) refuse("needs a table, as in [pools.NAME]");
    return entries_of(*node_.as_table(), file_);
  }

  static std::vector<Entry> entries_of(const toml::table& table, const std::string& file) {
    std::vector<Entry> entries;
    std::set<std::string> seen;
    for (const auto& [key, node] : table) {
      const Entry& entry = entries.emplace_back(key, node, file);
      if (!seen.insert(entry.key()).second) entry.refuse("is set twice");
    }
    return entries;
  }

 private:
  std::string name_;
  const toml::key& key_;
  const toml::node& node_;
  const std::string& file_;
};

SitePool parse_pool(const Entry& table) {
  SitePool pool{.name = table.name()};
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  // Slurm would take a type that starts with a digit for a count.
  if (pool.name.empty() || std::isalpha(pool.name[0]) == 0 || !std::ranges::all_of(pool.name, plain))
    table.refuse("a pool's name is a letter, then letters, digits and '_'");
  for (const Entry& entry : table.entries()) {
    if (entry.key() == "path") {
      pool.path = entry.path();
      if (pool.path.starts_with("/dev/dax"))
        entry.refuse("needs a directory, for the records\nGive the DAX device as: device = \"" + pool.path +
                     "\"");
    } else if (entry.key() == "device") {
      pool.device = entry.path();
    } else if (entry.key() == "dram") {
      pool.dram = entry.truth();
    } else if (entry.key() == "capacity") {
      pool.capacity_bytes = entry.size(fs::kMinPoolBytes);
    } else if (entry.key() == "max-size") {
      pool.max_bytes = entry.size(fs::kMinPoolBytes);
    } else if (entry.key() == "default-size") {
      pool.default_bytes = entry.size(fs::kMinPoolBytes);
    } else {
      entry.refuse(
          "a pool has no such setting\nIts settings are: path, device, dram, capacity, max-size, "
          "default-size.");
    }
  }
  if (pool.path.empty() || pool.capacity_bytes == 0) table.refuse("a pool needs a path and a capacity");
  if (pool.dram && !pool.device.empty())
    table.refuse("a device is not part of a job's memory\nLeave out dram.");
  if (pool.max_bytes > pool.capacity_bytes) table.refuse("its max-size is more than its capacity");
  pool.max_bytes = std::min(pool.max_bytes != 0 ? pool.max_bytes : pool.capacity_bytes, fs::kMaxPoolBytes);
  if (pool.default_bytes > pool.max_bytes) table.refuse("its default-size is more than a job may have");
  return pool;
}

void parse_pools(const Entry& tables, Site& site) {
  for (const Entry& table : tables.entries()) {
    const SitePool pool = parse_pool(table);
    for (const SitePool& other : site.pools) {
      if (other.path == pool.path) table.refuse("has the same path as the pool " + other.name);
    }
    site.pools.push_back(pool);
  }
}

}  // namespace

const SitePool& Site::pool(const std::string& name) const {
  const auto found =
      std::ranges::find(pools, name.empty() ? default_pool : lower_case(name), &SitePool::name);
  if (found != pools.end()) return *found;
  std::string names;
  for (const SitePool& one : pools) names.append(names.empty() ? "" : ", ").append(one.name);
  throw Failure(fmt::format("{}\nGive --bb-medium one of: {}.",
                            name.empty() ? "this site has no default pool"
                                         : "this site has no pool named " + shell_quote(name),
                            names),
                kExitUsage);
}

Site parse_site(const std::string& text, const std::string& path) {
  toml::table table;
  try {
    table = toml::parse(text, path);
  } catch (const toml::parse_error& error) {
    throw Failure(
        fmt::format("{}, line {}: {}\nThe file is TOML in UTF-8, with lines like: capacity = \"64G\"",
                    shell_quote(path), error.source().begin.line, error.description()),
        kExitUsage);
  }
  Site site;
  const std::vector<Entry> entries = Entry::entries_of(table, path);
  const Entry* default_pool = nullptr;
  const Entry* default_lifetime = nullptr;
  for (const Entry& entry : entries) {
    if (entry.key() == "mount-root") {
      site.mount_root = entry.path();
    } else if (entry.key() == "slurm-bin") {
      site.slurm_bin = entry.path();
    } else if (entry.key() == "default-pool") {
      default_pool = &entry;
    } else if (entry.key() == "drain-bandwidth") {
      site.drain_bytes_per_second = entry.size(1 << 20);
    } else if (entry.key() == "drain-deadline") {
      site.drain_seconds = entry.seconds();
    } else if (entry.key() == "retention") {
      site.retention_seconds = entry.seconds();
    } else if (entry.key() == "metrics") {
      site.metrics = entry.text();
      if (const std::string fault = fault_in_metrics(site.metrics); !fault.empty()) entry.refuse(fault);
    } else if (entry.key() == "transport") {
      site.transport = entry.text();
      if (const std::string fault = GroupSettings().set("transport", site.transport); !fault.empty())
        entry.refuse(fault);
    } else if (entry.key() == "ports") {
      site.ports = entry.text();
      if (site.ports.find('-') == std::string::npos ||
          !GroupSettings().set("listen", ":" + site.ports).empty())
        entry.refuse("needs a range of ports, like \"20000-29999\"");
    } else if (entry.key() == "zookeeper") {
      site.zookeeper = entry.text();
      if (const std::string fault = check_zookeeper_servers(site.zookeeper); !fault.empty())
        entry.refuse(fault);
    } else if (entry.key() == "zookeeper-timeout") {
      if (entry.seconds() > kMaxZooKeeperTimeoutSeconds) entry.refuse("must be an hour at most");
      site.zookeeper_timeout = std::to_string(entry.seconds());
    } else if (entry.key() == "warm-directory") {
      site.warm_directory = entry.path();
    } else if (entry.key() == "verifier-account") {
      site.verifier_account = entry.text();
    } else if (entry.key() == "default-lifetime") {
      default_lifetime = &entry;
    } else if (entry.key() == "max-lifetime") {
      site.max_lifetime_seconds = entry.seconds();
    } else if (entry.key() == "pools") {
      parse_pools(entry, site);
    } else {
      entry.refuse(
          "there is no such setting\nThe settings are: mount-root, slurm-bin, default-pool, drain-bandwidth, "
          "drain-deadline, retention, transport, ports, zookeeper, zookeeper-timeout, warm-directory, "
          "metrics, verifier-account, default-lifetime, max-lifetime, and a [pools.NAME] for each pool.");
    }
  }
  if (site.pools.empty())
    throw Failure(shell_quote(path) + " has no pool\nAdd [pools.NAME], with a path and a capacity.",
                  kExitUsage);
  site.default_lifetime_seconds = default_lifetime != nullptr
                                      ? default_lifetime->seconds()
                                      : std::min(site.default_lifetime_seconds, site.max_lifetime_seconds);
  if (site.default_lifetime_seconds > site.max_lifetime_seconds)
    default_lifetime->refuse("is more than max-lifetime, " + format_duration(site.max_lifetime_seconds));
  if (site.pools.size() == 1) site.default_pool = site.pools[0].name;
  if (default_pool != nullptr) {
    site.default_pool = lower_case(default_pool->text());
    if (std::ranges::count(site.pools, site.default_pool, &SitePool::name) == 0)
      default_pool->refuse("there is no [pools." + site.default_pool + "]");
  }
  return site;
}

Site load_site(const std::string& path) {
  const std::optional<std::string> text = read_file(path);
  if (text) return parse_site(*text, path);
  throw Failure(
      fmt::format("cannot read the site file {}: {}\nAn administrator has to provide it on this node.",
                  shell_quote(path), error_text(errno)));
}

std::string format_duration(uint64_t seconds) {
  const auto whole = [&](const TimeUnit& unit) { return seconds % unit.seconds == 0; };
  const TimeUnit& unit = *std::ranges::find_if(kTimeUnits, whole);
  return fmt::format("{} {}", seconds / unit.seconds, unit.name);
}

}  // namespace headpond::services
