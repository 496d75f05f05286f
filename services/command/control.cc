#include "services/command/control.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/environment.h"
#include "services/command/progress_bar.h"
#include "services/persistent/own_store.h"

namespace headpond::services {
namespace {

constexpr int kMaxAttempts = 5;

// In a session of its own, out of reach of the terminal and of signals to our process group.
pid_t spawn_detached(const std::vector<std::string>& words, int input) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const std::vector<std::string> environment = environment_without_preload();
  pid_t child = 0;
  const int error = posix_spawn(&child, "/proc/self/exe", &actions, &attributes, pointers_to(words).data(),
                                pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_with_errno("cannot start the daemon", error);
  return child;
}

}  // namespace

void Control::spawn_keeper(bool resume) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) fail_with_errno("cannot make a socket");
  const Descriptor ours(ends[0]);
  Descriptor theirs(ends[1]);
  keeper_ = spawn_detached({"headpond", "daemon", resume ? "resume" : "open", home_.path()}, theirs.get());
  theirs.close();
  // With no word from it, the next request finds out what became of the buffer.
  const std::optional<std::string> bytes = receive_message(ours.get());
  if (!bytes) return;
  const auto reply = decode<Reply>(*bytes);
  if (reply.exit_status != 0) {
    uninterrupted([&] { return waitpid(keeper_, nullptr, 0); });
    throw Failure(
        resume ? fmt::format("cannot revive the buffer {0}: {1}\nTo remove it: headpond stop --discard {0}",
                             home_.name(), reply.message)
               : reply.message);
  }
  if (!reply.message.empty()) tell_user(reply.message);
}

void Control::start(const Record& record) {
  home_.write_record(record);
  spawn_keeper(false);
}

void Control::revive_if_dead() {
  if (!home_.connect() && home_.read_record()) spawn_keeper(true);
}

std::optional<Reply> Control::ask(Request request) {
  request.progress = ProgressBar::is_wanted();
  const Descriptor service = home_.open_service();
  const Descriptor connection = home_.connect();
  if (!connection || !send_message(connection.get(), encode(request))) return std::nullopt;
  Reply reply;
  for (ProgressBar bar;; bar.show(reply.transfers.at(0))) {
    const std::optional<std::string> bytes = receive_message(connection.get());
    if (!bytes) return std::nullopt;
    reply = decode<Reply>(*bytes);
    if (!reply.is_progress) break;
  }
  if (reply.stopped) {
    Home::wait_for_end_of(service);
    if (keeper_ != 0) uninterrupted([&] { return waitpid(keeper_, nullptr, 0); });
    conclude_persistent(home_, reply.status.record, reply);
  }
  return reply;
}

Reply Control::stop(bool discard) {
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    if (std::optional<Reply> reply = ask({.verb = Verb::kStop, .discard = discard})) return *reply;
    if (!home_.read_record()) return {.stopped = true};
    revive_if_dead();
  }
  throw Failure(fmt::format("the daemon of the buffer {0} keeps dying; see {1}\n"
                            "The buffer is kept with its data. To try again: headpond stop {0}",
                            home_.name(), shell_quote(home_.log_path())),
                kExitStaging);
}

std::optional<BufferStatus> Control::status(bool record_only) {
  // A connection can be lost to a daemon that is dying, and the next one then reaches its successor.
  for (int attempt = 0; attempt < 2; ++attempt) {
    const std::optional<Reply> reply = ask({.verb = Verb::kStatus, .record_only = record_only});
    if (reply && reply->exit_status != 0) throw Failure(reply->message);
    if (reply) return reply->status;
  }
  const std::optional<Record> record = home_.read_record();
  if (!record) return std::nullopt;
  const bool starting = home_.is_gate_locked();
  return BufferStatus{.name = home_.name(), .state = starting ? "starting" : "dead", .record = *record};
}

}  // namespace headpond::services
