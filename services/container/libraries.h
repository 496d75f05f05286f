// The host's shared libraries, which a container may lack.
#pragma once

#include <map>
#include <string>

namespace headpond::services {

std::string loader_path();
std::string libpmem_path();

// All that loading `file` brings in, but for the loader: paths, by the names that they are asked for by.
std::map<std::string, std::string> libraries_of(const std::string& file);

}  // namespace headpond::services
