// What --darshan adds to a job's environment.
#pragma once

#include <map>
#include <string>

namespace headpond::services {

// Variables by name. LD_PRELOAD holds only the libraries to add. Empty if the job is not profiled.
using Profiling = std::map<std::string, std::string>;

// Finds Darshan's runtime through this process's environment, makes the directory for its logs, and tells the
// user where that is. Throws a Failure if Darshan cannot be used. `mount` is empty if it is not known yet.
Profiling plan_profiling(const std::string& mount);

// Darshan goes behind the preloads in `variables`, or else behind this process's.
void add_profiling(const Profiling& profiling, std::map<std::string, std::string>& variables);

}  // namespace headpond::services
