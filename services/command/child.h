// Running the user's command.
#pragma once

#include <string>
#include <vector>

namespace headpond::services {

// Replaces this process, or exits with 127 or 126 as a shell does.
[[noreturn]] void become(const std::vector<std::string>& command,
                         const std::vector<std::string>& environment);

// Runs the command, passing on the signals that this process gets, and returns its status as a shell would.
// Those signals stay blocked afterwards.
//
// A guard process stands between this one and the command, so that if either of the two is killed, the other
// ends the command and all that it has started. The guard has our descriptors, and so our locks, until then.
int run_guarded(const std::vector<std::string>& command, const std::vector<std::string>& environment);

// Whether run_guarded() has passed on a signal that asks for an end, such as SIGTERM.
bool was_told_to_end();

}  // namespace headpond::services
