// `headpond grant`: the controller, for an administrator.
#pragma once

#include <cstdint>
#include <string>

namespace headpond::services {

// As they were typed.
struct GrantArguments {
  std::string name;
  std::string device;
  std::string size;
  std::string user;
  std::string group;
  uint64_t lease_seconds = 0;
  bool read_only = false;
  bool persistent = false;
  bool erase = false;
  bool json = false;
};

void run_grant_make(const GrantArguments& arguments);
void run_grant_give(const GrantArguments& arguments);
void run_grant_release(const GrantArguments& arguments);
void run_grant_list(const GrantArguments& arguments);

}  // namespace headpond::services
