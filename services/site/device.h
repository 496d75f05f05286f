// A pool on a DAX device is a grant of the controller's, with a symbolic link where the pool file would be.
// For root. Both throw a Failure.
#pragma once

#include <cstdint>
#include <string>

namespace headpond::services {

// Nobody may open it yet. It outlasts a reboot.
void make_pool_on_device(const std::string& device, const std::string& grant, uint64_t bytes,
                         const std::string& link);

// The controller wipes its space. Either part may be missing.
void remove_pool_on_device(const std::string& device, const std::string& grant, const std::string& link);

}  // namespace headpond::services
