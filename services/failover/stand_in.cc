#include "services/failover/stand_in.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/mount_point.h"
#include "services/command/control.h"
#include "services/failover/bulletin.h"
#include "services/failover/homes.h"
#include "services/failover/will.h"
#include "services/group/group.h"
#include "services/replication/replication.h"

namespace headpond::services {
namespace {

// Empty unless an earlier volume of that node has had a stand-in.
std::string distinction(const failover::News& news, const failover::Takeover& takeover) {
  const auto count = std::count_if(news.takeovers().begin(), news.takeovers().end(), [&](const auto& other) {
    return other.origin() == takeover.origin() && other.volume() != takeover.volume();
  });
  return count == 0 ? "" : fmt::format("-{}", count + 1);
}

std::string choose_mount(const Record& host, const std::string& suffix, const std::string& name) {
  return access(parent_path(host.mount).c_str(), W_OK) == 0 ? host.mount + suffix : default_mount_path(name);
}

// In the replica's file system, and out of the directories that go with the host.
std::string choose_pool(const Home& host, const Home& home, const HeldReplica& replica) {
  if (is_within(replica.pool, host.path())) return home.pool_path();
  return fmt::format("{}/headpond-{:016x}-{}.pool", parent_path(parent_path(replica.pool)), replica.volume,
                     replica.fence);
}

std::string stranded_path(const std::string& replica_directory, uint64_t volume) {
  return fmt::format("{}/headpond-{:016x}.stranded", parent_path(replica_directory), volume);
}

// Gives the replica a name that outlasts it, before that ends.
HeldReplica release_safely(Replication& replication, uint64_t volume) {
  const std::vector<HeldReplica> held = replication.held();
  const auto replica = std::ranges::find(held, volume, &HeldReplica::volume);
  if (replica == held.end()) throw Failure("the replica has gone");
  const std::string path = stranded_path(parent_path(replica->pool), volume);
  unlink(path.c_str());
  if (link(replica->pool.c_str(), path.c_str()) != 0) fail_with_errno("cannot make " + shell_quote(path));
  try {
    HeldReplica released = replication.release(volume);
    unlink(released.pool.c_str());
    return released;
  } catch (const Failure&) {
    unlink(path.c_str());
    throw;
  }
}

Record make_record(const Record& host, const Bequest& bequest, const HeldReplica& replica) {
  Record record{.size_bytes = replica.size_bytes,
                .force_flush = host.force_flush,
                .fuse = host.fuse,
                .bandwidth = bequest.record.bandwidth,
                .job = bequest.record.job,
                .started_ns = bequest.record.started_ns,
                .ends_with_users = false,
                .changes_after_stage_in = UINT64_MAX,  // Whatever it has may be the job's work.
                .stage_out = bequest.record.stage_out,
                .shared = host.shared};
  record.group = host.group;
  record.group.guest = true;
  record.replication = continue_from(replica, host.replication);
  record.failover = {.zookeeper = host.failover.zookeeper,
                     .zookeeper_timeout_seconds = host.failover.zookeeper_timeout_seconds,
                     .planned = bequest.record.failover.planned,
                     .predecessors = bequest.record.failover.predecessors,
                     .routes_unknown = bequest.record.failover.routes_unknown};
  return record;
}

}  // namespace

void start_stand_in(const BufferParts& parts, const failover::News& news, failover::Takeover& takeover) {
  const Record host = parts.record();
  const std::string number = distinction(news, takeover);
  const std::string suffix = "." + plain_name(takeover.origin()) + number;
  const std::string name = plain_name(parts.home.name()) + suffix;
  const std::string mount = choose_mount(host, suffix, name);
  const Home home(parent_path(parts.home.path()) + "/" + name);
  const Descriptor gate = home.lock_gate(true);
  if (home.read_record())
    throw Failure(fmt::format("the buffer {0} exists already\nFirst run: headpond stop {0}", name));

  HeldReplica replica;
  std::string pool;
  std::string stranded;
  try {
    const int mount_mode = inspect_mount_point(mount, name);
    replica = release_safely(parts.replication, takeover.volume());
    stranded = stranded_path(parent_path(replica.pool), replica.volume);
    failover::Will will;
    will.ParseFromString(replica.note);
    const Bequest bequest = read_will(will);
    Record record = make_record(host, bequest, replica);
    record.mount = mount;
    record.mount_mode = mount_mode;
    record.group.node = plain_name(takeover.origin()) + ".lost" + number;
    record.failover.host = parts.group.name();
    record.failover.host_buffer = parts.home.name();
    // A second name, since a buffer that cannot start removes its pool.
    record.pool = choose_pool(parts.home, home, replica);
    if (link(stranded.c_str(), record.pool.c_str()) != 0)
      fail_with_errno("cannot make " + shell_quote(record.pool));
    pool = record.pool;

    takeover.set_node(record.group.node);
    takeover.set_buffer(name);
    takeover.set_mount(mount);
    home.write_transfers(bequest.transfers);
    takeover.set_phase(failover::Takeover::SERVING);
    failover::News first;
    *first.add_takeovers() = takeover;
    failover::merge(first, news);
    std::ofstream(home.path() + "/losses") << first.SerializeAsString();
    Control(home).start(record);
  } catch (const Failure& failure) {
    home.remove();
    if (!pool.empty()) unlink(pool.c_str());
    if (stranded.empty()) throw;
    throw Failure(fmt::format("{}\nThe files are in the pool {} on {}.", failure.what(),
                              shell_quote(stranded), parts.group.name()));
  }
  unlink(stranded.c_str());
}

std::vector<std::string> stranded_pools(const ReplicationPlan& plan, uint64_t volume) {
  std::vector<std::string> paths;
  for (const std::string& directory : {plan.directory, plan.warm_directory}) {
    if (!directory.empty() && access(stranded_path(directory, volume).c_str(), F_OK) == 0)
      paths.push_back(stranded_path(directory, volume));
  }
  return paths;
}

}  // namespace headpond::services
