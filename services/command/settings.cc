#include "services/command/settings.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr std::array kNames = {"size", "pool", "mount", "prefault", "no-fuse", "stage-in", "stage-out"};

[[noreturn]] void refuse(const GivenSetting& setting, const std::string& why) {
  throw Failure(setting.origin + ": " + why, kExitUsage);
}

const std::string& single(const GivenSetting& setting) {
  if (setting.values.size() != 1 || setting.values[0].empty()) refuse(setting, "needs one value");
  return setting.values[0];
}

bool truth(const GivenSetting& setting) {
  const std::string word = lower_case(trim(single(setting)));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  refuse(setting, "needs true or false, not " + shell_quote(single(setting)));
}

uint64_t size(const GivenSetting& setting) {
  const std::optional<uint64_t> bytes = parse_size(single(setting));
  if (!bytes)
    refuse(setting, shell_quote(single(setting)) + " is not a size\nWrite it like 512M, 4G or 1.5T.");
  if (*bytes < fs::kMinPoolBytes) {
    refuse(setting, fmt::format("{} is too small\nA pool needs at least {}.", format_size(*bytes),
                                format_size(fs::kMinPoolBytes)));
  }
  return *bytes;
}

GivenSettings settings_from_file() {
  const std::optional<std::string> chosen = variable("HEADPOND_CONFIG");
  const std::string directory =
      variable("XDG_CONFIG_HOME").value_or(variable("HOME").value_or("") + "/.config");
  const std::string path = chosen.value_or(directory + "/headpond/config.toml");
  const std::optional<std::string> text = read_file(path);
  if (text) return settings_from_toml(*text, path);
  const int error = errno;
  // Batch jobs often have a HOME that is missing or another user's.
  if (!chosen && access(path.c_str(), F_OK) != 0) return {};
  throw Failure(fmt::format("cannot read the settings in {}: {}", shell_quote(path), error_text(error)),
                kExitUsage);
}

}  // namespace

GivenSettings settings_from_variables() {
  GivenSettings given;
  for (const std::string name : kNames) {
    std::string upper = "HEADPOND_" + name;
    for (char& c : upper) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
    if (const std::optional<std::string> value = variable(upper)) {
      given[name] = {name.starts_with("stage-") ? split(*value, "\n") : std::vector{*value}, upper};
    }
  }
  return given;
}

Settings interpret(const GivenSettings& given) {
  Settings settings;
  for (const auto& [name, setting] : given) {
    if (name == "size") {
      settings.size_bytes = size(setting);
    } else if (name == "pool") {
      settings.pool = single(setting);
    } else if (name == "mount") {
      settings.mount = single(setting);
    } else if (name == "prefault") {
      settings.prefault = truth(setting);
    } else if (name == "no-fuse") {
      settings.no_fuse = truth(setting);
    } else if (name == "stage-in") {
      settings.stage_in = setting.values;
    } else if (name == "stage-out") {
      settings.stage_out = setting.values;
    } else {
      std::string known;
      for (const char* one : kNames) known.append(known.empty() ? "" : ", ").append(one);
      refuse(setting, "there is no such setting\nThe settings are: " + known + ".");
    }
  }
  return settings;
}

Settings load_settings(GivenSettings flags) {
  flags.merge(settings_from_variables());
  flags.merge(settings_from_file());
  return interpret(flags);
}

}  // namespace headpond::services
