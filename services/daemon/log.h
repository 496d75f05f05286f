#pragma once

#include <string>

namespace headpond::services {

// Adds a line, with the time and the process id, to standard error, which is the buffer's log.
void write_log(const std::string& message);

}  // namespace headpond::services
