// From the options of `run` and `start`, and from the launcher, to a buffer's GroupPlan.
#pragma once

#include "services/group/plan.h"

namespace headpond::services {

struct GroupSettings {
  std::string group;  // A directory, a host file, or "none".
  uint32_t nodes = 0;
  std::string node;
  std::string domain;
  std::string listen;
  std::string transport;
  std::string secret_file;

  std::string launch;  // Set by `run` under a launcher: the same for all of its ranks.

  bool is_shared = false;  // Then nodes must not silently go without a group.

  static bool has(const std::string& name);
  // Returns what is wrong with the value, if anything.
  std::string set(const std::string& name, const std::string& value);
};

// Throws a Failure if what was asked for cannot work. Groups of different `job`s may share a directory.
GroupPlan plan_group(const GroupSettings& settings, const std::string& job);

}  // namespace headpond::services
