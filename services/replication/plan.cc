#include "services/replication/plan.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <random>

#include "fs/pool.h"
#include "fs/replica.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/capacity.h"

namespace headpond::services {
namespace {

constexpr uint32_t kMaxSyncTimeoutSeconds = 86400;

std::string read_number(const std::string& value, uint32_t least, uint32_t most, uint32_t& number) {
  const std::string_view text = trim(value);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && end == text.end() && number >= least && number <= most) return "";
  return fmt::format("needs a number from {} to {}, not {}", least, most, shell_quote(value));
}

void require_nodes(GroupPlan& group, uint32_t replicas) {
  if (!group.is_wanted()) {
    throw Failure(
        "--replicas needs other nodes, and this buffer has no group\n"
        "Start it on several nodes under a launcher, or name the group with --group.",
        kExitUsage);
  }
  if (group.total != 0 && group.total <= replicas) {
    throw Failure(fmt::format("--replicas {} needs {} nodes, and the group has {}\n"
                              "Replicas are on other nodes than their primary: ask for fewer.",
                              replicas, replicas + 1, group.total),
                  kExitUsage);
  }
  group.optional = false;
}

uint64_t new_volume_id() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

struct stat examine(const std::string& path) {
  struct stat found {};
  return stat(path.c_str(), &found) == 0 ? found : decltype(found){};
}

void check_warm_directory(const std::string& path, const std::string& mount) {
  if (is_within(path, mount)) {
    throw Failure(
        fmt::format("cannot keep warm replicas in {}: the buffer would hide them\n"
                    "Give --warm-replica a directory outside the buffer.",
                    shell_quote(path)));
  }
  if (faccessat(AT_FDCWD, (path + "/.").c_str(), W_OK | X_OK, AT_EACCESS) == 0) return;
  throw Failure(
      fmt::format("cannot keep warm replicas in {}: {}\n"
                  "Give --warm-replica a directory that you can write on every node.",
                  shell_quote(path), error_text(errno)));
}

// How many files of the pool's size a file system will get.
struct Demand {
  std::string directory;
  uint64_t pools;
};

void add_demand(std::vector<Demand>& demands, const std::string& directory, uint64_t pools) {
  const auto same = std::ranges::find(demands, examine(directory).st_dev,
                                      [](const Demand& demand) { return examine(demand.directory).st_dev; });
  if (same != demands.end()) {
    same->pools += pools;
  } else if (pools > 0) {
    demands.push_back({directory, pools});
  }
}

}  // namespace

bool is_replication_setting(const std::string& name) {
  return name == "replicas" || name == "replication" || name == "warm-replica" || name == "sync-timeout";
}

std::string set_replication(ReplicationPlan& plan, const std::string& name, const std::string& value) {
  if (name == "replicas") return read_number(value, 0, kMaxReplicas, plan.replicas);
  if (name == "sync-timeout") return read_number(value, 1, kMaxSyncTimeoutSeconds, plan.sync_timeout_seconds);
  if (name == "warm-replica") {
    plan.warm_directory = value;
    return "";
  }
  const std::string mode = lower_case(trim(value));
  plan.optimistic = mode == "optimistic";
  return plan.optimistic || mode == "pessimistic"
             ? ""
             : "needs pessimistic or optimistic, not " + shell_quote(value);
}

void plan_replication(Record& record, const std::string& home, std::optional<uint64_t> wanted_bytes) {
  ReplicationPlan& plan = record.replication;
  if (const std::string refusal = settle_replica(record.pool, true); !refusal.empty()) throw Failure(refusal);
  record.size_bytes = choose_pool_size(record.pool, wanted_bytes);
  if (plan.replicas == 0) {
    plan = {.sync_timeout_seconds = plan.sync_timeout_seconds};  // A shared tree waits as long.
    return;
  }
  require_nodes(record.group, plan.replicas);
  plan.volume = new_volume_id();
  const struct stat pool = examine(record.pool);
  const bool is_device = pool.st_mode != 0 && !S_ISREG(pool.st_mode);
  const bool is_new = !is_device && pool.st_size == 0;
  const std::string name = fmt::format("/headpond-replicas-{:016x}", plan.volume);
  const std::string beside = is_device ? home : parent_path(record.pool);
  plan.directory = beside + (beside == home ? "/replicas" : name);

  std::vector<Demand> demands;
  add_demand(demands, parent_path(record.pool), is_new ? 1 : 0);
  plan.warm = !plan.warm_directory.empty();
  add_demand(demands, beside, plan.replicas - (plan.warm ? 1 : 0));
  if (plan.warm) {
    const std::string warm = canonical_path(plan.warm_directory);
    check_warm_directory(warm, record.mount);
    add_demand(demands, warm, 1);
    plan.warm_directory = warm + name;
  }

  if (is_new && !wanted_bytes)
    record.size_bytes = std::max(record.size_bytes / demands[0].pools, fs::kMinPoolBytes);
  const uint64_t bytes = pool.st_size > 0 ? pool.st_size : record.size_bytes;
  for (const Demand& demand : demands) {
    const Limit limit = pool_limit(demand.directory);
    if (bytes <= limit.bytes / demand.pools) continue;
    throw Failure(fmt::format(
        "cannot back a pool of {} and the other nodes' replicas: that takes {}, and only {} is {}\n"
        "Ask for a smaller --size or fewer --replicas, or keep one elsewhere with --warm-replica.",
        format_size(bytes), format_size(bytes * demand.pools), format_size(limit.bytes), limit.what));
  }
}

fs::Replication mode_of(const ReplicationPlan& plan) {
  if (plan.replicas == 0) return fs::Replication::kOff;
  return plan.optimistic ? fs::Replication::kOptimistic : fs::Replication::kPessimistic;
}

std::string settle_replica(const std::string& path, bool for_good) {
  if (examine(fs::Replica::ledger_path(path)).st_mode == 0) return "";
  std::string error;
  std::unique_ptr<fs::Replica> replica = fs::Replica::open(path, 0, error);
  if (!replica) return error;
  if (!replica->is_volume())
    return shell_quote(path) + " is a replica that was still being filled. Use another";
  if (for_good) fs::Replica::release(std::move(replica));
  return "";
}

void remove_replicas(const ReplicationPlan& plan) {
  for (const std::string& directory : {plan.directory, plan.warm_directory}) {
    std::error_code error;
    if (!directory.empty()) std::filesystem::remove_all(directory, error);
  }
}

}  // namespace headpond::services
