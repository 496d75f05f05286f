// The small private files of a group.
#pragma once

#include <string>

namespace headpond::services {

inline constexpr size_t kMinSecretBytes = 16;

// A reader sees all of it or nothing. Without `replace`, leaves a file that exists alone.
void write_private_file(const std::string& path, const std::string& contents, bool replace = true);

// Throws if the file is too short, or open to other users. White space around the secret does not count.
std::string read_secret(const std::string& path);
std::string draw_secret();
std::string in_hexadecimal(std::string_view bytes);

}  // namespace headpond::services
