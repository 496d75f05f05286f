// Names, lifetimes and accounts of persistent buffers, as users write and read them.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "services/persistent/use.h"

namespace headpond::services {

// These throw a Failure with kExitUsage.
void check_persistent_name(const std::string& name);
std::vector<PersistentUse> parse_uses(const std::vector<std::string>& texts);  // Each is NAME[:ro].
int64_t parse_lifetime(const std::string& text);  // "90m", "12h", "30d" in seconds; kNever for "never".
gid_t parse_group(const std::string& text);       // A name or a number.

// The name as it ends a variable's: with '_' for '-' and '.'.
std::string variable_suffix(std::string name);

int64_t seconds_now();
std::string format_time(int64_t seconds);  // Local.
std::string user_name(uid_t uid);
std::string group_name(gid_t gid);

}  // namespace headpond::services
