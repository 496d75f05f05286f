#include "services/spread/paths.h"

#include <climits>

namespace headpond::services {
namespace {

bool is_names(std::string_view path) {
  if (path.size() >= PATH_MAX) return false;
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    if (!is_name(path.substr(0, slash))) return false;
    path.remove_prefix(slash + 1);
  }
  return is_name(path);
}

}  // namespace

bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

bool is_buffer_path(std::string_view path) { return path == "." || is_names(path); }

bool is_host_path(std::string_view path) {
  return path == "/" || (path.starts_with('/') && is_names(path.substr(1)));
}

}  // namespace headpond::services
