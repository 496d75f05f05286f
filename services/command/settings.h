// The options of `run` and `start`. Each comes from a flag, or else a variable, or else the settings file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "services/buffer/routes.h"
#include "services/group/settings.h"
#include "services/monitor/types.h"
#include "services/persistent/use.h"
#include "services/replication/types.h"

namespace headpond::services {

struct Settings {
  std::optional<uint64_t> size_bytes;
  std::string pool;
  std::string mount;
  bool prefault = false;
  bool no_fuse = false;
  bool no_gate = false;
  bool darshan = false;
  bool shared = false;
  std::string spill;
  std::string spill_file;  // Its name, for a caller that will remove it. No setting gives it.
  std::vector<std::string> stage_in;
  std::vector<std::string> stage_out;
  Placeholders placeholders;
  uint64_t bandwidth = 0;
  std::string job;
  GroupSettings group;
  ReplicationPlan replication;
  FailoverPlan failover;
  MonitorPlan monitor;
  std::vector<PersistentUse> persistent;
  std::string store;
};

struct GivenSetting {
  std::vector<std::string> values;
  std::string origin;  // For messages.
};

// By the flag's name, without its dashes.
using GivenSettings = std::map<std::string, GivenSetting>;

// Whether the setting may be given several times.
bool is_repeatable(const std::string& name);

// In bytes a second.
uint64_t parse_bandwidth(const GivenSetting& setting);

GivenSettings settings_from_variables();
GivenSettings settings_from_toml(const std::string& text, const std::string& path);

// Throws a Failure that names the origin of a wrong value.
Settings interpret(const GivenSettings& given);

// The file is $HEADPOND_CONFIG, or else headpond/config.toml in the user's configuration directory, if it
// exists.
Settings load_settings(GivenSettings flags);

}  // namespace headpond::services
