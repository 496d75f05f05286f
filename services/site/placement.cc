#include "services/site/placement.h"

#include <fmt/format.h>
#include <pwd.h>

#include <algorithm>
#include <map>
#include <set>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/persistent/terms.h"
#include "services/site/allocation.h"
#include "services/site/process.h"
#include "services/site/registry.h"

namespace headpond::services {
namespace {

using Words = std::vector<std::string>;

constexpr size_t kMaxDependencies = 1000;

struct QueuedJob {
  uint64_t id = 0;  // The array's, if it is in one.
  uid_t uid = 0;
  bool is_pending = false;
  bool is_stuck = false;  // It will not start unless somebody steps in.
  uint64_t node_count = 0;
  std::string required;
  Words claims;  // As "w:NAME".

  bool has(ClaimKind kind, const std::string& name) const {
    return std::ranges::count(claims, fmt::format("{}:{}", static_cast<char>(kind), name)) != 0;
  }
};

// Those that have claims and have not ended, oldest first.
std::vector<QueuedJob> read_queue(const std::string& slurm_bin) {
  constexpr std::string_view kMark = "headpond=";
  constexpr size_t kFields = 7;
  // The '=' keeps an empty field from vanishing.
  const Outcome outcome = ask_slurm(slurm_bin, {"squeue", "--all", "--noheader",
                                                "--Format=ArrayJobID:=|,UserID:=|,StateCompact:=|,Reason:=|,"
                                                "NumNodes:=|,ReqNodes:=|,admin_comment:=|"});
  if (outcome.status != 0)
    throw Failure("cannot ask slurmctld which jobs use persistent buffers\nCheck that this works: squeue");
  std::vector<QueuedJob> jobs;
  for (const std::string& line : split(outcome.output, "\n")) {
    Words fields = split(line, "|");
    const size_t mark = line.rfind(kMark);
    if (fields.size() < kFields || mark == std::string::npos) continue;
    for (std::string& field : fields) field.pop_back();
    const std::string rest = line.substr(mark + kMark.size());
    jobs.push_back({.id = parse_number(fields[0]),
                    .uid = static_cast<uid_t>(parse_number(fields[1])),
                    .is_pending = fields[2] == "PD",
                    .is_stuck = fields[2] == "PD" &&
                                (lower_case(fields[3]).find("held") != std::string::npos ||
                                 fields[3] == "DependencyNeverSatisfied" || fields[3] == "BadConstraints"),
                    .node_count = std::strtoull(fields[4].c_str(), nullptr, 10),
                    .required = fields[5],
                    .claims = split(rest.substr(0, rest.find_first_of(" =")), ",")});
  }
  std::ranges::sort(jobs, {}, &QueuedJob::id);
  return jobs;
}

std::vector<gid_t> groups_of_account(uid_t uid) {
  const passwd* account = getpwuid(uid);
  return account != nullptr ? groups_of(account->pw_name, account->pw_gid) : std::vector<gid_t>();
}

bool contains(const Words& words, const std::string& word) { return std::ranges::count(words, word) != 0; }

class Planner {
 public:
  explicit Planner(const Site& site)
      : site_(site), nodes_(read_nodes(site.slurm_bin)), queue_(read_queue(site.slurm_bin)) {}

