#include "services/staging/filter.h"

#include <fnmatch.h>

#include <algorithm>

namespace headpond::services {
namespace {

class Pattern {
 public:
  Pattern(std::string text) : text_(std::move(text)), only_directories_(text_.ends_with('/')) {
    if (only_directories_) text_.pop_back();
    anchored_ = text_.find('/') != std::string::npos;
    text_.erase(0, text_.starts_with("./") ? 2 : text_.starts_with('/') ? 1 : 0);
  }

  bool matches(const std::string& path, bool is_directory) const {
    const size_t start = anchored_ ? 0 : path.rfind('/') + 1;
    return (is_directory || !only_directories_) && fnmatch(text_.c_str(), &path[start], FNM_PATHNAME) == 0;
  }

 private:
  std::string text_;
  bool only_directories_;
  bool anchored_;
};

using Patterns = std::vector<Pattern>;

bool any_matches(const Patterns& patterns, const std::string& path, bool is_directory) {
  return std::ranges::any_of(patterns, [&](const Pattern& one) { return one.matches(path, is_directory); });
}

bool includes(const Patterns& patterns, const std::string& path) {
  for (size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (any_matches(patterns, path.substr(0, slash), true)) return true;
  }
  return any_matches(patterns, path, false);
}

}  // namespace

Selector make_selector(const std::vector<std::string>& include, const std::vector<std::string>& exclude) {
  return [wanted = Patterns(include.begin(), include.end()),
          unwanted = Patterns(exclude.begin(), exclude.end())](const std::string& path, bool is_directory) {
    return !any_matches(unwanted, path, is_directory) &&
           (is_directory || wanted.empty() || includes(wanted, path));
  };
}

}  // namespace headpond::services
