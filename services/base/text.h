// Reading and writing the small pieces of text that users see.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headpond::services {

// "4G", "1.5 GiB", "500mb", "1048576". G and GiB are powers of 1024, and GB is a power of 1000.
std::optional<uint64_t> parse_size(std::string_view text);
std::string format_size(uint64_t bytes);

// As a POSIX shell would need it. Plain words stay as they are.
std::string shell_quote(std::string_view text);

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// Leaves out empty pieces.
std::vector<std::string> split(std::string_view text, std::string_view separators);

// Eight hexadecimal digits for each 4 of `bytes` (at most 8), the same on every machine.
std::string digest(std::string_view text, size_t bytes);

// Prints "headpond: message" on standard error, with further lines indented to match.
void tell_user(std::string_view message);

}  // namespace headpond::services
