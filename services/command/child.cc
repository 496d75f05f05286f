#include "services/command/child.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <thread>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/daemon/daemon.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitSignalBase = 128;
constexpr auto kGraceTime = 2s;
constexpr auto kKillTime = 10s;  // For a process that is stuck in the kernel.

bool told_to_end = false;

// All but those that stop a job, which the terminal sends to the command itself, and our own faults.
sigset_t awaited_signals() {
  sigset_t set;
  sigfillset(&set);
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    sigdelset(&set, number);
  }
  return set;
}

// Buffers have their own way to end, which saves their data.
std::vector<pid_t> living_descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    const std::optional<ProcessEntry> process = read_process(std::stoi(name));
    if (process && process->state != 'Z' && process->name != kKeeperName && process->name != kDaemonName) {
      children.emplace(process->parent, process->pid);
    }
  }
  std::vector<pid_t> found = {getpid()};
  for (size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

// This process is a subreaper, so none escapes by losing its parent.
void end_descendants() {
  const auto start = std::chrono::steady_clock::now();
  for (bool first = true;; first = false) {
    const std::vector<pid_t> living = living_descendants();
    while (waitpid(-1, nullptr, WNOHANG) > 0) continue;
    const auto waited = std::chrono::steady_clock::now() - start;
    if (living.empty() || waited > kKillTime) return;
    for (const pid_t pid : living) {
      if (first) kill(pid, SIGTERM);
      if (waited > kGraceTime) kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(10ms);
  }
}

// Passes signals on until the child ends, or `parent`, if given, does. Unless the child ended of its own
// accord, whatever it leaves is ended too.
int watch(pid_t child, pid_t parent) {
  const sigset_t awaited = awaited_signals();
  for (;;) {
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &status, WNOHANG)) > 0 && ended != child) continue;
    const bool orphaned = parent != 0 && getppid() != parent;
    if (ended == child || orphaned) {
      if (orphaned || told_to_end || WIFSIGNALED(status)) end_descendants();
      return WIFSIGNALED(status) ? kExitSignalBase + WTERMSIG(status) : WEXITSTATUS(status);
    }
    siginfo_t signal{};
    const int number = sigwaitinfo(&awaited, &signal);
    if (number < 0 || number == SIGCHLD) continue;
    told_to_end |= number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT;
    // What the terminal sends reaches the command directly, except the hangup of a session's leader.
    if (signal.si_code != SI_KERNEL || number == SIGHUP) kill(child, number);
  }
}

}  // namespace

void become(const std::vector<std::string>& command, const std::vector<std::string>& environment) {
  execvpe(command[0].c_str(), pointers_to(command).data(), pointers_to(environment).data());
  const int error = errno;
  tell_user("cannot run " + shell_quote(command[0]) + ": " + error_text(error));
  _exit(error == ENOENT ? kExitNotFound : kExitCannotRun);
}

bool was_told_to_end() { return told_to_end; }

int run_guarded(const std::vector<std::string>& command, const std::vector<std::string>& environment) {
  const sigset_t awaited = awaited_signals();
  sigset_t original_mask;
  sigprocmask(SIG_BLOCK, &awaited, &original_mask);
  const auto original_child_action = std::signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  const pid_t parent = getpid();
  const pid_t guard = fork();
  if (guard < 0) fail_with_errno("cannot start a process");
  if (guard > 0) return watch(guard, 0);

  prctl(PR_SET_NAME, "headpond-guard");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGCHLD);
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGCHLD, original_child_action);
    sigprocmask(SIG_SETMASK, &original_mask, nullptr);
    become(command, environment);
  }
  if (child < 0) {
    tell_user("cannot start a process: " + error_text(errno));
    _exit(kExitCannotRun);
  }
  setpgid(0, 0);  // The command stays in the job's process group, and the guard outlives a kill of that.
  _exit(watch(child, parent));
}

}  // namespace headpond::services
