#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/daemon/buffer.h"
#include "services/daemon/daemon.h"
#include "services/daemon/log.h"
#include "services/daemon/numa.h"
#include "services/persistent/own_store.h"
#include "services/persistent/serving.h"
#include "services/replication/plan.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxQuickCrashes = 5;
constexpr auto kQuickCrashTime = 2s;

// Keeps nothing of the starter's open: launchers wait for their pipes to close. Returns the socket to it.
Descriptor detach_from_starter(const Home& home) {
  prctl(PR_SET_NAME, kKeeperName);
  close_descriptors_except({});
  Descriptor ready(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  const Descriptor log(open(home.log_path().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  dup2(nothing.get(), STDIN_FILENO);
  dup2(log.get(), STDERR_FILENO);
  if (chdir("/") != 0) write_log("cannot leave the working directory");

  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  return ready;
}

// Batch systems signal every process of a job. None of that may cost the data.
sigset_t take_over_signals() {
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGUSR1, SIGUSR2, SIGALRM, SIGXFSZ}) {
    std::signal(number, SIG_IGN);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGCHLD);
  sigaddset(&awaited, SIGTERM);
  sigprocmask(SIG_SETMASK, &awaited, nullptr);
  return awaited;
}

std::unique_ptr<fs::Pool> open_pool(const Home& home, bool resume) {
  const std::optional<Record> record = home.read_record();
  if (!record) throw Failure("there is no buffer in " + shell_quote(home.path()));
  if (!resume) take_persistent(home, *record);
  std::string error;
  std::unique_ptr<fs::Pool> pool =
      resume ? fs::Pool::resume(home.state_path(), error)
             : fs::Pool::open(
                   {record->pool, home.state_path(), record->size_bytes, record->force_flush,
                    mode_of(record->replication), record->replication.base, access_of(record->persistent),
                    record->shared, record->spill.is_wanted(), find_topology()},
                   error);
  if (!pool) throw Failure(error);
  return pool;
}

int wait_for(pid_t daemon, const sigset_t& awaited) {
  int status = 0;
  while (waitpid(daemon, &status, WNOHANG) != daemon) {
    if (sigwaitinfo(&awaited, nullptr) == SIGTERM) kill(daemon, SIGTERM);
  }
  return status;
}

// Returns when the buffer is gone, or when daemons keep failing. Then the data stays, for a later command.
void keep(const Home& home, fs::Pool& pool, int listener, Descriptor& ready, bool is_new,
          const sigset_t& awaited) {
  for (int quick_crashes = 0; quick_crashes < kMaxQuickCrashes; is_new = false) {
    const auto started = std::chrono::steady_clock::now();
    const pid_t daemon = fork();
    if (daemon < 0) fail_with_errno("cannot start the daemon");
    if (daemon == 0) run_daemon(home, pool, listener, std::move(ready), is_new);
    ready.close();
    const int status = wait_for(daemon, awaited);
    if (status == 0) return;
    const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    write_log(WIFSIGNALED(status) ? fmt::format("the daemon died of signal {}", WTERMSIG(status))
                                  : "the daemon failed");
    const bool quick = !killed && std::chrono::steady_clock::now() - started < kQuickCrashTime;
    quick_crashes = quick ? quick_crashes + 1 : 0;
    std::this_thread::sleep_for(quick_crashes * 50ms);
  }
  write_log("the daemon keeps failing, and is not started again");
}

}  // namespace

int run_keeper(const Home& home, bool resume) {
  const sigset_t awaited = take_over_signals();
  Descriptor ready = detach_from_starter(home);
  // Outlasts the pool, so that whoever waits for this lock finds the pool free.
  Descriptor service;
  std::optional<Record> record;
  int status = 0;
  try {
    service = home.try_lock_service();
    if (!service) return 0;
    const Descriptor listener = home.listen();
    record = home.read_record();
    const std::unique_ptr<fs::Pool> pool = open_pool(home, resume);
    keep(home, *pool, listener.get(), ready, !resume, awaited);
  } catch (const std::exception& error) {
    write_log(error.what());
    if (ready && !resume) home.remove();
    send_message(ready.get(), encode(Reply{.exit_status = kExitFailure, .message = error.what()}));
    status = kExitFailure;
  }
  Reply verdict;
  if (record) conclude_persistent(home, *record, verdict);  // The command may have been killed.
  return status;
}

}  // namespace headpond::services
