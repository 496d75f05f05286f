// Which items of a tree a transfer takes.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace headpond::services {

// `path` starts from the transfer's source. A directory that is refused is not entered.
using Selector = std::function<bool(const std::string& path, bool is_directory)>;

// Takes what no `exclude` pattern matches and, if there are any, some `include` pattern does. A shell pattern
// matches a name at any depth or, if it has a slash, a whole path; one that ends in a slash matches only
// directories. What matches a directory matches all that is in it.
Selector make_selector(const std::vector<std::string>& include, const std::vector<std::string>& exclude);

}  // namespace headpond::services
