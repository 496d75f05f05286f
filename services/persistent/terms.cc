#include "services/persistent/terms.h"

#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ctime>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/persistent/entry.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxNameLength = 64;
constexpr size_t kMaxUses = 16;
constexpr size_t kAccountBytes = 1 << 20;  // A group's entry lists all of its members.
constexpr double kDay = 24 * 3600;
constexpr double kMaxLifetime = 36500 * kDay;

PersistentUse parse_use(const std::string& text) {
  const size_t colon = text.find(':');
  const std::string mode = colon == std::string::npos ? "rw" : lower_case(trim(text.substr(colon + 1)));
  if (mode != "ro" && mode != "rw") {
    throw Failure(
        shell_quote(text) + " is not a persistent buffer and a mode\nWrite NAME, or NAME:ro to read.",
        kExitUsage);
  }
  PersistentUse use{.name = std::string(trim(text.substr(0, colon))), .read_only = mode == "ro"};
  check_persistent_name(use.name);
  return use;
}

double seconds_in(const std::string& unit) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"seconds", 1}, {"minutes", 60}, {"hours", 3600}, {"days", kDay}, {"weeks", 7 * kDay}};
  for (const auto& [name, seconds] : kUnits) {
    if (!unit.empty() && name.starts_with(unit)) return seconds;
  }
  return 0;
}

}  // namespace

void check_persistent_name(const std::string& name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (!name.empty() && name.size() <= kMaxNameLength && allowed(name[0]) &&
      std::ranges::all_of(variable_suffix(name), allowed)) {
    return;
  }
  throw Failure(
      fmt::format("{} cannot be a persistent buffer's name\n"
                  "Use up to {} letters, digits, '_', '-' and '.', with neither of the last two first.",
                  shell_quote(name), kMaxNameLength),
      kExitUsage);
}

std::vector<PersistentUse> parse_uses(const std::vector<std::string>& texts) {
  if (texts.size() > kMaxUses)
    throw Failure(fmt::format("at most {} persistent buffers can be used at once", kMaxUses), kExitUsage);
  std::vector<PersistentUse> uses;
  for (const std::string& text : texts) {
    PersistentUse use = parse_use(text);
    for (const PersistentUse& other : uses) {
      if (other.name == use.name)
        throw Failure("the persistent buffer " + use.name + " is named twice", kExitUsage);
      if (variable_suffix(other.name) != variable_suffix(use.name)) continue;
      throw Failure(fmt::format("{} and {} cannot be used together: both would be $HEADPOND_PERSISTENT_{}",
                                other.name, use.name, variable_suffix(use.name)),
                    kExitUsage);
    }
    uses.push_back(std::move(use));
  }
  return uses;
}

int64_t parse_lifetime(const std::string& text) {
  const std::string lower = lower_case(trim(text));
  if (lower == "never" || lower == "forever") return kNever;
  double number = 0;
  const char* end = lower.data() + lower.size();
  const auto [rest, error] = std::from_chars(lower.data(), end, number, std::chars_format::fixed);
  const double seconds = error == std::errc() ? number * seconds_in(std::string(trim({rest, end}))) : 0;
  if (seconds >= 1 && seconds <= kMaxLifetime) return std::llround(seconds);
  throw Failure(shell_quote(text) + " is not a lifetime between a second and 100 years\n" +
                    "Write it like 90m, 12h, 30d or 2w, or as forever.",
                kExitUsage);
}

gid_t parse_group(const std::string& text) {
  std::vector<char> room(kAccountBytes);
  group entry{};
  group* found = nullptr;
  getgrnam_r(text.c_str(), &entry, room.data(), room.size(), &found);
  if (found != nullptr) return found->gr_gid;
  gid_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && *rest == '\0' && number != static_cast<gid_t>(-1)) return number;
  throw Failure("there is no group " + shell_quote(text) + "\nTo see yours: id", kExitUsage);
}

std::string variable_suffix(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return c == '-' || c == '.'; }, '_');
  return name;
}

int64_t seconds_now() { return std::time(nullptr); }

std::string format_time(int64_t seconds) {
  const time_t time = seconds;
  tm parts{};
  char text[64];
  if (localtime_r(&time, &parts) == nullptr) return std::to_string(seconds);
  return {text, std::strftime(text, sizeof text, "%F %T", &parts)};
}

std::string user_name(uid_t uid) {
  std::vector<char> room(kAccountBytes);
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(uid, &entry, room.data(), room.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(uid);
}

std::string group_name(gid_t gid) {
  std::vector<char> room(kAccountBytes);
  group entry{};
  group* found = nullptr;
  getgrgid_r(gid, &entry, room.data(), room.size(), &found);
  return found != nullptr ? found->gr_name : std::to_string(gid);
}

}  // namespace headpond::services
