#include "services/replication/placement.h"

#include <algorithm>
#include <map>
#include <set>

namespace headpond::services {

Placement::Placement(std::vector<Node> nodes) {
  std::ranges::sort(nodes, {}, &Node::name);
  std::map<std::string, size_t> seen;
  std::map<std::pair<size_t, std::string>, Node> by_turn;
  for (const Node& node : nodes) by_turn[{seen[node.domain]++, node.domain}] = node;
  for (auto& [turn, node] : by_turn) ring_.push_back(std::move(node));
}

std::optional<std::string> Placement::next(const std::string& primary,
                                           const std::vector<std::string>& members,
                                           const std::function<bool(const std::string&)>& usable) const {
  const auto is_taken = [&](const Node& node) {
    return node.name == primary || std::ranges::find(members, node.name) != members.end();
  };
  std::set<std::string> domains;
  for (const Node& node : ring_) {
    if (is_taken(node)) domains.insert(node.domain);
  }
  const size_t start = std::ranges::find(ring_, primary, &Node::name) - ring_.begin();
  std::optional<std::string> fallback;
  for (size_t step = 0; step < ring_.size(); ++step) {
    const Node& node = ring_[(start + step) % ring_.size()];
    if (is_taken(node) || !usable(node.name)) continue;
    if (!domains.contains(node.domain)) return node.name;
    if (!fallback) fallback = node.name;
  }
  return fallback;
}

std::vector<std::string> Placement::candidates(const std::string& primary, size_t count) const {
  std::vector<std::string> members;
  while (members.size() < count) {
    const std::optional<std::string> node = next(primary, members, [](const std::string&) { return true; });
    if (!node) break;
    members.push_back(*node);
  }
  return members;
}

}  // namespace headpond::services
