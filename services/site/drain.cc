// Staging out of a job's buffer: inside the job, in its epilog, or later from a kept pool.
// The pool outlasts its daemon, so a kept buffer needs no process and no mount.
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/mount_point.h"
#include "services/buffer/routes.h"
#include "services/command/launcher.h"
#include "services/command/manifest.h"
#include "services/group/host_file.h"
#include "services/monitor/display.h"
#include "services/site/evidence.h"
#include "services/site/kept.h"
#include "services/site/loans.h"
#include "services/site/looking.h"
#include "services/site/losses.h"
#include "services/site/process.h"
#include "services/site/verbs.h"

namespace headpond::services {
namespace {

using Routes = std::vector<Route>;

struct Drained {
  std::vector<size_t> absent;  // Places in the list of routes.
  Routes owed;
  std::string failure;
  bool untouched = false;
  bool keeps_stand_ins = false;
  int64_t started_ns = 0;
  BufferStatus last;  // For the summary.
};

void add_line(std::string& text, const std::string& line) { text += (text.empty() ? "" : "\n") + line; }

Routes shared_among(Routes routes) {
  std::erase_if(routes, [](const Route& route) { return !is_in_shared_tree(route.source); });
  return routes;
}

// The daemon stays until the nodes whose replicas it holds have drained, and stages out those that are lost.
Reply stop_in_group(const Slot& slot, Control& control, const Routes& plan, Drained& drained) {
  leave_plan(slot, control, plan, true);
  Reply stopped = control.stop(false);
  // Slurm is ending the job on every node, so a buffer that has no daemon now will never have one.
  if (const Words silent = stopped.stopped ? Words() : insist(control, {}).status.failover.silent;
      !silent.empty()) {
    declare_lost_nodes(control, silent);
    stopped = control.stop(false);
  }
  if (stopped.totals.files + stopped.totals.skipped > 0)
    drained.absent.clear();  // A lost node may have had them.
  keep_stand_ins(slot, Notes(slot));
  drained.keeps_stand_ins = !kept_stand_ins(slot).empty();
  if (!stopped.stopped) return stopped;
  if (stopped.exit_status != 0)
    add_line(drained.failure, stopped.message.substr(0, stopped.message.find("\nThe buffer ")));
  if (stopped.exit_status == 0 && !stopped.message.empty()) tell_user(stopped.message);
  return stopped;
}

// Leaves the daemon stopped.
Drained drain(const Slot& slot, Control& control, Routes routes, bool skip_absent) {
  const BufferStatus status = insist(control, {}).status;
  const fs::Activity& done = status.activity;
  Drained drained{.untouched = done.writes + done.creates + done.renames + done.other_changes ==
                               status.record.changes_after_stage_in,
                  .started_ns = status.record.started_ns};
  if (status.failover.superseded) {  // Its stand-in is staged out in its place.
    keep_stand_ins(slot, Notes(slot));
    control.stop(true);
    return {.untouched = true};
  }
  const bool is_in_group = !status.failover.detection.empty();
  const bool shares = is_in_group && status.record.shared;
  if (shares) await_other_nodes(slot, control, routes);
  const auto resolved = [&](const Routes& some) {
    return status.record.shared ? through_links(control.home(), status.record.mount, some) : some;
  };
  routes = resolved(routes);
  // A node that has written nothing holds a part of the tree all the same.
  if (shares && drained.untouched && !shared_among(routes).empty())
    drained.untouched = !has_shared_files(control.home(), status.record.mount);
  const std::vector<bool> absent = which_are_absent(control.home(), status.record.mount, routes);
  Routes present;
  for (size_t index = 0; index < routes.size(); ++index) {
    skip_absent&& absent[index] ? drained.absent.push_back(index) : present.push_back(routes[index]);
  }
  Request request{.verb = Verb::kStage, .stage_out = present};
  request.options.bandwidth = slot.drain_bytes_per_second;
  request.options.reach = Reach::kAtEnd;
  if (const Reply reply = insist(control, request); reply.exit_status != 0) {
    drained.owed = present;
    drained.failure = reply.message;
    if (shares && !shared_among(present).empty())
      insist(control, {.verb = Verb::kFailover, .failover = {.verb = FailoverVerb::kGiveUp}});
  }
  // This also waits for the transfers that the job started itself.
  const Reply stopped = is_in_group ? stop_in_group(slot, control, routes, drained) : control.stop(false);
  drained.last = stopped.status;
  if (stopped.stopped) return drained;
  Routes unfinished = resolved(control.home().read_record().value_or(Record{}).failed_stage_out);
  const bool is_news = !unfinished.empty() || drained.failure.empty();
  if (unfinished.empty() && shares) unfinished = shared_among(routes);   // They have failed on some node.
  if (unfinished.empty()) throw Failure(stopped.message, kExitStaging);  // So what is owed is not known.
  for (const Route& route : without(unfinished, drained.owed)) drained.owed.push_back(route);
  if (is_news)
    add_line(drained.failure, stopped.message.substr(0, stopped.message.find("\nThe buffer " + status.name)));
  control.stop(true);
  return drained;
}

// The daemon's list of them goes with its home.
void note_begun_transfers(const Slot& slot, const Notes& notes) {
  if (notes.read(note::kOwed) || !home_of(slot).read_record()) return;
  Routes begun;
  for (const SavedTransfer& transfer : home_of(slot).read_transfers())
    begun.insert(begun.end(), transfer.order.stage_out.begin(), transfer.order.stage_out.end());
  if (!begun.empty()) notes.write_routes(note::kBegun, begun);
}

Routes still_owed(const Notes& notes) {
  if (std::optional<Routes> owed = notes.read_routes(note::kOwed)) return *owed;
  Routes routes = notes.read_routes(note::kPlan).value_or(Routes());
  for (const Route& route : notes.read_routes(note::kBegun).value_or(Routes())) routes.push_back(route);
  return routes;
}

// Does nothing the second time, or if stage-in never ended.
Drained drain_once(const Slot& slot, const Notes& notes) {
  const std::optional<Routes> plan = notes.read_routes(note::kPlan);
  if (!plan || notes.read(note::kOwed) || !slot.has_scratch()) return {};
  setenv("HEADPOND_RUNTIME_DIR", slot.runtime_path().c_str(), 1);
  Control control(home_of(slot));
  note_begun_transfers(slot, notes);
  const bool was_stopped = !control.home().read_record();
  // A buffer that was lost, and has had no step since, is staged out by the nodes that have its replicas.
  if (slot.replicas > 0 && slot.is_given_up() && !control.home().connect()) return {};
  if (was_stopped) start_daemon(slot, slot.name, slot.mount_path(), settings_for(slot, false));
  Drained drained = drain(slot, control, *plan, true);
  if (drained.untouched && !was_stopped) notes.write(note::kUntouched);
  if (!drained.failure.empty()) notes.write(note::kFailure, drained.failure);
  notes.write_routes(note::kOwed, drained.owed);
  return drained;
}

// The data may be there under another name. Returns what to tell the user.
std::string owe_absent(const Notes& notes, const std::vector<size_t>& places, const char* why) {
  const Routes plan = notes.read_routes(note::kPlan).value_or(Routes());
  Routes owed = notes.read_routes(note::kOwed).value_or(Routes());
  std::string failure;
  for (const size_t place : places) {
    if (place >= plan.size()) continue;
    owed.push_back(plan[place]);
    add_line(failure, fmt::format("cannot stage out {}: {}", shell_quote(plan[place].source), why));
  }
  if (notes.read(note::kUntouched) || failure.empty()) return failure;
  notes.write(note::kFailure, failure);
  notes.write_routes(note::kOwed, owed);
  return failure;
}

bool has_another_node_delivered(const Slot& slot, const Notes& notes, int64_t started_ns) {
  constexpr uint64_t kMaxPatienceMs = 15'000;
  Words paths;
  for (const Route& route : notes.read_routes(note::kTargets).value_or(Routes()))
    paths.push_back(route.destination);
  const std::chrono::milliseconds patience(std::min(slot.drain_seconds * 1000 / 2, kMaxPatienceMs));
  return slot.node_count > 1 && has_job_delivered(paths, job_id_of(slot), started_ns, patience);
}

// Leaves what the summary needs in `last`.
void drain_scratch_in_epilog(const Slot& slot, BufferStatus& last) {
  const Notes notes(slot);
  try {
    const Drained drained = drain_once(slot, notes);
    last = drained.last;
    if (drained.absent.empty() || notes.read(note::kUntouched)) return;
    // A job that was cut short may lack some sources. If no node has any, the paths are likely wrong.
    const bool has_none = drained.absent.size() == notes.read_routes(note::kPlan).value_or(Routes()).size();
    const bool had_time = slot.node_count == 1 && !notes.read(note::kScript);
    if (had_time || (has_none && !has_another_node_delivered(slot, notes, drained.started_ns)))
      owe_absent(notes, drained.absent, "it is not in the buffer");
  } catch (const Failure& failure) {
    notes.write(note::kFailure, failure.what());
  }
}

// Shared files lie on all of the job's nodes, so those must retry together.
std::string nodes_to_retry_on(const Slot& slot) {
  if (!slot.has_group() || shared_among(still_owed(Notes(slot))).empty()) return slot.node;
  std::string nodes;
  for (const Host& host : read_host_file(slot.hosts_path())) nodes += (nodes.empty() ? "" : ",") + host.name;
  return nodes;
}

// The shared tree is whole only while every node's pool is kept.
std::string routes_for_all(const Slot& slot) {
  const bool has_tree =
      request_of(slot).shared && (slot.node_count == 1 || !shared_among(still_owed(Notes(slot))).empty());
  return has_tree ? "--stage-out .:DIRECTORY --stage-out '$HEADPOND_SHARED:DIRECTORY/shared'"
                  : "--stage-out .:DIRECTORY";
}

std::string how_to_retry(const Slot& slot) {
  return fmt::format(
      "\nThe buffer {0} is kept on {1} for {2} after the job's end. Mend the cause, then run:"
      "\n  srun -w {3} headpond kept retry {0}"
      "\nTo copy all of it elsewhere, add: {4}"
      "\nTo give the data up: srun -w {3} headpond kept purge {0}",
      slot.name, slot.node, format_duration(slot.retention_seconds), nodes_to_retry_on(slot),
      routes_for_all(slot));
}

void tell_in_job(const Slot& slot, const Notes& notes, const std::string& failure) {
  tell_user(failure + how_to_retry(slot));
  notes.write(note::kTold);
}

void empty_directory(const std::string& path) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(path, error))
    std::filesystem::remove_all(entry.path(), error);
}

