#include "services/group/settings.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/group/files.h"
#include "services/group/host_file.h"
#include "services/group/places.h"

namespace headpond::services {
namespace {

constexpr const char* kDirectoryPrefix = "headpond-group-";

// 0 if it is not one.
uint32_t count_of(std::string_view text) {
  text = trim(text);
  uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc() && end == text.end() ? count : 0;
}

uint32_t count_in(const char* name) { return count_of(variable(name).value_or("")); }

// MPI's launchers tell ranks and not nodes. The innermost counts, as in launch_identity().
void take_launch_size(GroupPlan& plan) {
  for (const auto& [here, all] : {std::pair{"MPI_LOCALNRANKS", "PMI_SIZE"},
                                  {"OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"},
                                  {"PALS_LOCAL_SIZE", "PMI_SIZE"}}) {
    if (count_in(here) == 0 || count_in(all) == 0) continue;
    plan.share = count_in(here);
    plan.total = count_in(all);
    return;
  }
  plan.total = count_in("SLURM_STEP_NUM_NODES");
}

// Slurm gives SWITCH.SWITCH.NODE, and just NODE if it knows no topology.
std::string slurm_domain() {
  const std::string path = variable("SLURM_TOPOLOGY_ADDR").value_or("");
  const size_t dot = path.rfind('.');
  const bool has_switch = variable("SLURM_TOPOLOGY_ADDR_PATTERN").value_or("").find('.') != std::string::npos;
  return has_switch && dot != std::string::npos && fault_in_domain(path).empty() ? path.substr(0, dot) : "";
}

// A home is the one directory that a cluster's nodes can be expected to share.
std::string default_parent() {
  if (const std::optional<std::string> cache = variable("XDG_CACHE_HOME"); cache && cache->starts_with('/')) {
    return *cache + "/headpond";
  }
  const std::string home = variable("HOME").value_or("");
  return home.starts_with('/') && access(home.c_str(), W_OK) == 0 ? home + "/.cache/headpond" : "";
}

std::string directory_in(const std::string& parent, const std::string& key) {
  return parent + "/" + kDirectoryPrefix + digest(std::to_string(geteuid()) + " " + key, 8);
}

void plan_host_file(GroupPlan& plan, const GroupSettings& settings) {
  const std::vector<Host> hosts = read_host_file(plan.host_file);
  const auto lists = [&](const std::string& node) {
    return std::ranges::count(hosts, node, &Host::name) > 0;
  };
  if (settings.node.empty() && !lists(plan.node)) plan.node = plan.node.substr(0, plan.node.find('.'));
  if (settings.node.empty() && !lists(plan.node)) {
    throw Failure(shell_quote(plan.host_file) + " does not list this node, " + plan.node +
                      "\nAdd it, or say which of them this is with --node.",
                  kExitUsage);
  }
  plan.guest = !lists(plan.node);
  if (plan.secret_file.empty()) {
    throw Failure(
        "a group with a host file needs --secret-file, with the same contents on every node\n"
        "Make one with: (umask 077; head -c 32 /dev/urandom | base64 >FILE)",
        kExitUsage);
  }
}

}  // namespace

bool GroupSettings::has(const std::string& name) {
  return name == "group" || name == "nodes" || name == "node" || name == "domain" || name == "listen" ||
         name == "transport" || name == "secret-file";
}

std::string GroupSettings::set(const std::string& name, const std::string& value) {
  if (name == "nodes") {
    nodes = count_of(value);
    return nodes > 0 ? "" : "needs a number of nodes, not " + shell_quote(value);
  }
  if (name == "node") return fault_in_node_name(node = value);
  if (name == "domain") return fault_in_domain(domain = value);
  if (name == "listen") {
    listen = trim(value);
    return parse_listen(listen)
               ? ""
               : shell_quote(value) +
                     " is no place to listen at\nWrite it like ib0, 10.0.0.7:7400 or :7400-7499.";
  }
  if (name == "transport") {
    transport = lower_case(trim(value));
    const bool is_known = transport == "grpc" || transport == "margo" ||
                          (transport.starts_with("margo:") && transport != "margo:");
    return is_known ? "" : "needs grpc, margo or margo:PROTOCOL, not " + shell_quote(value);
  }
  (name == "group" ? group : secret_file) = value;
  return "";
}

GroupPlan plan_group(const GroupSettings& settings, const std::string& job) {
  if (settings.group == "none" || (settings.group.empty() && settings.launch.empty() && settings.nodes == 0))
    return {};
  GroupPlan plan{
      .node = settings.node.empty() ? variable("SLURMD_NODENAME").value_or(host_name()) : settings.node,
      .domain = settings.domain.empty() ? slurm_domain() : settings.domain,
      .secret_file = settings.secret_file.empty() ? "" : canonical_path(settings.secret_file),
      .transport = settings.transport,
      .listen = settings.listen,
      .total = settings.nodes};
  if (settings.nodes == 0 && !settings.launch.empty()) take_launch_size(plan);
  const std::string fault = fault_in_node_name(plan.node);

  if (settings.group.empty() && settings.nodes == 0) {
    const std::string parent = default_parent();
    const bool is_possible = plan.total > plan.share && !parent.empty() && fault.empty();
    if (!is_possible && settings.is_shared && plan.total != plan.share) {
      throw Failure(
          "--shared needs the launch's nodes to meet, and they cannot by themselves\n"
          "Give --group a directory that they share, with --nodes; or on one node, --group none.",
          kExitUsage);
    }
    if (!is_possible) return {};
    plan.directory = directory_in(parent, settings.launch);
    plan.optional = true;
    return plan;
  }

  if (settings.group.empty()) throw Failure("--nodes needs --group, a directory that they share", kExitUsage);
  if (!fault.empty()) throw Failure(fault + "\nGive this node another with --node.", kExitUsage);
  if (!plan.secret_file.empty()) read_secret(plan.secret_file);
  const std::string path = canonical_path(settings.group);
  struct stat found {};
  if (stat(path.c_str(), &found) != 0) {
    throw Failure("cannot use " + shell_quote(path) + " for the group: " + error_text(errno) +
                      "\nGive --group a host file, or a directory that the nodes share.",
                  kExitUsage);
  }
  if (!S_ISDIR(found.st_mode)) {
    plan.host_file = path;
    plan_host_file(plan, settings);
    return plan;
  }
  plan.directory = base_name(path).starts_with(kDirectoryPrefix) ? path : directory_in(path, job);
  if (plan.total == 0 && access(plan.directory.c_str(), F_OK) != 0) {
    throw Failure(
        "no group has met in " + shell_quote(path) + " yet\nSay how many nodes it has with --nodes.",
        kExitUsage);
  }
  return plan;
}

}  // namespace headpond::services
