#include "services/site/registry.h"

#include <fmt/core.h>

#include <algorithm>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/persistent/terms.h"
#include "services/site/process.h"

namespace headpond::services {
namespace {

constexpr std::string_view kStart = "headpond/1=";
constexpr size_t kFields = 7;
constexpr size_t kMaxDigits = 9;

void read_extra(std::string_view extra, Node& node) {
  const size_t at = std::min(extra.rfind(kStart), extra.size());
  const std::string_view word = extra.substr(at, extra.find(' ', at) - at);
  node.other_extra = trim(fmt::format("{}{}", trim(extra.substr(0, at)), extra.substr(at + word.size())));
  for (const std::string& one : split(word.substr(std::min(kStart.size(), word.size())), ",")) {
    const std::vector<std::string> parts = split(one, ":");
    if (parts.size() < kFields) continue;
    try {
      check_persistent_name(parts[0]);
      node.listings.push_back({parts[0], parts[1], parse_number(parts[2]) << 20,
                               static_cast<uid_t>(parse_number(parts[3])),
                               static_cast<gid_t>(parse_number(parts[4])),
                               static_cast<int64_t>(parse_number(parts[5])), parts[6]});
    } catch (const Failure&) {
      continue;  // Its node writes it anew.
    }
  }
}

std::string encode(const std::vector<Listing>& listings) {
  std::string text;
  for (const Listing& one : listings) {
    text += fmt::format("{}{}:{}:{}:{}:{}:{}:{}", text.empty() ? kStart : ",", one.name, one.pool,
                        one.bytes >> 20, one.owner, one.group, one.expires, one.state);
  }
  return text;
}

size_t start_of_number(const std::string& name) {
  const size_t start = name.find_last_not_of("0123456789") + 1;
  return name.size() - start > kMaxDigits ? name.size() : start;
}

}  // namespace

const Listing* Node::find(const std::string& buffer) const {
  const auto found = std::ranges::find(listings, buffer, &Listing::name);
  return found != listings.end() ? &*found : nullptr;
}

Nodes parse_nodes(const std::string& text) {
  Nodes nodes;
  for (const std::string& whole : split(text, "\n")) {
    const std::string_view line = trim(whole);
    const std::string_view value = line.substr(line.find('=') + 1);
    const std::string_view word = value.substr(0, value.find(' '));
    if (whole.starts_with("NodeName=")) nodes.push_back({std::string(word)});
    if (nodes.empty()) continue;
    if (line.starts_with("Partitions=")) nodes.back().partitions = word;
    if (line.starts_with("Extra=")) read_extra(value, nodes.back());
    if (!line.starts_with("State=")) continue;
    for (const std::string& state : split(word, "+*")) {
      if (state == "DOWN" || state == "DRAIN" || state == "FAIL" || state == "NOT_RESPONDING")
        nodes.back().is_up = false;
    }
  }
  return nodes;
}

Nodes read_nodes(const std::string& slurm_bin, const std::string& name) {
  std::vector<std::string> words = {"scontrol", "--all", "show", "node"};
  if (!name.empty()) words.push_back(name);
  const Outcome outcome = ask_slurm(slurm_bin, words);
  Nodes nodes = parse_nodes(outcome.output);
  if (outcome.status == 0 && !nodes.empty()) return nodes;
  throw Failure(
      "cannot ask slurmctld where the persistent buffers are\nCheck that this works: scontrol show node");
}

void publish(const std::string& slurm_bin, const std::string& node, const std::vector<Listing>& listings) {
  const Node known = read_nodes(slurm_bin, node)[0];
  if (encode(known.listings) == encode(listings)) return;
  const std::string extra(trim(known.other_extra + " " + encode(listings)));
  if (ask_slurm(slurm_bin, {"scontrol", "update", "NodeName=" + node, "Extra=" + extra}).status != 0)
    throw Failure("cannot tell slurmctld which persistent buffers are on " + node);
}

std::string host_list(const std::vector<std::string>& names) {
  std::string text;
  for (size_t first = 0, last = 0; first < names.size(); first = ++last) {
    const std::string& name = names[first];
    const size_t start = start_of_number(name);
    const auto nth = [&](size_t step) {
      return fmt::format("{:0{}}", parse_number(name.substr(start)) + step, name.size() - start);
    };
    while (start < name.size() && last + 1 < names.size() &&
           names[last + 1] == name.substr(0, start) + nth(last + 1 - first))
      ++last;
    text += text.empty() ? "" : ",";
    text += last == first ? name : fmt::format("{}[{}-{}]", name.substr(0, start), nth(0), nth(last - first));
  }
  return text;
}

}  // namespace headpond::services
