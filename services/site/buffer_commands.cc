#include "services/site/buffer_commands.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/environment.h"
#include "services/persistent/terms.h"
#include "services/site/claims.h"
#include "services/site/process.h"
#include "services/site/registry.h"
#include "services/site/verbs.h"

namespace headpond::services {
namespace {

// One buffer, on all of its nodes.
struct Holding {
  Listing listing;
  Nodes nodes;

  std::string node_list() const {
    Words names;
    for (const Node& node : nodes) names.push_back(node.name);
    return host_list(names);
  }
  std::string state_on(const Node& node) const {
    return node.is_up ? node.find(listing.name)->state : "down";
  }
};

std::map<std::string, Holding> read_holdings(const Site& site) {
  std::map<std::string, Holding> holdings;
  for (const Node& node : read_nodes(site.slurm_bin)) {
    for (const Listing& listing : node.listings) {
      Holding& holding = holdings.try_emplace(listing.name, Holding{listing}).first->second;
      holding.listing.expires = std::min(holding.listing.expires, listing.expires);
      holding.nodes.push_back(node);
    }
  }
  return holdings;
}

Holding find_holding(const Site& site, const std::string& name) {
  const std::map<std::string, Holding> holdings = read_holdings(site);
  if (holdings.contains(name)) return holdings.at(name);
  throw Failure("there is no persistent buffer named " + name +
                "\nTo see those there are: headpond buffer list");
}

nlohmann::json as_json(const Holding& holding) {
  const Listing& listing = holding.listing;
  nlohmann::json nodes = nlohmann::json::array();
  for (const Node& node : holding.nodes)
    nodes.push_back({{"name", node.name}, {"state", holding.state_on(node)}});
  return {{"name", listing.name},   {"owner", user_name(listing.owner)}, {"group", group_name(listing.group)},
          {"medium", listing.pool}, {"size_bytes", listing.bytes},       {"expires", listing.expires},
          {"nodes", nodes}};
}

void print_json(const nlohmann::json& value) {
  fmt::print("{}\n", value.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

void list(const Site& site, bool json) {
  constexpr const char* kRow = "{:<20} {:<10} {:<10} {:<8} {:>10}  {:<19}  {}\n";
  const std::map<std::string, Holding> holdings = read_holdings(site);
  nlohmann::json all = nlohmann::json::array();
  if (!json && !holdings.empty())
    fmt::print(kRow, "NAME", "OWNER", "GROUP", "MEDIUM", "SIZE", "EXPIRES", "NODES");
  for (const auto& [name, holding] : holdings) {
    all.push_back(as_json(holding));
    if (json) continue;
    const Listing& one = holding.listing;
    fmt::print(kRow, name, user_name(one.owner), group_name(one.group), one.pool, format_size(one.bytes),
               format_time(one.expires), holding.node_list());
  }
  if (json) print_json(all);
}

void show(const Holding& holding, bool json) {
  if (json) return print_json(as_json(holding));
  const Listing& one = holding.listing;
  fmt::print("name     {}\nowner    {}\ngroup    {}\nmedium   {}\nsize     {} on each node\nexpires  {}\n",
             one.name, user_name(one.owner), group_name(one.group), one.pool, format_size(one.bytes),
             format_time(one.expires));
  std::map<std::string, Words> by_state;
  for (const Node& node : holding.nodes) by_state[holding.state_on(node)].push_back(node.name);
  for (const auto& [state, nodes] : by_state) fmt::print("nodes    {}: {}\n", host_list(nodes), state);
}

// Whether it went well. Otherwise srun has said why.
bool run_job(const Site& site, const Claim& claim, Words options) {
  options.insert(options.begin(), {site.slurm_bin + "/srun", "--job-name=headpond", "--ntasks-per-node=1",
                                   "--time=10", "--mem=128M", "--mpi=none", "--chdir=/"});
  // The job that we are in may be what the new one waits for.
  if (variable("SLURM_JOB_ID")) options.emplace_back("--immediate=120");
  options.insert(options.end(), {own_executable(), "slurm", "ready"});
  Words environment = {"PATH=/usr/local/bin:/usr/bin:/bin",
                       fmt::format("{}={}", kClaimsVariable, encode_claims({claim}))};
  for (const std::string name : {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_ACCOUNT", "SLURM_PARTITION",
                                 "SLURM_QOS", "SLURM_RESERVATION"}) {
    if (const std::optional<std::string> value = variable(name)) environment.push_back(name + "=" + *value);
  }
  return run_program(options, environment, kNoDeadline).status == 0;
}

bool run_on_holders(const Site& site, const Claim& claim, Holding holding) {
  // With none up, submission says so.
  if (std::ranges::any_of(holding.nodes, &Node::is_up))
    std::erase_if(holding.nodes, [](const Node& node) { return !node.is_up; });
  Words options = {"--nodelist=" + holding.node_list(), fmt::format("--nodes={}", holding.nodes.size())};
  if (const std::string& partitions = holding.nodes[0].partitions;
      !variable("SLURM_PARTITION") && !partitions.empty())
    options.push_back("--partition=" + partitions);
  return run_job(site, claim, options);
}

std::optional<Slot> enclosing_job() {
  const std::optional<std::string> job = variable("SLURM_JOB_ID");
  const std::string directory = job ? run_directory(parse_number(*job)) : "";
  if (!job || access((directory + "/record").c_str(), F_OK) != 0) return std::nullopt;
  return Slot::read(directory);
}

int create(const Site& site, const BufferCommand& command) {
  Claim claim = claim_to_create(site, command.name, command.medium, command.size, command.lifetime);
  if (!command.group.empty()) claim.group = parse_group(command.group);
  if (read_holdings(site).contains(claim.name)) {
    throw Failure(
        fmt::format("the persistent buffer {0} exists already\nUse another name, or first run: headpond "
                    "buffer destroy {0}",
                    claim.name));
  }
  Words options;
  if (!command.nodes.empty()) options.push_back("--nodes=" + command.nodes);
  if (!command.node_list.empty()) options.push_back("--nodelist=" + command.node_list);
  if (run_job(site, claim, options)) {
    show(find_holding(site, claim.name), command.json);
    return 0;
  }
  // Some of the nodes may have made it. Those that were quicker with the name must keep theirs.
  const std::map<std::string, Holding> holdings = read_holdings(site);
  if (holdings.contains(claim.name) && holdings.at(claim.name).listing.owner == getuid()) {
    tell_user(
        fmt::format("the persistent buffer {0} is only on {1}\nTo remove it: headpond buffer destroy {0}",
                    claim.name, holdings.at(claim.name).node_list()));
  }
  return kExitFailure;
}

int destroy(const Site& site, const BufferCommand& command) {
  const Holding holding = find_holding(site, command.name);
  const std::optional<Slot> job = enclosing_job();
  if (job && std::ranges::count(job->loans(), command.name, &Loan::name) != 0) {
    throw Failure(
        fmt::format("this job has the persistent buffer {0}\nTo destroy it afterwards, submit a script "
                    "with the line: #BB destroy_persistent name={0}",
                    command.name));
  }
  if (!run_on_holders(site, {ClaimKind::kDestroy, command.name}, holding)) return kExitFailure;
  if (command.json) print_json(as_json(holding));
  return std::ranges::all_of(holding.nodes, &Node::is_up) ? 0 : kExitFailure;
}

int commit(const Site& site, const BufferCommand& command) {
  const std::optional<Slot> job = enclosing_job();
  if (job) setenv("HEADPOND_RUNTIME_DIR", job->runtime_path().c_str(), 1);
  if (!job || !commit_running(command.name, "")) {
    find_holding(site, command.name);
    throw Failure(
        fmt::format("only the job that writes the persistent buffer {} can commit it\n"
                    "Run this in that job, on each node to commit. Its end commits too.",
                    command.name));
  }
  if (command.json) show(find_holding(site, command.name), true);
  return 0;
}

}  // namespace

int route_buffer_command(const BufferCommand& command) {
  if (access(kSitePath, F_OK) != 0 || !chosen_store(command).empty()) {
    if (command.medium.empty() && command.nodes.empty() && command.node_list.empty())
      return run_buffer_command(command);
    throw Failure("--medium, --nodes and --nodelist are for a Slurm site's buffers\nLeave them out.",
                  kExitUsage);
  }
  const Site site = load_site();
  if (command.verb == "list") {
    list(site, command.json);
    return 0;
  }
  check_persistent_name(command.name);
  if (command.verb == "create") return create(site, command);
  if (command.verb == "destroy") return destroy(site, command);
  if (command.verb == "commit") return commit(site, command);
  if (command.verb == "extend") {
    const Claim claim{ClaimKind::kExtend, command.name, choose_lifetime(site, command.lifetime)};
    if (!run_on_holders(site, claim, find_holding(site, command.name))) return kExitFailure;
  }
  show(find_holding(site, command.name), command.json);
  return 0;
}

}  // namespace headpond::services
