// Who still has a device, as far as /proc shows.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace headpond::services {

// The paths of a directory's entries, for as long as they can be read.
std::vector<std::string> entries_of(const std::string& directory);

// The id of a process that has the character device open or mapped, by whichever node.
std::optional<std::string> find_user(dev_t device);

}  // namespace headpond::services
