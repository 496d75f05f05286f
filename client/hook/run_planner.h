// Runs the planner, unnoticed by the application: no SIGCHLD, and no child that wait() could find.
#pragma once

namespace headpond::hook {

// Writes the plan for the file `library` to the empty regular file `output`. Returns null, or why not.
const char* run_planner(const char* library, int output);

}  // namespace headpond::hook
