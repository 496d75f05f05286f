#include "services/site/losses.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/mount_point.h"
#include "services/buffer/routes.h"
#include "services/daemon/buffer.h"
#include "services/failover/homes.h"

namespace headpond::services {
namespace {

constexpr uint64_t kMaxLingerSeconds = 15;
constexpr std::string_view kStandInNote = "stand-in-";

bool can_go_on(const Slot& slot, Control& control) {
  try {
    if (slot.is_given_up() && !control.home().connect()) return false;
    // Without a record, it has been stopped by the job itself.
    return !control.home().read_record() || !insist(control, {}).status.failover.superseded;
  } catch (const Failure&) {
    return false;
  }
}

// Several slurmd may share a machine's processes, each with its own /run.
bool is_elsewhere(const std::string& process, const Home& home) {
  const std::string runtime = parent_path(home.path());
  std::error_code error;
  return !std::filesystem::equivalent(process + "/root" + runtime, runtime, error) && !error;
}

}  // namespace

int examine_job_buffer(const Slot& slot) {
  const Notes notes(slot);
  Control control(home_of(slot));
  if (notes.read(note::kOwed) || can_go_on(slot, control)) return 0;
  notes.write(note::kLost);
  keep_stand_ins(slot, notes);
  kill_daemons(control.home());
  if (const Descriptor service = control.home().open_service()) Home::wait_for_end_of(service);
  if (const std::optional<Record> record = control.home().read_record())
    remove_buffer(control.home(), *record, nullptr);
  restore_mount_point({.mount = slot.mount_path()});
  return kExitBufferLost;
}

void recover_job_buffer(const Slot& slot, Control& control, const Notes& notes) {
  insist(control, {.verb = Verb::kPrepare, .lasting = true});
  leave_plan(slot, control, notes.read_routes(note::kPlan).value_or(std::vector<Route>()), false);
  const Reply reply =
      insist(control, {.verb = Verb::kFailover, .failover = {.verb = FailoverVerb::kRecover}});
  if (reply.exit_status != 0) {
    throw Failure(
        fmt::format("the buffer on {} was lost, and cannot be recovered: {}", slot.node, reply.message),
        kExitStaging);
  }
  notes.remove(note::kLost);
  tell_user(fmt::format("the buffer on {} was lost, and has been recovered from a replica", slot.node));
}

void leave_plan(const Slot& slot, Control& control, const std::vector<Route>& plan, bool is_ending) {
  const auto linger_seconds =
      static_cast<uint32_t>(std::clamp<uint64_t>(slot.drain_seconds / 4, 1, kMaxLingerSeconds));
  insist(control, {.verb = Verb::kFailover,
                   .failover = {.verb = FailoverVerb::kPlan,
                                .planned = plan,
                                .linger_seconds = is_ending ? linger_seconds : 0}});
}

void declare_lost_nodes(Control& control, const std::vector<std::string>& nodes) {
  const std::optional<Reply> reply = control.ask({.verb = Verb::kFailover, .failover = {.nodes = nodes}});
  if (reply && reply->exit_status != 0) tell_user(reply->message.substr(0, reply->message.find('\n')));
}

void await_other_nodes(const Slot& slot, Control& control, const std::vector<Route>& plan) {
  leave_plan(slot, control, plan, true);
  const Request request{.verb = Verb::kFailover, .failover = {.verb = FailoverVerb::kAwaitPrograms}};
  const std::vector<std::string> silent = insist(control, request).status.failover.silent;
  if (!silent.empty()) declare_lost_nodes(control, silent);
}

void keep_stand_ins(const Slot& slot, const Notes& notes) {
  for (const Home& home : stand_ins_of(home_of(slot))) {
    kill_daemons(home);
    if (const Descriptor service = home.open_service()) Home::wait_for_end_of(service);
    std::optional<Record> record = home.read_record();
    if (!record) continue;
    std::vector<Route> owed = record->failover.planned;
    for (const SavedTransfer& transfer : home.read_transfers())
      owed.insert(owed.end(), transfer.order.stage_out.begin(), transfer.order.stage_out.end());
    for (const Route& route : without(owed, record->stage_out)) record->stage_out.push_back(route);
    notes.write((std::string(kStandInNote) + home.name()).c_str(), encode(*record));
    restore_mount_point(*record);
    home.remove();
  }
}

std::vector<KeptStandIn> kept_stand_ins(const Slot& slot) {
  std::vector<KeptStandIn> kept;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(slot.notes_path(), error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kStandInNote) || name.ends_with(".new")) continue;
    auto record = decode<Record>(Notes(slot).read(name.c_str()).value_or(""));
    if (std::filesystem::exists(record.pool, error))
      kept.push_back({name.substr(kStandInNote.size()), std::move(record)});
  }
  return kept;
}

void remove_stand_in(const Slot& slot, const KeptStandIn& stand_in) {
  unlink(stand_in.record.pool.c_str());
  Notes(slot).remove((std::string(kStandInNote) + stand_in.name).c_str());
}

void kill_daemons(const Home& home) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    struct stat process {};
    if (pid <= 0 || stat(entry.path().c_str(), &process) != 0 || process.st_uid != geteuid()) continue;
    const std::vector<std::string> words = split(read_file(entry.path() / "cmdline").value_or(""), {"\0", 1});
    // The keeper leads a process group, with the daemon in it.
    if (words.size() == 4 && words[1] == "daemon" && words[3] == home.path() &&
        !is_elsewhere(entry.path(), home)) {
      kill(-pid, SIGKILL);
      kill(pid, SIGKILL);
    }
  }
}

}  // namespace headpond::services