  // False if there is nothing to do for it.
  bool add(const Claim& claim, bool is_created) {
    const auto holder = std::ranges::find_if(nodes_, [&](const Node& node) { return node.find(claim.name); });
    const Listing* listing = holder != nodes_.end() ? holder->find(claim.name) : nullptr;
    if (listing != nullptr && claim.kind == ClaimKind::kCreate) {
      if (listing->owner != getuid()) {
        throw Failure(fmt::format("{} has a persistent buffer named {} already\nUse another name.",
                                  user_name(listing->owner), claim.name));
      }
      tell_user(fmt::format("the persistent buffer {} exists already, and stays as it is", claim.name));
      return false;
    }
    if (listing != nullptr) {
      require_right(claim, listing->owner, listing->group, getuid(),
                    groups_of(user_name(getuid()), getgid()));
      claim.is_use() ? confine_to_holders(claim, *listing) : require_holders(claim);
    } else if (claim.kind == ClaimKind::kCreate) {
      require_right(claim, getuid(), claim.group.value_or(getgid()), getuid(),
                    groups_of(user_name(getuid()), getgid()));
    } else if (!is_created && std::ranges::none_of(queue_, [&](const QueuedJob& job) {
                 return !job.is_stuck && job.has(ClaimKind::kCreate, claim.name);
               })) {
      unknown_.push_back(claim.name);
    }
    if (claim.kind != ClaimKind::kExtend || listing == nullptr) queue_up(claim, listing);
    return true;
  }

  void allow_memory(const std::string& pool_name, uint64_t bytes) {
    const auto pool = std::ranges::find(site_.pools, pool_name, &SitePool::name);
    if (pool != site_.pools.end() && pool->dram) memory_bytes_ += bytes;
  }

  std::string encode() const {
    Words allowed;
    Words down;
    Words others;
    Words required;
    for (const Node& node : nodes_) {
      const bool holds_all = std::ranges::all_of(used_, [&](const auto& name) { return node.find(name); });
      if (!used_.empty()) (holds_all ? allowed : others).push_back(node.name);
      if (!used_.empty() && holds_all && !node.is_up) down.push_back(node.name);
      if (!required_.contains(node.name)) continue;
      required.push_back(node.name);
      if (!holds_all)
        throw Failure(
            "the job uses one persistent buffer, and destroys another that is elsewhere\nUse two jobs.");
    }
    if (!used_.empty() && allowed.empty()) {
      throw Failure(
          fmt::format("no node holds all of the persistent buffers {}\n"
                      "To see where they are: headpond buffer list",
                      fmt::join(used_, ", ")));
    }
    auto first = after_.begin();
    std::advance(first, after_.size() - std::min(after_.size(), kMaxDependencies));
    return fmt::format("{};{};{};{};{};{};{}", host_list(allowed), host_list(down), host_list(others),
                       host_list(required), fmt::join(unknown_, ","), memory_bytes_ >> 20,
                       fmt::join(first, after_.end(), ":"));
  }

 private:
  void confine_to_holders(const Claim& claim, const Listing& listing) {
    if (listing.expires <= seconds_now()) {
      throw Failure(
          fmt::format("the persistent buffer {} expired at {}\nTo see the others: headpond buffer list",
                      claim.name, format_time(listing.expires)));
    }
    used_.push_back(claim.name);
    if (claim.kind == ClaimKind::kWrite) allow_memory(listing.pool, listing.bytes);
  }

  void require_holders(const Claim& claim) {
    Words up;
    Words down;
    for (const Node& node : nodes_) {
      if (node.find(claim.name) != nullptr) (node.is_up ? up : down).push_back(node.name);
    }
    required_.insert(up.begin(), up.end());
    if (down.empty()) return;
    const std::string news = fmt::format(
        "the persistent buffer {} stays as it is on {}, which is down or drained\nTry again when that is "
        "back.",
        claim.name, host_list(down));
    up.empty() ? throw Failure(news) : tell_user(news);
  }

  // First come, first served: a reader waits for earlier writers, and the others wait for all.
  void queue_up(const Claim& claim, const Listing* listing) {
    for (const QueuedJob& job : queue_) {
      const bool changes = job.has(ClaimKind::kWrite, claim.name) ||
                           job.has(ClaimKind::kDestroy, claim.name) ||
                           job.has(ClaimKind::kCreate, claim.name);
      const bool clashes =
          changes || (claim.kind != ClaimKind::kRead && job.has(ClaimKind::kRead, claim.name));
      if (clashes && !job.is_stuck && (listing == nullptr || may_use(job.uid, *listing)))
        after_.insert(job.id);
    }
  }