// Those of a daemon that was killed. They are in the only directories that are there.
void remove_replicas_in(const Slot& slot) {
  for (const std::string& directory : {slot.notes_path(), slot.warm_directory}) {
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(directory, error)) {
      if (entry.is_directory(error)) std::filesystem::remove_all(entry.path(), error);
    }
  }
}

// Opens a kept pool under another name, unless a retry that was cut short has left it open.
Control open_kept(const Slot& slot, const std::string& name, const Settings& settings) {
  Control control(Home::named("kept-" + name));
  if (!control.home().read_record()) start_daemon(slot, control.home().name(), "", settings);
  return control;
}

// What is owed and in the buffer, but not among `routes`.
Routes not_covered(Control& control, Routes owed, Routes routes) {
  const Record record = insist(control, {}).status.record;
  if (record.shared) {
    owed = through_links(control.home(), record.mount, owed);
    routes = through_links(control.home(), record.mount, routes);
  }
  const std::vector<bool> absent = which_are_absent(control.home(), record.mount, owed);
  const bool reaches_tree = !shared_among(routes).empty();
  Routes left;
  for (size_t index = 0; index < owed.size(); ++index) {
    const auto covers = [&](const Route& route) {
      return (route.source == "." && !is_in_shared_tree(owed[index].source)) ||
             is_within(owed[index].source, route.source);
    };
    // The data may be there under another name, and no other route reaches it.
    const bool is_missed = is_in_shared_tree(owed[index].source) && !reaches_tree;
    if ((!absent[index] || is_missed) && std::ranges::none_of(routes, covers)) left.push_back(owed[index]);
  }
  return left;
}

