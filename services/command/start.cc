// `run` and `start`: making a buffer, or joining the one that another rank has made.
#include <fcntl.h>
#include <fmt/core.h>

#include <chrono>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/mount_point.h"
#include "services/buffer/routes.h"
#include "services/command/child.h"
#include "services/command/commands.h"
#include "services/command/control.h"
#include "services/command/environment.h"
#include "services/command/gate.h"
#include "services/command/launcher.h"
#include "services/command/manifest.h"
#include "services/command/report.h"
#include "services/container/runtimes.h"
#include "services/failover/settings.h"
#include "services/monitor/display.h"
#include "services/persistent/placing.h"
#include "services/replication/plan.h"

namespace headpond::services {
namespace {

constexpr int kMaxAttempts = 5;

// A buffer that is ready, and our place among its users.
struct Entered {
  Descriptor user;
  BufferStatus status;
};

Request make_request(const Settings& settings, const std::string& mount) {
  Request request{.verb = Verb::kPrepare,
                  .stage_in = read_routes(settings.stage_in, Direction::kIn, mount, settings.placeholders,
                                          settings.shared),
                  .stage_out = read_routes(settings.stage_out, Direction::kOut, mount, settings.placeholders,
                                           settings.shared),
                  .prefault = settings.prefault};
  for (const Route& route : request.stage_in) {
    if (faccessat(AT_FDCWD, route.source.c_str(), R_OK, AT_EACCESS) == 0) continue;
    throw Failure(
        fmt::format("cannot stage in {}: {}\nNothing was started. Check the path given to --stage-in.",
                    shell_quote(route.source), error_text(errno)),
        kExitStaging);
  }
  return request;
}

void check_spill_directory(const std::string& directory, const Home& home, const std::string& mount) {
  const bool is_inside = is_within(directory, mount) || is_within(directory, home.path());
  if (!is_inside && faccessat(AT_FDCWD, (directory + "/.").c_str(), W_OK | X_OK, AT_EACCESS) == 0) return;
  const std::string cause = is_inside ? "it is in the buffer" : error_text(errno);
  throw Failure(
      fmt::format("cannot spill to {}: {}\nGive --spill a directory outside the buffer that you can write.",
                  shell_quote(directory), cause));
}

Record make_record(const Home& home, const Settings& settings, const std::string& mount) {
  Record record{.pool = settings.pool.empty() ? home.pool_path() : canonical_path(settings.pool),
                .force_flush = variable("PMEM_IS_PMEM_FORCE") == "1",
                .mount = mount,
                .fuse = !settings.no_fuse,
                .gate = !settings.no_gate,
                .bandwidth = settings.bandwidth,
                .job = settings.job,
                .started_ns = file_clock_ns(),
                .group = plan_group(settings.group, settings.job)};
  plan_persistent(record, home, settings);
  if (settings.shared) plan_sharing(record);
  const std::string runtime = parent_path(home.path());
  if (is_within(mount, home.path()) || is_within(runtime, mount) || is_within(record.pool, mount)) {
    throw Failure(fmt::format(
        "cannot put the buffer at {}: its pool or its state would be hidden\nGive --mount another path.",
        shell_quote(mount)));
  }
  record.mount_mode = inspect_mount_point(mount, home.name());
  if (settings.mount.empty()) record.mount_mode = -1;  // A directory there is another node's, not the user's.
  record.replication = settings.replication;
  record.replication.prefault = settings.prefault;
  plan_replication(record, home.path(), settings.size_bytes);
  plan_failover(record, settings.failover);
  record.spill = plan_spill(settings.spill, {.pool_is_named = !settings.pool.empty(),
                                             .has_replicas = record.replication.replicas > 0,
                                             .is_persistent = !record.persistent.name.empty()});
  if (record.spill.is_wanted()) check_spill_directory(record.spill.directory, home, mount);
  if (!settings.spill_file.empty()) record.spill.file = settings.spill_file;
  record.monitor = settings.monitor;
  if (settings.darshan) record.profiling = plan_profiling(mount);
  return record;
}

// Requires the gate.
void create(Control& control, const Settings& settings, const std::string& mount) {
  try {
    control.start(make_record(control.home(), settings, mount));
  } catch (const Failure&) {
    control.home().remove();
    throw;
  }
}

// Requires the gate.
void add_those_beside(Control& control, bool is_new) {
  try {
    if (const std::optional<Record> record = control.home().read_record())
      start_beside(control.home(), *record);
  } catch (const Failure&) {
    if (is_new) control.stop(true);
    throw;
  }
}

// With `may_join` a buffer of this name may exist already. With `lasting` it outlives its users.
Entered enter(Control& control, const Settings& settings, bool may_join, bool lasting) {
  const Home& home = control.home();
  const std::string mount =
      settings.mount.empty() ? default_mount_path(home.name()) : canonical_path(settings.mount);
  Request request = make_request(settings, mount);
  request.lasting = lasting;

  // We go round again if the buffer that we meant to join was just ending, or if its daemon died.
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const Descriptor gate = home.lock_gate(true);
    const std::optional<Record> existing = home.read_record();
    if (existing && !may_join) {
      throw Failure(fmt::format(
          "the buffer {0} exists already\nUse another name, or first run: headpond stop {0}", home.name()));
    }
    if (existing && existing->mount != mount) {
      throw Failure(
          fmt::format("another rank has put this node's buffer at {}\nGive every rank the same --mount.",
                      shell_quote(existing->mount)));
    }
    if (existing && settings.shared && !existing->shared) {
      throw Failure(
          "another rank has started this node's buffer with no shared tree\nGive every rank --shared.",
          kExitUsage);
    }
    Descriptor user = home.become_user();
    if (!existing) create(control, settings, mount);
    add_those_beside(control, !existing);

    std::optional<Reply> reply;
    for (int ask = 0; !reply && ask < kMaxAttempts && home.read_record(); ++ask) {
      if (existing || ask > 0) control.revive_if_dead();
      reply = control.ask(request);
    }
    if (reply && reply->exit_status == 0) return {std::move(user), reply->status};
    if (reply) {
      if (!existing) control.stop(true);
      throw Failure(reply->message, reply->exit_status);
    }
    if (home.read_record()) break;
  }
  throw Failure(fmt::format("the buffer's daemon keeps dying; see {}", shell_quote(home.log_path())));
}

// Returns the gate, once another rank is here or the other nodes' programs have ended. The gate is open
// meanwhile, since those may be waiting for a rank that has yet to start here.
Descriptor await_other_nodes(Control& control, const Descriptor& user) {
  const auto ask = [&](FailoverVerb verb) {
    std::optional<Reply> reply = control.ask({.verb = Verb::kFailover, .failover = {.verb = verb}});
    if (reply && reply->exit_status == kExitStaging) throw Failure(reply->message);
    return reply;
  };
  int deaths = 0;
  for (bool goes_on = true;;) {
    Descriptor gate = control.home().lock_gate(false);
    if (!gate || !goes_on || Home::has_other_users(user)) return gate;
    control.revive_if_dead();
    ask(FailoverVerb::kEndPrograms);
    gate.close();
    const std::optional<Reply> reply = ask(FailoverVerb::kAwaitOthers);
    goes_on = reply ? reply->status.state == "running" : ++deaths < kMaxAttempts;
  }
}

// The last user to leave stops the buffer. Returns whether all is well.
bool leave(Control& control, Descriptor user, bool is_shared) {
  try {
    const Descriptor gate = is_shared ? await_other_nodes(control, user) : control.home().lock_gate(false);
    if (!gate) throw Failure("the buffer was removed while the command ran, and nothing was staged out");
    if (Home::has_other_users(user)) {
      user.close();  // While we still have the gate, so that the next to leave does not count us.
      return true;
    }
    const Reply reply = control.stop(false);
    tell_summary(reply.status);
    if (!reply.message.empty()) tell_user(reply.message);
    return reply.exit_status == 0;
  } catch (const Failure& failure) {
    tell_user(failure.what());
    return false;
  }
}

// Unlike a process id, it is not used again while an earlier buffer of that name may still be kept.
std::string own_identity() {
  return fmt::format("{} {}", getpid(), std::chrono::system_clock::now().time_since_epoch().count());
}

}  // namespace