  // A job that will be refused must hold up nobody.
  bool may_use(uid_t uid, const Listing& listing) {
    if (!groups_.contains(uid)) groups_[uid] = groups_of_account(uid);
    return uid == 0 || uid == listing.owner || std::ranges::count(groups_[uid], listing.group) != 0;
  }

  const Site& site_;
  const Nodes nodes_;
  const std::vector<QueuedJob> queue_;
  std::map<uid_t, std::vector<gid_t>> groups_;
  Words used_;
  Words unknown_;
  std::set<std::string> required_;
  std::set<uint64_t> after_;
  uint64_t memory_bytes_ = 0;
};

// What to change of a job. Nothing if it does not fit there: it then starts anywhere, and is told.
Words changes_for(const QueuedJob& job, const std::string& slurm_bin, const Nodes& nodes,
                  const Words& holders) {
  const auto expand = [&](const std::string& list) {
    return list.empty() ? Words() : expand_list(slurm_bin, list);
  };
  const Outcome listed = ask_slurm(
      slurm_bin, {"squeue", "--all", "--noheader", "--format=%x", fmt::format("--jobs={}", job.id)});
  const Words excluded = expand(listed.output.substr(0, listed.output.find_first_of(" \n")));
  Words allowed;
  Words others;
  for (const Node& node : nodes)
    (contains(holders, node.name) && !contains(excluded, node.name) ? allowed : others).push_back(node.name);
  const auto is_allowed = [&](const std::string& node) { return contains(allowed, node); };
  if (others.empty() || allowed.size() < job.node_count ||
      !std::ranges::all_of(expand(job.required), is_allowed))
    return {};
  return {"ExcNodeList=" + host_list(others)};
}

}  // namespace

std::string plan_placement(const Site& site, Claims& claims) {
  Planner planner(site);
  Claims left;
  std::ranges::stable_partition(claims, [](const Claim& claim) { return claim.kind == ClaimKind::kCreate; });
  for (const Claim& claim : claims) {
    const auto creation = std::ranges::find(left, claim.name, &Claim::name);
    if (creation != left.end() && claim.kind == ClaimKind::kWrite)
      planner.allow_memory(creation->pool, creation->bytes);
    if (planner.add(claim, creation != left.end())) left.push_back(claim);
  }
  claims = left;
  return planner.encode();
}

void require_unused_name(const Slot& slot, const std::string& node_list, const std::string& name) {
  const Words own = expand_list(slot.slurm_bin, node_list);
  for (const Node& node : read_nodes(slot.slurm_bin)) {
    const Listing* listing = node.find(name);
    if (listing == nullptr || node.name == slot.node ||
        (contains(own, node.name) && listing->owner == slot.uid))
      continue;
    throw Failure(fmt::format("{} has a persistent buffer named {} on {} already\nUse another name.",
                              user_name(listing->owner), name, node.name));
  }
}

void place_waiting_jobs(const Slot& slot, const std::string& node_list, const std::string& name) {
  const Words holders = expand_list(slot.slurm_bin, node_list);
  const Nodes nodes = read_nodes(slot.slurm_bin);
  for (const QueuedJob& job : read_queue(slot.slurm_bin)) {
    if (!job.is_pending) continue;
    Words words;
    if (job.has(ClaimKind::kDestroy, name) || job.has(ClaimKind::kExtend, name)) {
      words = {"ReqNodeList=" + node_list};
      if (job.node_count < holders.size()) words.push_back(fmt::format("NumNodes={0}-{0}", holders.size()));
    } else if (job.has(ClaimKind::kRead, name) || job.has(ClaimKind::kWrite, name) ||
               job.has(ClaimKind::kCreate, name)) {
      words = changes_for(job, slot.slurm_bin, nodes, holders);
    }
    if (words.empty()) continue;
    words.insert(words.begin(), {"scontrol", "update", fmt::format("JobId={}", job.id)});
    ask_slurm(slot.slurm_bin, words);
  }
}

}  // namespace headpond::services
