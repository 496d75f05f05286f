#include "services/command/settings.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/failover/settings.h"
#include "services/monitor/metrics.h"
#include "services/persistent/terms.h"
#include "services/replication/plan.h"

namespace headpond::services {
namespace {

constexpr std::array kNames = {"size",         "pool",
                               "mount",        "persistent",
                               "store",        "prefault",
                               "no-fuse",      "no-gate",
                               "stage-in",     "stage-out",
                               "expand",       "bandwidth",
                               "job",          "group",
                               "nodes",        "node",
                               "domain",       "listen",
                               "transport",    "secret-file",
                               "replicas",     "replication",
                               "warm-replica", "sync-timeout",
                               "zookeeper",    "zookeeper-timeout",
                               "darshan",      "metrics",
                               "summary",      "shared",
                               "spill"};

[[noreturn]] void refuse(const GivenSetting& setting, const std::string& why) {
  throw Failure(setting.origin + ": " + why, kExitUsage);
}

const std::string& single(const GivenSetting& setting) {
  if (setting.values.size() != 1 || setting.values[0].empty()) refuse(setting, "needs one value");
  return setting.values[0];
}

bool truth(const GivenSetting& setting) {
  const std::string word = lower_case(trim(single(setting)));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  refuse(setting, "needs true or false, not " + shell_quote(single(setting)));
}

uint64_t size(const GivenSetting& setting) {
  const std::optional<uint64_t> bytes = parse_size(single(setting));
  if (!bytes)
    refuse(setting, shell_quote(single(setting)) + " is not a size\nWrite it like 512M, 4G or 1.5T.");
  if (*bytes < fs::kMinPoolBytes) {
    refuse(setting, fmt::format("{} is too small\nA pool needs at least {}.", format_size(*bytes),
                                format_size(fs::kMinPoolBytes)));
  }
  return *bytes;
}

Placeholders placeholders(const GivenSetting& setting) {
  Placeholders found;
  for (const std::string& value : setting.values) {
    if (value.size() < 2 || std::isalpha(static_cast<unsigned char>(value[0])) == 0 || value[1] != '=') {
      refuse(setting, "needs LETTER=TEXT, not " + shell_quote(value));
    }
    found[value[0]] = value.substr(2);
  }
  return found;
}

std::vector<PersistentUse> persistent_uses(const GivenSetting& setting) {
  try {
    return parse_uses(setting.values);
  } catch (const Failure& failure) {
    refuse(setting, failure.what());
  }
}

GivenSettings settings_from_file() {
  const std::optional<std::string> chosen = variable("HEADPOND_CONFIG");
  const std::string directory =
      variable("XDG_CONFIG_HOME").value_or(variable("HOME").value_or("") + "/.config");
  const std::string path = chosen.value_or(directory + "/headpond/config.toml");
  const std::optional<std::string> text = read_file(path);
  if (text) return settings_from_toml(*text, path);
  const int error = errno;
  // Batch jobs often have a HOME that is missing or another user's.
  if (!chosen && access(path.c_str(), F_OK) != 0) return {};
  throw Failure(fmt::format("cannot read the settings in {}: {}", shell_quote(path), error_text(error)),
                kExitUsage);
}

}  // namespace

bool is_repeatable(const std::string& name) {
  return name.starts_with("stage-") || name == "expand" || name == "persistent";
}

uint64_t parse_bandwidth(const GivenSetting& setting) {
  std::string_view text = trim(single(setting));
  if (lower_case(text).ends_with("/s")) text.remove_suffix(2);
  const std::optional<uint64_t> bytes = parse_size(text);
  if (!bytes)
    refuse(setting,
           shell_quote(single(setting)) + " is not a rate\nWrite it in bytes a second, like 200M or 1.5G.");
  return *bytes;
}

GivenSettings settings_from_variables() {
  GivenSettings given;
  for (const std::string name : kNames) {
    std::string upper = "HEADPOND_" + (name == "shared" ? "sharing" : name);  // See kSharedVariable.
    for (char& c : upper) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
    if (const std::optional<std::string> value = variable(upper)) {
      given[name] = {is_repeatable(name) ? split(*value, "\n") : std::vector{*value}, upper};
    }
  }
  return given;
}

Settings interpret(const GivenSettings& given) {
  Settings settings;
  for (const auto& [name, setting] : given) {
    if (name == "size") {
      settings.size_bytes = size(setting);
    } else if (name == "pool") {
      settings.pool = single(setting);
    } else if (name == "mount") {
      settings.mount = single(setting);
    } else if (name == "persistent") {
      settings.persistent = persistent_uses(setting);
    } else if (name == "store") {
      settings.store = single(setting);
    } else if (name == "prefault") {
      settings.prefault = truth(setting);
    } else if (name == "no-fuse") {
      settings.no_fuse = truth(setting);
    } else if (name == "no-gate") {
      settings.no_gate = truth(setting);
    } else if (name == "darshan") {
      settings.darshan = truth(setting);
    } else if (name == "shared") {
      settings.shared = settings.group.is_shared = truth(setting);
    } else if (name == "spill") {
      settings.spill = single(setting);
    } else if (name == "stage-in") {
      settings.stage_in = setting.values;
    } else if (name == "stage-out") {
      settings.stage_out = setting.values;
    } else if (name == "expand") {
      settings.placeholders = placeholders(setting);
    } else if (name == "bandwidth") {
      settings.bandwidth = parse_bandwidth(setting);
    } else if (name == "metrics") {
      settings.monitor.metrics = single(setting);
      if (const std::string fault = fault_in_metrics(single(setting)); !fault.empty()) refuse(setting, fault);
    } else if (name == "summary") {
      settings.monitor.summary = truth(setting);
    } else if (name == "job") {
      settings.job = single(setting);
    } else if (is_replication_setting(name)) {
      if (const std::string fault = set_replication(settings.replication, name, single(setting));
          !fault.empty())
        refuse(setting, fault);
    } else if (name == "zookeeper" || name == "zookeeper-timeout") {
      if (const std::string fault = set_failover(settings.failover, name, single(setting)); !fault.empty())
        refuse(setting, fault);
    } else if (GroupSettings::has(name)) {
      if (const std::string fault = settings.group.set(name, single(setting)); !fault.empty())
        refuse(setting, fault);
    } else {
      std::string known;
      for (const char* one : kNames) known.append(known.empty() ? "" : ", ").append(one);
      refuse(setting, "there is no such setting\nThe settings are: " + known + ".");
    }
  }
  return settings;
}

Settings load_settings(GivenSettings flags) {
  flags.merge(settings_from_variables());
  flags.merge(settings_from_file());
  return interpret(flags);
}

}  // namespace headpond::services
