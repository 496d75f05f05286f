#include "services/site/process.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/environment.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kMaxOutputBytes = 64 << 20;
constexpr uint64_t kSlurmDeadlineSeconds = 15;
constexpr int kCannotRun = 127;

[[noreturn]] void become(const std::vector<std::string>& words, const std::vector<std::string>& environment,
                         int output, const std::function<void()>& prepare) {
  try {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    close_descriptors_except({});
    if (prepare) prepare();
    execve(words[0].c_str(), pointers_to(words).data(), pointers_to(environment).data());
    fail_with_errno("cannot run " + shell_quote(words[0]));
  } catch (const std::exception& error) {
    tell_user(error.what());
  }
  _exit(kCannotRun);
}

// Returns false at the end of the output.
bool read_some(int input, std::string& output) {
  pollfd waiting{input, POLLIN, 0};
  if (poll(&waiting, 1, 100) <= 0) return true;
  char piece[4096];
  const ssize_t count = read(input, piece, sizeof piece);
  if (count > 0 && output.size() < kMaxOutputBytes) output.append(piece, count);
  return count > 0;
}

std::vector<std::string> plain_environment() {
  std::vector<std::string> environment = {"PATH=/usr/local/bin:/usr/bin:/bin"};
  for (const std::string name : {"SLURM_CONF", "SLURM_CONF_SERVER"}) {
    if (const std::optional<std::string> value = variable(name)) environment.push_back(name + "=" + *value);
  }
  return environment;
}

}  // namespace

Outcome run_program(const std::vector<std::string>& words, const std::vector<std::string>& environment,
                    uint64_t deadline_seconds, const std::function<void()>& prepare) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  const pid_t child = fork();
  if (child < 0) fail_with_errno("cannot start " + shell_quote(words[0]));
  if (child == 0) become(words, environment, writing.get(), prepare);
  writing.close();

  const Clock::time_point start = Clock::now();
  Outcome outcome;
  int status = 0;
  for (bool open = true; open || waitpid(child, &status, WNOHANG) == 0;) {
    if (deadline_seconds != kNoDeadline && Clock::now() - start > std::chrono::seconds(deadline_seconds)) {
      // It is not waited for: on a file system that hangs, it may never end.
      kill(child, SIGKILL);
      outcome.late = true;
      outcome.status = 128 + SIGKILL;
      return outcome;
    }
    if (open) {
      open = read_some(reading.get(), outcome.output);
    } else {
      std::this_thread::sleep_for(1ms);
    }
  }
  outcome.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return outcome;
}

Outcome ask_slurm(const std::string& slurm_bin, std::vector<std::string> words) {
  words[0] = slurm_bin + "/" + words[0];
  return run_program(words, plain_environment(), kSlurmDeadlineSeconds);
}

void become_account(const Account& account) {
  if (chdir("/") != 0 || initgroups(account.name.c_str(), account.gid) != 0 || setgid(account.gid) != 0 ||
      setuid(account.uid) != 0) {
    fail_with_errno("cannot become the user " + account.name);
  }
}

Outcome run_as(const Account& account, std::vector<std::string> arguments, uint64_t deadline_seconds,
               const std::function<void()>& as_root) {
  arguments.insert(arguments.begin(), own_executable());
  return run_program(arguments, plain_environment(), deadline_seconds, [&] {
    dup2(STDOUT_FILENO, STDERR_FILENO);
    setsid();
    if (as_root) as_root();
    become_account(account);
  });
}

Outcome run_as_user(const Slot& slot, const std::string& verb, uint64_t deadline_seconds,
                    const std::vector<std::string>& arguments, const std::function<void()>& as_root) {
  std::vector<std::string> words = {"slurm", verb, slot.directory};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return run_as({slot.user, static_cast<uid_t>(slot.uid), static_cast<gid_t>(slot.gid)}, words,
                deadline_seconds, as_root);
}

void print_variable(const std::string& name, const std::string& value) {
  const std::string entry = name + "=" + value;
  std::fwrite(entry.c_str(), 1, entry.size() + 1, stdout);
}

}  // namespace headpond::services
