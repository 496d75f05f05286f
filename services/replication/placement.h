// Which nodes hold a node's replicas. Every node works out the same answer from the same group.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace headpond::services {

// The nodes stand in a ring in which failure domains take turns, and a chain takes its members from those
// that follow its primary. So with domains of one size every node holds as many replicas as it has made of
// its own.
class Placement {
 public:
  struct Node {
    std::string name;
    std::string domain;
  };

  explicit Placement(std::vector<Node> nodes);

  // The next member for a chain that has `members`: from a domain that it lacks, if `usable` allows one.
  std::optional<std::string> next(const std::string& primary, const std::vector<std::string>& members,
                                  const std::function<bool(const std::string&)>& usable) const;

  std::vector<std::string> candidates(const std::string& primary, size_t count) const;

 private:
  std::vector<Node> ring_;
};

}  // namespace headpond::services
