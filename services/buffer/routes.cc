#include "services/buffer/routes.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

std::vector<std::string> split_at_colons(std::string_view text, const Placeholders& placeholders) {
  std::vector<std::string> parts(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ':') {
      parts.emplace_back();
    } else {
      if (text.substr(i).starts_with("\\:")) ++i;
      parts.back() += text[i];
    }
  }
  for (std::string& part : parts) part = expand(part, placeholders);
  return parts;
}

[[noreturn]] void refuse_form(const char* option, std::string_view text, const char* form) {
  throw Failure(
      fmt::format("{} needs {}, not {}\nWrite \\: for a colon in a path.", option, form, shell_quote(text)),
      kExitUsage);
}

std::string buffer_side(const std::string& path, const std::string& mount) {
  if (path.empty()) throw Failure("a path to stage is empty\nThe buffer's root is '.'", kExitUsage);
  std::string text = std::filesystem::path(with_shared_root(path)).lexically_normal();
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
  std::string resolved = std::filesystem::path(path).lexically_normal();
  const bool names_tree = with_shared_root(path) != path;
  if (!is_within(resolved, mount) && !names_tree) resolved = canonical_path(path);
  if (is_within(resolved, mount) || names_tree) {
    throw Failure(
        fmt::format("{} is in the buffer\nOne side of a transfer must be outside it.", shell_quote(resolved)),
        kExitUsage);
  }
  return resolved;
}

}  // namespace

std::string expand(std::string_view path, const Placeholders& placeholders) {
  std::string text;
  for (size_t i = 0; i < path.size(); ++i) {
    const char next = path[i] == '%' && i + 1 < path.size() && !placeholders.empty() ? path[i + 1] : '\0';
    const auto found = placeholders.find(next);
    text += found != placeholders.end() ? found->second : std::string(1, path[i]);
    if (found != placeholders.end() || next == '%') ++i;
  }
  return text;
}

Route parse_stage_in(std::string_view text, const std::string& mount, const Placeholders& placeholders) {
  const std::vector<std::string> parts = split_at_colons(text, placeholders);
  if (parts.size() > 2 || parts.front().empty() || parts.back().empty())
    refuse_form("--stage-in", text, "SRC or SRC:DST");
  if (parts.size() == 2) return make_route_in(parts[0], parts[1], mount);
  const std::string name = base_name(std::filesystem::absolute(parts[0]).lexically_normal());
  return make_route_in(parts[0], name.empty() ? "." : name, mount);
}

Route parse_stage_out(std::string_view text, const std::string& mount, const Placeholders& placeholders) {
  const std::vector<std::string> parts = split_at_colons(text, placeholders);
  if (parts.size() != 2 || parts[0].empty() || parts[1].empty()) refuse_form("--stage-out", text, "SRC:DST");
  return make_route_out(parts[0], parts[1], mount);
}

Route make_route_in(const std::string& source, const std::string& destination, const std::string& mount) {
  return {host_side(source, mount), buffer_side(destination, mount)};
}

Route make_route_out(const std::string& source, const std::string& destination, const std::string& mount) {
  return {buffer_side(source, mount), host_side(destination, mount)};
}

std::string parse_place(std::string_view text, const std::string& mount, std::string& node) {
  const std::vector<std::string> parts = split_at_colons(text, {});
  if (parts.size() > 2) refuse_form("stage copy", text, "NODE:PATH");
  if (parts.size() == 2) node = parts[0];
  return buffer_side(parts.back(), mount);
}

void refuse_shared_routes(const std::vector<Route>& stage_in, const std::vector<Route>& stage_out,
                          const char* flag) {
  for (const std::vector<Route>* routes : {&stage_in, &stage_out}) {
    for (const Route& route : *routes) {  // A side that is outside the buffer is absolute.
      for (const std::string* path : {&route.source, &route.destination}) {
        if (is_in_shared_tree(*path)) lacks_shared_tree(*path, flag);
      }
    }
  }
}

std::vector<Route> without(const std::vector<Route>& routes, const std::vector<Route>& others) {
  std::set<Route> seen(others.begin(), others.end());
  std::vector<Route> rest;
  std::ranges::copy_if(routes, std::back_inserter(rest),
                       [&](const Route& one) { return seen.insert(one).second; });
  return rest;
}

std::function<bool(const Route&)> saved_by(const Order& order, const std::vector<Route>& failed) {
  const TransferOptions& options = order.options;
  std::set<std::string> sources;
  if (!options.dry_run && options.include.empty() && options.exclude.empty()) {
    for (const Route& route : without(order.stage_out, failed)) sources.insert(route.source);
  }
  return [sources = std::move(sources)](const Route& route) {
    for (std::string path = route.source; !path.empty(); path = parent_path(path)) {
      if (sources.contains(path)) return true;
    }
    return sources.contains(".") && !is_in_shared_tree(route.source);
  };
}

}  // namespace headpond::services
