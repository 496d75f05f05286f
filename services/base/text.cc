#include "services/base/text.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>

namespace headpond::services {

std::optional<uint64_t> parse_size(std::string_view text) {
  text = trim(text);
  if (text.empty() || std::isdigit(static_cast<unsigned char>(text[0])) == 0) return std::nullopt;
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;

  const std::string unit = lower_case(trim({rest, text.end()}));
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgtp").find(unit[0]);
    const std::string suffix = unit.substr(1);
    if (power == std::string_view::npos) return std::nullopt;
    if (!suffix.empty() && suffix != "i" && suffix != "ib" && suffix != "b") return std::nullopt;
    number *= std::pow(suffix == "b" ? 1000.0 : 1024.0, power + 1);
  }
  if (number >= 0x1p63) return std::nullopt;
  return std::llround(number);
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double number = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; number >= 1024; number /= 1024) ++unit;
  return fmt::format("{:.{}f} {}iB", number, number == std::floor(number) ? 0 : 1, *unit);
}

std::string shell_quote(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./:,+@%").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string digest(std::string_view text, size_t bytes) {
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0)).substr(0, 2 * bytes);
}

void tell_user(std::string_view message) {
  std::string text = "headpond: ";
  for (const char c : message) text += c == '\n' ? std::string("\n          ") : std::string(1, c);
  text += '\n';
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace headpond::services
