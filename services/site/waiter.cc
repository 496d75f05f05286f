// The batch step's task. Slurm takes the job's state from its status, so here a failed drain can fail the
// job.
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <condition_variable>
#include <csignal>
#include <map>
#include <thread>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/environment.h"
#include "services/site/allocation.h"
#include "services/site/kept.h"
#include "services/site/losses.h"
#include "services/site/process.h"
#include "services/site/verbs.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxAbsentRoutes = 1000;
constexpr std::chrono::seconds kFailureCheckPeriod{10};

struct Ending {
  int status = 0;
  bool was_terminated = false;
};

// The plugin has blocked every signal. `scancel --batch` and --signal=B: reach this process alone.
Ending forward_signals_to(pid_t script) {
  sigset_t all;
  sigfillset(&all);
  Ending ending;
  while (waitpid(script, &ending.status, WNOHANG) == 0) {
    const int number = sigwaitinfo(&all, nullptr);
    if (number > 0 && number != SIGCHLD) kill(script, number);
    ending.was_terminated = ending.was_terminated || number == SIGTERM;
  }
  return ending;
}

// With --no-kill a job outlives a node. Slurm's word then counts as a declaration that it is lost.
void declare_failed_nodes(const Slot& slot, Words& known) {
  const Words failed = failed_nodes(slot);
  if (failed.size() <= known.size()) return;
  known = failed;
  Control control(home_of(slot));
  declare_lost_nodes(control, failed);
}

void watch_nodes(const std::stop_token& stop, const Slot& slot, Words& failed) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  while (!never.wait_for(lock, stop, kFailureCheckPeriod, [&] { return stop.stop_requested(); }))
    carry_on_after([&] { declare_failed_nodes(slot, failed); });
}

// A source may be absent on some nodes, as when only rank 0 writes. Absent on all, it is a mistake.
bool drain_every_node(const Slot& slot, uint64_t failed_count) {
  if (!slot.has_scratch() && slot.loans().empty()) return true;
  // A buffer that was lost is recovered first, or its stand-in could be staged out and gone in mid-copy.
  if (slot.replicas > 0) run_on_every_node(slot, {"ready"}, failed_count);
  const Outcome drained = run_on_every_node(slot, {"drain", std::to_string(slot.job)}, failed_count);
  std::map<std::string, uint64_t> absences;
  bool is_done = drained.status == 0;
  Words keep = {"keep", std::to_string(slot.job)};
  for (const std::string& line : split(drained.output, "\n")) {
    if (++absences[line] != slot.node_count - failed_count) continue;
    const std::string rest = line.substr(line.find(' ') + 1);
    if (line.starts_with("absent ") && keep.size() < kMaxAbsentRoutes) keep.push_back(rest);
    if (!line.starts_with("lacks ")) continue;
    tell_user(fmt::format("cannot stage out {}: no node's buffer has it", shell_quote(rest)));
    is_done = false;
  }
  if (keep.size() == 2) return is_done;
  run_on_every_node(slot, keep, failed_count);
  return false;
}

[[noreturn]] void die_of(int number) {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(number, SIG_DFL);
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, number);
  sigprocmask(SIG_UNBLOCK, &one, nullptr);
  raise(number);
  _exit(128 + number);
}

}  // namespace

Outcome run_on_every_node(const Slot& slot, const Words& words, uint64_t failed_count) {
  const std::string count = std::to_string(slot.node_count - failed_count);
  Words command = {slot.slurm_bin + "/srun",
                   "--job-name=headpond",
                   "--nodes=" + count,
                   "--ntasks=" + count,
                   "--ntasks-per-node=1",
                   "--overlap",
                   "--mem=0",
                   "--gres=none",
                   "--mpi=none",
                   "--kill-on-bad-exit=0",
                   "--wait=0",
                   "--quiet",
                   "--chdir=/"};
  if (slot.node_count == 1) command.clear();
  command.insert(command.end(), {own_executable(), "slurm"});
  command.insert(command.end(), words.begin(), words.end());
  // The job's other variables would shape the step as one of the job's own.
  Words environment = {"SLURM_JOB_ID=" + std::to_string(slot.job), "PATH=/usr/local/bin:/usr/bin:/bin"};
  for (const std::string name :
       {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"}) {
    if (const std::optional<std::string> value = variable(name))
      environment.push_back(fmt::format("{}={}", name, *value));
  }
  return run_program(command, environment, kNoDeadline);
}

int wait_for_script(const Slot& slot, pid_t script) {
  Words failed;
  std::jthread watcher;
  const bool minds_losses = slot.replicas > 0 || (slot.has_group() && request_of(slot).shared);
  if (minds_losses && slot.zookeeper.empty()) watcher = std::jthread(watch_nodes, slot, std::ref(failed));
  const auto [status, was_terminated] = forward_signals_to(script);
  // Slurm is ending the job, and will start no more steps. The epilog drains.
  if (was_terminated && WIFSIGNALED(status)) die_of(WTERMSIG(status));
  watcher = {};
  if (minds_losses) declare_failed_nodes(slot, failed);
  const bool drained = drain_every_node(slot, failed.size());
  if (WIFSIGNALED(status)) die_of(WTERMSIG(status));
  return WEXITSTATUS(status) == 0 && !drained ? kExitStaging : WEXITSTATUS(status);
}

}  // namespace headpond::services
