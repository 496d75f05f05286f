// Hands `headpond advise` over to the Python program beside this file.
#pragma once

#include <string>
#include <vector>

namespace headpond::services {

struct AdviseArguments {
  std::vector<std::string> logs;
  int nodes = 0;  // Not given.
  std::string html;
  bool json = false;
};

// Replaces this process, or throws a Failure.
[[noreturn]] int run_advise(const AdviseArguments& arguments);

}  // namespace headpond::services
