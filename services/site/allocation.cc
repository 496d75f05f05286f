#include "services/site/allocation.h"

#include <fmt/core.h>

#include <map>
#include <set>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/site/process.h"

namespace headpond::services {
namespace {

using Words = std::vector<std::string>;
using ByNode = std::map<std::string, std::string>;

// From lines like "SwitchName=s0 Level=0 LinkSpeed=1 Nodes=n[1-2]". Empty without topology/tree.
ByNode leaf_switches(const std::string& slurm_bin) {
  constexpr const char* kNext = "headpond-next-switch";
  constexpr size_t kMaxListBytes = 60'000;  // In one argument.
  ByNode switches;
  Words names;
  std::string list;
  const auto expand = [&] {
    size_t index = 0;
    for (const std::string& node : list.empty() ? Words() : expand_list(slurm_bin, list + kNext)) {
      if (node == kNext) ++index;
      if (node != kNext && index < names.size()) switches.emplace(node, names[index]);
    }
    names.clear();
    list.clear();
  };
  for (const std::string& line : split(ask_slurm(slurm_bin, {"scontrol", "show", "topology"}).output, "\n")) {
    ByNode fields;
    for (const std::string& field : split(line, " ")) {
      if (const size_t at = field.find('='); at != std::string::npos)
        fields[field.substr(0, at)] = field.substr(at + 1);
    }
    if (fields["Level"] != "0" || fields["Nodes"].empty()) continue;
    names.push_back(fields["SwitchName"]);
    list += fmt::format("{},{},", fields["Nodes"], kNext);
    if (list.size() > kMaxListBytes) expand();
  }
  expand();
  return switches;
}

ByNode addresses(const std::string& slurm_bin, const std::string& node_list) {
  const Words command = {"sinfo", "--all", "--noheader", "--Node", "--format=%N %o", "--nodes=" + node_list};
  ByNode found;
  for (const std::string& line : split(ask_slurm(slurm_bin, command).output, "\n")) {
    if (const Words words = split(line, " "); words.size() == 2) found[words[0]] = words[1];
  }
  return found;
}

}  // namespace

Words expand_list(const std::string& slurm_bin, const std::string& list) {
  const Outcome outcome = ask_slurm(slurm_bin, {"scontrol", "show", "hostnames", list});
  return outcome.status == 0 ? split(outcome.output, "\n") : Words();
}

std::string describe_allocation(const std::string& slurm_bin, const std::string& node_list) {
  const Words nodes = expand_list(slurm_bin, node_list);
  if (nodes.empty()) throw Failure("scontrol cannot list the job's nodes\nTell an administrator.");
  ByNode switches = leaf_switches(slurm_bin);
  ByNode hosts = addresses(slurm_bin, node_list);
  std::string text;
  for (const std::string& node : nodes) {
    text += fmt::format("{}{}{}\n", node, hosts[node].empty() ? "" : " address=" + hosts[node],
                        switches[node].empty() ? "" : " domain=" + switches[node]);
  }
  return text;
}

std::vector<std::string> failed_nodes(const Slot& slot) {
  const Words command = {"squeue", "--noheader", "--states=RUNNING", "--format=%A %D %N",
                         fmt::format("--jobs={}", slot.job)};
  for (const std::string& line : split(ask_slurm(slot.slurm_bin, command).output, "\n")) {
    const Words words = split(line, " ");
    // An array's first job has the array's number.
    if (words.size() != 3 || words[0] != std::to_string(slot.job) ||
        words[1] == std::to_string(slot.node_count))
      continue;
    const Words left = expand_list(slot.slurm_bin, words[2]);
    const std::set<std::string> alive(left.begin(), left.end());
    Words failed;
    for (const std::string& host : split(read_file(slot.hosts_path()).value_or(""), "\n")) {
      const std::string node = host.substr(0, host.find(' '));
      if (!alive.empty() && !alive.contains(node)) failed.push_back(node);
    }
    return failed;
  }
  return {};
}

}  // namespace headpond::services
