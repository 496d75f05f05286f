#include "services/command/routes.h"

#include <fmt/core.h>

#include <filesystem>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

std::vector<std::string> split_at_colons(std::string_view text) {
  std::vector<std::string> parts(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ':') {
      parts.emplace_back();
    } else {
      if (text.substr(i).starts_with("\\:")) ++i;
      parts.back() += text[i];
    }
  }
  return parts;
}

[[noreturn]] void refuse_form(const char* option, std::string_view text, const char* form) {
  throw Failure(
      fmt::format("{} needs {}, not {}\nWrite \\: for a colon in a path.", option, form, shell_quote(text)),
      kExitUsage);
}

std::string buffer_side(const std::string& path, const std::string& mount) {
  if (path.empty()) throw Failure("a path to stage is empty\nThe buffer's root is '.'", kExitUsage);
  std::string text = std::filesystem::path(path).lexically_normal();
  if (is_within(text, mount)) text.erase(0, std::min(mount.size() + 1, text.size()));
  if (text.starts_with('/') || is_within(text, "..")) {
    throw Failure(
        fmt::format("{} is not in the buffer\nOn the buffer's side, give a path relative to its root.",
                    shell_quote(path)),
        kExitUsage);
  }
  if (text.ends_with('/')) text.pop_back();
  return text.empty() ? "." : text;
}

std::string host_side(const std::string& path, const std::string& mount) {
  if (path.empty()) throw Failure("a path to stage is empty", kExitUsage);
  std::string resolved = canonical_path(path);
  if (is_within(resolved, mount)) {
    throw Failure(
        fmt::format("{} is in the buffer\nOne side of a transfer must be outside it.", shell_quote(resolved)),
        kExitUsage);
  }
  return resolved;
}

}  // namespace

Route parse_stage_in(std::string_view text, const std::string& mount) {
  const std::vector<std::string> parts = split_at_colons(text);
  if (parts.size() > 2 || parts.front().empty() || parts.back().empty())
    refuse_form("--stage-in", text, "SRC or SRC:DST");
  if (parts.size() == 2) return make_route_in(parts[0], parts[1], mount);
  const std::string name = base_name(std::filesystem::absolute(parts[0]).lexically_normal());
  return make_route_in(parts[0], name.empty() ? "." : name, mount);
}

Route parse_stage_out(std::string_view text, const std::string& mount) {
  const std::vector<std::string> parts = split_at_colons(text);
  if (parts.size() != 2 || parts[0].empty() || parts[1].empty()) refuse_form("--stage-out", text, "SRC:DST");
  return make_route_out(parts[0], parts[1], mount);
}

Route make_route_in(const std::string& source, const std::string& destination, const std::string& mount) {
  return {host_side(source, mount), buffer_side(destination, mount)};
}

Route make_route_out(const std::string& source, const std::string& destination, const std::string& mount) {
  return {buffer_side(source, mount), host_side(destination, mount)};
}

}  // namespace headpond::services
