// What a peer may name.
#pragma once

#include <string_view>

namespace headpond::services {

// One entry of a directory, and neither "." nor "..".
bool is_name(std::string_view name);

// "." or names with single slashes between them. Links in it are the volume's affair, which follows none
// out of itself.
bool is_buffer_path(std::string_view path);

// The same from the root of the host's file systems.
bool is_host_path(std::string_view path);

}  // namespace headpond::services