int run_in_new_buffer(const Settings& settings, const std::vector<std::string>& command) {
  const std::optional<std::string> launch = launch_identity();
  // A run inside a run wants a buffer of its own, though it has the same launcher.
  const std::optional<Home> outer = enclosing_buffer();
  const std::string identity = launch ? *launch + (outer ? " in " + outer->name() : "") : own_identity();
  Control control(Home::named("run-" + digest(identity, 4)));

  std::optional<UnboundScope> unbound;
  if (launch) unbound.emplace();
  Settings of_rank = settings;
  if (launch && settings.job.empty()) of_rank.job = *launch;
  if (launch) of_rank.group.launch = identity;
  Entered entered = enter(control, of_rank, launch.has_value(), false);
  unbound.reset();
  if (!settings.no_gate) unsetenv(kNoGateVariable);  // A flag has overruled it.
  int status = 0;
  try {
    const Variables variables = with_apptainer(variables_for(control.home(), entered.status.record));
    status = run_guarded(command, environment_with(variables));
  } catch (const Failure& failure) {
    tell_user(failure.what());
    status = failure.exit_status();
  }
  const bool staged = leave(control, std::move(entered.user), entered.status.record.shared);
  return status == 0 && !staged ? kExitStaging : status;
}

int start_buffer(const std::string& name, const Settings& settings, Format format) {
  Control control(Home::named(name));
  report_start(enter(control, settings, false, true).status, format);
  return 0;
}

}  // namespace headpond::services
