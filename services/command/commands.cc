#include "services/command/commands.h"

#include <fmt/core.h>

#include "fs/check.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/child.h"
#include "services/command/control.h"
#include "services/command/environment.h"
#include "services/command/report.h"
#include "services/container/runtimes.h"
#include "services/daemon/buffer.h"
#include "services/failover/homes.h"
#include "services/monitor/display.h"
#include "services/persistent/placing.h"
#include "services/replication/plan.h"

namespace headpond::services {
namespace {

// As fsck's.
constexpr int kCheckRepaired = 1;
constexpr int kCheckDamaged = 4;
constexpr int kCheckImpossible = 8;

[[noreturn]] void no_such_buffer(const Home& home) {
  throw Failure(
      fmt::format("there is no buffer named {}\nTo see those there are: headpond list", home.name()));
}

// A Slurm job's buffers have a runtime directory of their own.
std::vector<Home> stand_ins_elsewhere() {
  const std::optional<Home> own = enclosing_buffer();
  return own && parent_path(own->path()) != runtime_directory() ? stand_ins_of(*own) : std::vector<Home>();
}

// Only if nobody listens is the gate taken, since others hold it for as long as they stage.
Descriptor revive(Control& control) {
  if (control.home().connect()) return {};
  Descriptor gate = control.home().lock_gate(false);
  if (gate) control.revive_if_dead();
  return gate;
}

}  // namespace

Home find_buffer(const std::string& name) {
  for (const Home& stand_in : name.empty() ? std::vector<Home>() : stand_ins_elsewhere()) {
    if (stand_in.name() == name) return stand_in;
  }
  const std::optional<Home> home = name.empty() ? enclosing_buffer() : Home::named(name);
  if (!home)
    throw Failure("outside a job, the buffer has to be named\nTo see those there are: headpond list",
                  kExitUsage);
  if (!home->read_record()) no_such_buffer(*home);
  return *home;
}

Record record_of_running(Control& control) {
  revive(control);
  const std::optional<BufferStatus> status = control.status(true);
  if (!status) no_such_buffer(control.home());
  revive_beside(control.home(), status->record);
  return status->record;
}

int conclude(const Reply& reply) {
  if (!reply.message.empty()) tell_user(reply.message);
  return reply.exit_status;
}

int stop_buffer(const std::string& name, bool discard, Format format) {
  Control control(find_buffer(name));
  const Home& home = control.home();
  if (!discard && home.has_users()) {
    throw Failure(
        fmt::format("the buffer {} is in use, and stops when its `headpond run` ends\n"
                    "End that, or use --discard to give up the data.",
                    home.name()));
  }
  Reply reply;
  try {
    const Descriptor gate = revive(control);
    reply = control.stop(discard);
  } catch (const Failure&) {
    // No daemon can be had. If none is alive either, we clear up in its place.
    const std::optional<Record> record = discard ? home.read_record() : std::nullopt;
    const Descriptor service = record ? home.try_lock_service() : Descriptor();
    if (!service) throw;
    remove_buffer(home, *record, nullptr);
    reply.stopped = true;
  }
  if (format == Format::kJson) report_transfer(reply, format);
  tell_summary(reply.status);
  return conclude(reply);
}

int exec_in_buffer(const std::string& name, const std::vector<std::string>& command) {
  Control control(find_buffer(name));
  become(command,
         environment_with(with_apptainer(variables_for(control.home(), record_of_running(control)))));
}

int exec_and_stop(const std::string& name, const std::vector<std::string>& command) {
  Control control(find_buffer(name));
  const Record record = record_of_running(control);
  const int status = run_guarded(command, environment_with(variables_for(control.home(), record)));
  try {
    // The other nodes' syncs need the replicas that are here, and their programs its part of a shared tree.
    // Whoever is told to end has no time for that.
    if ((record.replication.replicas > 0 || record.shared) && status == 0 && !was_told_to_end()) {
      control.ask({.verb = Verb::kFailover,
                   .failover = {.verb = FailoverVerb::kPlan,
                                .planned = record.failover.planned,
                                .linger_seconds = record.replication.sync_timeout_seconds}});
    }
    if (stop_buffer(name, false, Format::kText) == 0) return status;
  } catch (const Failure& failure) {
    tell_user(failure.what());
  }
  return status == 0 ? kExitStaging : status;
}

int show_environment(const std::string& name, Runtime runtime, Format format) {
  Control control(find_buffer(name));
  const Variables variables = variables_for(control.home(), record_of_running(control));
  if (runtime == Runtime::kPodman) {
    report_arguments(podman_arguments(container_access(variables)), format);
  } else if (runtime == Runtime::kApptainer) {
    report_variables(apptainer_variables(container_access(variables), variables), format);
  } else {
    report_variables(variables, format);
  }
  return 0;
}

int list_buffers(Format format) {
  std::vector<BufferStatus> statuses;
  int exit_status = 0;
  std::vector<Home> homes = Home::all();
  for (const Home& stand_in : stand_ins_elsewhere()) homes.push_back(stand_in);
  for (const Home& home : homes) {
    try {
      if (std::optional<BufferStatus> status = Control(home).status()) statuses.push_back(std::move(*status));
    } catch (const Failure& failure) {
      tell_user(home.name() + ": " + failure.what());
      exit_status = failure.exit_status();
    }
  }
  report_list(statuses, format);
  return exit_status;
}

int show_status(const std::string& name, Format format) {
  const std::vector<Home> all = name.empty() && !enclosing_buffer() ? Home::all() : std::vector<Home>();
  Control control(all.size() == 1 ? all[0] : find_buffer(name));
  const std::optional<BufferStatus> status = control.status();
  if (!status) no_such_buffer(control.home());
  report_status(*status, format);
  return 0;
}

int check_pool(const std::string& path, bool repair, Format format) {
  fs::CheckReport report;
  report.refusal = settle_replica(canonical_path(path), repair);
  if (report.refusal.empty()) report = fs::check(canonical_path(path), repair);
  report_check(path, report, format);
  if (!report.refusal.empty()) return kCheckImpossible;
  if (report.problem_count == 0) return 0;
  return report.repaired ? kCheckRepaired : kCheckDamaged;
}

}  // namespace headpond::services
