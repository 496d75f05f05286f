// `headpond top`.
#pragma once

#include <cstdint>
#include <string>

namespace headpond::services {

struct TopCommand {
  std::string name;  // Empty for the buffer that the caller runs in or, outside one, for all.
  double interval_seconds = 1;
  uint64_t count = 0;  // 0 for no end.
  bool json = false;
};

// Returns its exit status, or throws a Failure.
int show_top(const TopCommand& command);

}  // namespace headpond::services
