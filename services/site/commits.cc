#include "services/site/commits.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <csignal>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/environment.h"
#include "services/persistent/examination.h"
#include "services/persistent/verifier.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxReplyBytes = 2000;
constexpr char kPassed = 'y';
constexpr char kFailed = 'n';

std::string socket_of(const Slot& slot, const Loan& loan) {
  return fmt::format("{}/verifier-{}", run_directory(slot.job), loan.number);
}

// Binds or connects.
Descriptor open_socket(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  Descriptor end(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!end || attach(end.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    fail_with_errno("cannot reach the verifier at " + shell_quote(path));
  return end;
}

std::string verdict(const Outcome& outcome) {
  if (outcome.status == 0) return {kPassed};
  std::string text(trim(outcome.output.substr(0, kMaxReplyBytes)));
  std::ranges::replace_if(
      text, [](unsigned char c) { return c != '\n' && std::iscntrl(c) != 0; }, '?');
  if (outcome.status != kVerifierFoundDamage) return kFailed + text;
  return fmt::format("{}it failed verification\n{}\nWhen the job ends, it is rolled back to its checkpoint.",
                     kFailed, text);
}

}  // namespace

void start_commit_server(const Slot& slot, const Loan& loan, const Account& verifier,
                         const std::vector<std::string>& arguments) {
  const std::string path = socket_of(slot, loan);
  const Descriptor listening = open_socket(path, bind);
  if (chmod(path.c_str(), 0600) != 0 || lchown(path.c_str(), slot.uid, slot.gid) != 0 ||
      listen(listening.get(), 1) != 0) {
    fail_with_errno("cannot listen at " + shell_quote(path));
  }
  std::vector<std::string> words = {own_executable(), "slurm", "serve"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  const pid_t server = fork();
  if (server < 0) fail_with_errno("cannot start the verifier");
  if (server == 0) {
    try {
      dup2(listening.get(), STDIN_FILENO);
      dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
      dup2(STDOUT_FILENO, STDERR_FILENO);
      close_descriptors_except({});
      setsid();
      become_account(verifier);
      execve(words[0].c_str(), pointers_to(words).data(), pointers_to({}).data());
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): the job hears of it if it commits.
    }
    _exit(kExitFailure);
  }
  write_file(path + ".pid",
             fmt::format("{} {}", server, read_process(server).value_or(ProcessEntry{}).start_time), 0644);
}

void stop_commit_servers(const Slot& slot) {
  for (const Loan& loan : slot.loans()) {
    const std::vector<std::string> words = split(read_file(socket_of(slot, loan) + ".pid").value_or(""), " ");
    if (words.size() != 2) continue;
    const auto server = static_cast<pid_t>(parse_number(words[0]));
    const auto is_running = [&] {
      const std::optional<ProcessEntry> process = read_process(server);
      return process && process->start_time == words[1];
    };
    if (!is_running()) continue;
    kill(server, SIGKILL);
    wait_while([&] { return kill(-server, SIGKILL) == 0; });  // It leads a group, with the verifier in it.
  }
}

int serve_commits(const std::vector<std::string>& words) {
  std::vector<std::string> command = words;
  command.insert(command.begin(), own_executable());
  for (;;) {
    const Descriptor caller(
        uninterrupted([] { return accept4(STDIN_FILENO, nullptr, nullptr, SOCK_CLOEXEC); }));
    if (!caller) fail_with_errno("cannot accept a connection");
    const std::string reply =
        verdict(run_program(command, {}, kNoDeadline, [] { dup2(STDOUT_FILENO, STDERR_FILENO); }));
    send(caller.get(), reply.data(), reply.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }
}

std::vector<std::string> commit_command(const Slot& slot, const Loan& loan) {
  return {own_executable(), "slurm", "commit", socket_of(slot, loan)};
}

int request_commit(const std::string& socket_path) {
  const Descriptor server = open_socket(socket_path, connect);
  char reply[2 * kMaxReplyBytes];
  const ssize_t count = uninterrupted([&] { return recv(server.get(), reply, sizeof reply, 0); });
  if (count > 0 && reply[0] == kPassed) return 0;
  fmt::print("{}\n", count > 1 ? std::string_view(reply + 1, count - 1) : "the verifier gave no verdict");
  return kExitFailure;
}

}  // namespace headpond::services
