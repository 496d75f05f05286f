// Trials that run calls on a recording medium, and then recover each state that a power cut could have left.
// Each returns the first fault that it finds, or nothing.
#pragma once

#include "fs/testing/power_recorder.h"
#include "fs/testing/scenarios.h"

namespace headpond::fs::testing {

struct PowerTrial {
  // Each call is made by another thread. The power is cut in all but the first `spared`.
  std::string cut_in_calls(const std::vector<const Scenario*>& calls, size_t spared = 0);

  // A thread dies at each step of a call in turn. Another repairs it, a third makes the call again, and once
  // that has returned the power is cut.
  std::string cut_after_deaths(const Scenario& call);

  // A process stores through a mapping and ends. Another syncs the file.
  std::string cut_after_syncing_for_the_dead();

  std::string cut_in_formatting();
  std::string cut_in_recovery();
  std::string cut_after_closing();

  unsigned states = 12;  // How many subsets of the lines in doubt are tried at each moment.
  FenceLog fences;
  uint64_t recovered = 0;  // How many states have been, in all.
};

}  // namespace headpond::fs::testing
