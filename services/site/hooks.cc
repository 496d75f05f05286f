// What root does for a job. It sets space aside and clears up; all else is done by a child, as the job's
// user.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/grant/grant.h"
#include "services/site/allocation.h"
#include "services/site/cgroup.h"
#include "services/site/device.h"
#include "services/site/kept.h"
#include "services/site/lending.h"
#include "services/site/losses.h"
#include "services/site/process.h"
#include "services/site/request.h"
#include "services/site/verbs.h"

namespace headpond::services {
namespace {

constexpr uint64_t kStartDeadlineSeconds = 120;

void hand_over(const std::string& path, const Slot& slot) {
  if (lchown(path.c_str(), slot.uid, slot.gid) != 0) fail_with_errno("cannot hand over " + shell_quote(path));
}

void make_users_directory(const std::string& path, const Slot& slot) {
  if (mkdir(path.c_str(), 0700) != 0) fail_with_errno("cannot make " + shell_quote(path));
  hand_over(path, slot);
}

void make_users_file(const std::string& path, std::string_view bytes, const Slot& slot) {
  write_file(path, bytes, 0600);
  hand_over(path, slot);
}

std::string from_slurm(const char* name) {
  if (std::optional<std::string> value = variable(name)) return *value;
  throw Failure(fmt::format("Slurm gave the prolog no {}", name));
}

Slot describe(const Site& site, const Space& space, uint64_t job) {
  // A requeued job gets a new name, since its last buffer may be kept.
  const uint64_t restarts = parse_number(variable("SLURM_JOB_RESTART_COUNT").value_or("0"));
  const std::string name =
      restarts == 0 ? fmt::format("job-{}", job) : fmt::format("job-{}.{}", job, restarts);
  return {.name = name,
          .directory = space.pool.path + "/" + name,
          .mount_parent = canonical_path(site.mount_root) + "/" + name,
          .pool = space.pool.name,
          .size_bytes = space.bytes,
          .job = job,
          .uid = parse_number(from_slurm("SLURM_JOB_UID")),
          .gid = parse_number(from_slurm("SLURM_JOB_GID")),
          .user = from_slurm("SLURM_JOB_USER"),
          .node = from_slurm("SLURMD_NODENAME"),
          .slurmd_pid = static_cast<uint64_t>(read_process(getppid()).value_or(ProcessEntry{}).parent),
          .slurm_bin = site.slurm_bin,
          .drain_bytes_per_second = site.drain_bytes_per_second,
          .drain_seconds = site.drain_seconds,
          .retention_seconds = site.retention_seconds,
          .replicas = space.replicas,
          .replica_bytes = space.total_bytes() - space.bytes,
          .warm_directory = space.hot_replicas < space.replicas ? site.warm_directory + "/" + name : "",
          .transport = site.transport,
          .ports = site.ports,
          .metrics = site.metrics,
          .zookeeper = site.zookeeper,
          .zookeeper_timeout = site.zookeeper_timeout,
          .device = space.bytes != 0 ? space.pool.device : ""};
}

void set_aside(const Site& site, const Space& space, const Slot& slot) {
  if (std::ranges::count(Slot::all(site), slot.name, &Slot::name) != 0) {
    throw Failure(
        fmt::format("an earlier buffer named {} is still kept there\nSubmit the job again.", slot.name));
  }
  if (slot.has_scratch()) require_room(site, space.pool, space.total_bytes(), slot);
  ensure_roots_directory(space.pool.path);
  ensure_roots_directory(parent_path(slot.mount_parent));

  // The records come first, so that the epilog finds whatever part of the rest there is.
  slot.write(run_directory(slot.job));
  ensure_roots_directory(slot.directory);
  slot.write(slot.directory);
  const std::string request = variable(std::string("SPANK_") + kRequestVariable).value_or("");
  make_users_file(slot.request_path(), request + "\n" + variable("SLURM_JOB_WORK_DIR").value_or("/"), slot);
  make_users_file(slot.held_path(), slot.device.empty() ? "" : "held\n", slot);
  for (const std::string& path : {slot.notes_path(), slot.runtime_path(), slot.mount_parent})
    make_users_directory(path, slot);
  if (!slot.device.empty()) {
    make_pool_on_device(slot.device, slot.name, slot.size_bytes, slot.pool_path());
    give_grant(slot.name, Grantee::writer(slot.uid));
  }
  if (slot.warm_directory.empty()) return;
  ensure_roots_directory(site.warm_directory);
  make_users_directory(slot.warm_directory, slot);
}

// Only a job that needs a group is given a secret at submission. The rest open no port.
void form_group(const Slot& slot) {
  const std::optional<std::string> secret = variable(std::string("SPANK_") + kSecretVariable);
  if (slot.replicas > 0 && (!secret || slot.node_count <= slot.replicas)) {
    throw Failure(
        fmt::format("--bb-replicas={} needs a job of {} nodes or more\nSubmit it again with --nodes.",
                    slot.replicas, slot.replicas + 1));
  }
  if (!secret || slot.node_count == 1) return;
  // The jobs of an array, and the runs of a requeued job, were submitted with one secret.
  make_users_file(slot.secret_path(), *secret + "-" + slot.name, slot);
  write_file(slot.hosts_path(), describe_allocation(slot.slurm_bin, from_slurm("SLURM_NODELIST")), 0644);
}

// If even this cannot be written, the job fails for want of a record.
void refuse(uint64_t job, const char* what, const std::string& why) {
  const std::string node = variable("SLURMD_NODENAME").value_or("this node");
  carry_on_after([&] {
    write_file(run_directory(job) + "/refusal", fmt::format("{} on {}: {}", what, node, why), 0644);
  });
}

bool has_file(uint64_t job, const char* name) {
  return access((run_directory(job) + name).c_str(), F_OK) == 0;
}

}  // namespace

// Fails, and so drains the node, only for what no user can cause.
int run_prolog(uint64_t job, uint64_t node_index, uint64_t node_count) {
  umask(022);
  const Site site = load_site();
  ensure_roots_directory(kRunRoot);
  const Descriptor lock = lock_node();
  end_job(job);  // An earlier run of it, if that never had its epilog.
  collect(site, Doubt::kAfterRestart);
  ensure_roots_directory(run_directory(job));
  const char* what = "there is no buffer";
  try {
    const Space space = decode_space(site, variable(std::string("SPANK_") + kSpaceVariable).value_or(""));
    Slot slot = describe(site, space, job);
    slot.node_index = node_index;
    slot.node_count = node_count;
    set_aside(site, space, slot);
    form_group(slot);
    what = "the job is refused";
    const std::string claims = variable(std::string("SPANK_") + kClaimsVariable).value_or("");
    grant_claims(site, decode_claims(site, claims), from_slurm("SLURM_NODELIST"), slot);
  } catch (const Failure& failure) {
    refuse(job, what, failure.what());
  }
  return 0;
}

int launch_buffer(uint64_t job) {
  if (has_file(job, "/refusal")) return 0;
  const Descriptor lock = lock_file(run_directory(job) + "/lock");
  const bool is_first = !has_file(job, "/launched");
  const Slot slot = Slot::of_job(job);
  if (!is_first && slot.replicas == 0) return 0;
  const std::string cgroup = make_buffer_cgroup(job);
  const auto run = [&](const char* verb) {
    return run_as_user(slot, verb, kStartDeadlineSeconds, {}, [&] { leave_step(job, cgroup); });
  };
  if (is_first) {
    write_file(run_directory(job) + "/launched", cgroup, 0644);
  } else if (run("examine").status == kExitBufferLost) {
    make_users_file(slot.pool_path(), "",
                    slot);  // A new file, since earlier steps may have the old one mapped.
  } else {
    return 0;
  }
  const Outcome outcome = run("start");
  if (outcome.status == 0) return 0;
  // For the user's eyes alone, since the user's process wrote it.
  make_users_file(run_directory(job) + "/refusal",
                  outcome.late ? "the buffer took too long to start" : outcome.output, slot);
  throw Failure(fmt::format("the buffer {} did not start; the job's output says why", slot.name));
}

int run_epilog(uint64_t job) {
  umask(022);
  if (has_file(job, "/launched")) {
    carry_on_after([&] {
      const Slot slot = Slot::read(run_directory(job));
      if (run_as_user(slot, "finish", slot.drain_seconds).late)
        tell_user(
            fmt::format("{} was not drained within {}", slot.name, format_duration(slot.drain_seconds)));
    });
  }
  if (access(kRunRoot, F_OK) != 0 && access(kSitePath, F_OK) != 0) return 0;
  ensure_roots_directory(kRunRoot);
  const Descriptor lock = lock_node();
  end_job(job);
  collect(load_site(), Doubt::kAfterRestart);
  return 0;
}

}  // namespace headpond::services
