#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/command/settings.h"

namespace headpond::services {
namespace {

// TOML knows `true` and `false` only in lower case.
std::string with_plain_booleans(std::string text) {
  const std::string lower = lower_case(text);
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = std::string_view(lower).substr(start, end - start);
    const size_t equals = line.find('=');
    if (equals != std::string_view::npos && line.find_first_of("\"'") > equals) {
      const std::string_view value = trim(line.substr(equals + 1, line.find('#', equals) - equals - 1));
      if (value == "true" || value == "false") text.replace(value.data() - lower.data(), value.size(), value);
    }
    start = end + 1;
  }
  return text;
}

std::string text_of(const toml::node& node, const std::string& origin) {
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  const auto* text = node.as_string();
  if (text == nullptr) throw Failure(origin + ": needs a string, a whole number, true or false", kExitUsage);
  if (text->get().find('\0') != std::string::npos) throw Failure(origin + ": holds a zero byte", kExitUsage);
  return text->get();
}

}  // namespace

GivenSettings settings_from_toml(const std::string& text, const std::string& path) {
  toml::table table;
  try {
    table = toml::parse(with_plain_booleans(text), path);
  } catch (const toml::parse_error& error) {
    throw Failure(fmt::format("{}, line {}: {}\nThe file is TOML in UTF-8, with lines like: size = \"4G\"",
                              shell_quote(path), error.source().begin.line, error.description()),
                  kExitUsage);
  }
  GivenSettings given;
  for (const auto& [key, node] : table) {
    std::string name = lower_case(key.str());
    std::ranges::replace(name, '_', '-');
    GivenSetting setting{
        {}, fmt::format("{}, line {}: {}", shell_quote(path), key.source().begin.line, key.str())};
    if (given.contains(name)) throw Failure(setting.origin + ": is set twice", kExitUsage);
    if (const toml::array* list = node.as_array()) {
      for (const toml::node& element : *list) setting.values.push_back(text_of(element, setting.origin));
    } else {
      setting.values.push_back(text_of(node, setting.origin));
    }
    given[name] = std::move(setting);
  }
  return given;
}

}  // namespace headpond::services