void retry_stand_in(const Slot& slot, const KeptStandIn& stand_in, const Words& stage_out) {
  const Record& record = stand_in.record;
  const Routes routes = stage_out.empty()
                            ? record.stage_out
                            : read_routes(stage_out, Direction::kOut, slot.mount_path(), {}, record.shared);
  Settings settings = settings_for(slot, false);
  settings.pool = record.pool;
  settings.replication.sync_timeout_seconds = 1;  // No other node will answer.
  settings.failover.predecessors = record.failover.predecessors;
  Control control = open_kept(slot, stand_in.name, settings);
  const Routes left = not_covered(control, record.stage_out, routes);
  const Drained drained = drain(slot, control, routes, true);
  const bool is_unknown = record.failover.routes_unknown && stage_out.empty();
  if (drained.owed.empty() && left.empty() && !is_unknown) return remove_stand_in(slot, stand_in);
  throw Failure(
      fmt::format("{}\nThe buffer {} is still kept, for the files of a lost node. To copy all of them "
                  "elsewhere, add: --stage-out .:DIRECTORY",
                  drained.owed.empty() ? "not all has been staged out" : drained.failure, slot.name),
      kExitStaging);
}

}  // namespace

bool send_errors_to(const std::string& path, int flags) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC | flags, 0600));
  return file && dup2(file.get(), STDERR_FILENO) >= 0;
}

