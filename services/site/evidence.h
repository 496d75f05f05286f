// In the epilog, nodes cannot ask each other what they have. Their destinations tell.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace headpond::services {

// Whether a node of the job, whose `--job` ID is given, has staged a file out at or below one of the paths,
// or begins to within `patience`. `started_ns` stands in for the ID where files cannot carry a mark.
bool has_job_delivered(const std::vector<std::string>& paths, const std::string& job, int64_t started_ns,
                       std::chrono::milliseconds patience);

}  // namespace headpond::services
