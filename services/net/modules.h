// The parts of Headpond that are loaded only when they are needed, for the sake of the libraries they bring.
#pragma once

#include <string>

namespace headpond::services {

// In an installation, or else in a build tree. Empty if there is none.
std::string module_path(const std::string& name);

// Loads it for good, and returns its `entry`. Throws a Failure about `what` if it cannot, or if the module is
// of another release.
void* load_module(const std::string& path, const std::string& what, const char* entry);

}  // namespace headpond::services