bool send_errors_to_job(const Slot& slot) {
  const std::string job =
      ask_slurm(slot.slurm_bin, {"scontrol", "show", "job", std::to_string(slot.job)}).output;
  constexpr std::string_view kLabel = "\n   StdErr=";
  const size_t at = job.find(kLabel);
  if (at == std::string::npos) return false;
  const std::string rest = job.substr(at + kLabel.size());
  return send_errors_to(rest.substr(0, rest.find('\n')), 0);
}

// The job is over. Its output may be a terminal, or be emptied by a requeue, so a file is left too.
void tell_afterwards(const Slot& slot, const std::string& message) {
  const std::string path =
      fmt::format("{}/headpond-{}-{}.txt", working_directory_of(slot), slot.name, slot.node);
  if (send_errors_to(path, O_CREAT)) tell_user(message);
  if (send_errors_to_job(slot)) tell_user(message);
}

int drain_in_job(const Slot& slot) {
  // A job's --signal comes shortly before its time limit, and is meant for its own steps.
  for (const int number : {SIGHUP, SIGINT, SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
  const Notes notes(slot);
  const Descriptor lock = notes.lock();
  const Drained drained = drain_once(slot, notes);
  tell_summary(drained.last);
  for (const size_t place : drained.absent) fmt::print("absent {}\n", place);
  const LoansDrained loans = drain_loans(slot, true);
  for (const std::string& source : loans.absent) fmt::print("lacks {}\n", source);
  if (!loans.failure.empty()) tell_user(fmt::format("on {}, {}", slot.node, loans.failure));
  if (drained.owed.empty() && !drained.keeps_stand_ins) return loans.failure.empty() ? 0 : kExitStaging;
  tell_in_job(slot, notes, drained.failure);
  return kExitStaging;
}

int keep_for_absent(const Slot& slot, const Words& routes) {
  const Notes notes(slot);
  std::vector<size_t> places;
  std::ranges::transform(routes, std::back_inserter(places), parse_number);
  const std::string failure = owe_absent(notes, places, "no node's buffer has it");
  if (!notes.read(note::kUntouched)) {
    tell_in_job(slot, notes, failure);
  } else if (slot.node_index == 0) {
    tell_user(failure + "\nCheck the path given to --bb-stage-out.");
  }
  return 0;
}

int drain_in_epilog(const Slot& slot) {
  BufferStatus last;
  drain_scratch_in_epilog(slot, last);
  LoansDrained loans = drain_loans(slot, false);
  if (last.record.monitor.summary && send_errors_to_job(slot)) tell_summary(last);
  for (const std::string& source : slot.node_count == 1 ? loans.absent : Words())
    add_line(loans.failure, fmt::format("cannot stage out {}: it is not in the buffer", shell_quote(source)));
  if (!loans.failure.empty()) tell_afterwards(slot, fmt::format("on {}, {}", slot.node, loans.failure));
  return 0;
}

int settle(const Slot& slot) {
  const Notes notes(slot);
  if (slot.kept_until == 0) {  // Or else the job's next run may be using these.
    end_loans(slot);
    kill_daemons(home_of(slot));
    carry_on_after([&] { keep_stand_ins(slot, notes); });
    carry_on_after([&] { remove_replicas_in(slot); });
    carry_on_after([&] { note_begun_transfers(slot, notes); });
    detach_mount(slot.mount_path());
    // Through a mount that has stayed, this would empty a persistent buffer.
    const auto is_mounted = [&](const Loan& loan) { return mounted_device(slot.mount_of(loan)).has_value(); };
    if (std::ranges::none_of(slot.loans(), is_mounted)) empty_directory(slot.mount_parent);
    if (access(home_of(slot).path().c_str(), F_OK) == 0) home_of(slot).remove();
  }
  // After a drain that never ended, nobody knows what the job meant to save.
  const bool is_owed =
      !slot.is_given_up() &&
      (!kept_stand_ins(slot).empty() ||
       (notes.read(note::kOwed) ? !still_owed(notes).empty() : notes.read(note::kPlan).has_value()));
  if (!is_owed) {
    carry_on_after([&] { unlink(spill_path_of(slot).c_str()); });
    empty_directory(slot.warm_directory);
    empty_directory(slot.notes_path());
    return 0;
  }
  if (!notes.read(note::kTold)) {
    const std::string cause = "stage-out did not end: the node failed, or it took more than the epilog's " +
                              format_duration(slot.drain_seconds);
    tell_afterwards(slot, notes.read(note::kFailure).value_or(cause) + how_to_retry(slot));
  }
  return kExitStaging;
}

int retry_drain(const Slot& slot, const Words& stage_out) {
  const Notes notes(slot);
  const Descriptor lock = notes.lock();
  if (slot.is_given_up()) return 0;  // By a retry that had the lock before us.
  const Routes owed = still_owed(notes);
  const Routes routes = stage_out.empty() ? owed
                                          : read_routes(stage_out, Direction::kOut, slot.mount_path(), {},
                                                        request_of(slot).shared);
  std::ignore = std::freopen("/dev/null", "w", stdout);  // A daemon's start prints its mount path.
  const std::vector<KeptStandIn> stand_ins = kept_stand_ins(slot);
  for (const KeptStandIn& stand_in : stand_ins) retry_stand_in(slot, stand_in, stage_out);
  if (!stand_ins.empty() && notes.read(note::kOwed) && owed.empty()) {
    slot.give_up();
    return 0;
  }
  Settings settings = settings_for(slot, false);
  if (const std::optional<std::string> launch = launch_identity();
      launch && settings.shared && variable("SLURM_STEP_NUM_NODES") == std::to_string(slot.node_count)) {
    settings.group = {.node = slot.node,
                      .listen = slot.ports.empty() ? "" : ":" + slot.ports,
                      .transport = slot.transport,
                      .launch = *launch,
                      .is_shared = true};
  } else {
    settings.replication.sync_timeout_seconds = 1;  // No other node will answer.
  }
  Control control = open_kept(slot, slot.name, settings);
  const Routes left = not_covered(control, owed, routes);
  Drained drained = drain(slot, control, routes, stage_out.empty() && !notes.read(note::kOwed));
  if (drained.owed.empty() && drained.absent.size() < routes.size()) {
    if (left.empty()) {
      slot.give_up();
    } else {
      notes.write_routes(note::kOwed, left);
      tell_user(fmt::format(
          "the buffer {} is still kept, since {} has not been staged out\nRetry again, or purge it.",
          slot.name, shell_quote(left[0].source)));
    }
    return 0;
  }
  if (slot.node_count > 1 && settings.group.launch.empty() && !shared_among(drained.owed).empty())
    add_line(drained.failure, "Shared files need one srun on all of the job's nodes.");
  throw Failure(
      fmt::format("{}\nThe buffer {} is still kept. To copy all of it elsewhere, add: {}",
                  drained.owed.empty() ? "none of the paths to stage out is in the buffer" : drained.failure,
                  slot.name, routes_for_all(slot)),
      kExitStaging);
}

}  // namespace headpond::services
