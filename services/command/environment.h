// The environment that puts a program in a buffer, and that which keeps the daemon out of any.
#pragma once

#include <map>

#include "services/buffer/home.h"

namespace headpond::services {

inline constexpr const char* kSanitizerVariable = "ASAN_OPTIONS";

using Variables = std::map<std::string, std::string>;

std::string own_executable();

// Where libheadpond.so should be, going by where this program is.
std::string library_path();

// What to set, on top of this process's environment. An empty value unsets.
Variables variables_for(const Home& home, const Record& record);

std::vector<std::string> environment_with(const Variables& variables);
std::vector<std::string> environment_without_preload();

// The buffer that this process runs in.
std::optional<Home> enclosing_buffer();

}  // namespace headpond::services
