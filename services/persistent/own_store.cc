#include "services/persistent/own_store.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/base/volume_access.h"
#include "services/command/control.h"
#include "services/command/environment.h"
#include "services/persistent/terms.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxOutputBytes = 1 << 20;
constexpr auto kLookAgain = std::chrono::milliseconds(20);

bool has_keeper(const Descriptor& service) {
  struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
  return fcntl(service.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool has_state(const Home& home) { return access(home.state_path().c_str(), F_OK) == 0; }

class OwnCustodian : public Custodian {
 public:
  // A buffer whose processes have died can be revived for as long as its state is there.
  bool is_alive(const Occupant& tenant) override {
    const size_t gap = tenant.id.find(" /");
    if (gap == std::string::npos) return true;  // Not one of ours to judge.
    const Home home(tenant.id.substr(gap + 1));
    const std::optional<Record> record = home.read_record();
    const Descriptor service = home.open_service();
    return record && tenant_id(home, *record) == tenant.id && service &&
           (has_keeper(service) || has_state(home));
  }

  // There is nobody to protect, and as root in a user namespace the user makes files under other ids.
  bool guards_owners() const override { return false; }

  // It is all the user's, so this guards only against mistakes.
  void give(const std::string& path, Party party, const Entry& /*entry*/) override {
    struct stat found {};
    if (stat(path.c_str(), &found) == 0 && S_ISDIR(found.st_mode)) return;
    if (chmod(path.c_str(), party == Party::kReaders ? 0400 : 0600) != 0)
      fail_with_errno("cannot change the mode of " + shell_quote(path));
  }

  VerifierOutcome run_verifier(const std::vector<std::string>& arguments) override {
    std::vector<std::string> words = {"/proc/self/exe"};
    words.insert(words.end(), arguments.begin(), arguments.end());
    return run_for_output(words);
  }
};

pid_t spawn(const std::vector<std::string>& words, int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const int number : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, output, number);
  std::vector<std::string> shown = words;
  if (shown[0] == "/proc/self/exe") shown[0] = "headpond";
  const std::vector<std::string> environment = environment_without_preload();
  pid_t child = 0;
  const int error = posix_spawn(&child, words[0].c_str(), &actions, nullptr, pointers_to(shown).data(),
                                pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_with_errno("cannot run " + shell_quote(words[0]), error);
  return child;
}

}  // namespace

std::string own_store_directory(const std::string& chosen) {
  constexpr const char* kWayOut = "\nName a directory of yours on a local file system with --store.";
  std::string path = chosen;
  if (path.empty()) {
    const std::optional<std::string> state = variable("XDG_STATE_HOME");
    const std::optional<std::string> home = variable("HOME");
    if (!state && !home) throw Failure(std::string("there is no $HOME for persistent buffers") + kWayOut);
    path = state.value_or(home.value_or("") + "/.local/state") + "/headpond/buffers";
  }
  path = canonical_path(path);
  struct stat found {};
  if (stat(path.c_str(), &found) != 0) return path;
  if (!S_ISDIR(found.st_mode)) throw Failure(shell_quote(path) + " is not a directory" + kWayOut);
  if (found.st_uid != geteuid()) throw Failure(shell_quote(path) + " belongs to another user" + kWayOut);
  if ((found.st_mode & S_IWOTH) != 0)
    throw Failure(shell_quote(path) + " can be written by other users" + kWayOut);
  return path;
}

PersistentStore own_store(const std::string& directory) {
  static OwnCustodian custodian;
  return {directory, custodian};
}

VerifierOutcome run_for_output(const std::vector<std::string>& words) {
  // Where SIGCHLD is ignored, as our starter may have left it, a child's status is lost.
  std::signal(SIGCHLD, SIG_DFL);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  const pid_t child = spawn(words, writing.get());
  writing.close();
  VerifierOutcome outcome;
  char piece[4096];
  for (;;) {
    const ssize_t count = uninterrupted([&] { return read(reading.get(), piece, sizeof piece); });
    if (count <= 0) break;
    if (outcome.output.size() < kMaxOutputBytes) outcome.output.append(piece, count);
  }
  int status = 0;
  if (uninterrupted([&] { return waitpid(child, &status, 0); }) != child)
    fail_with_errno("cannot wait for the verifier");
  outcome.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return outcome;
}

std::string tenant_id(const Home& home, const Record& record) {
  return fmt::format("{} {}", record.started_ns, home.path());
}

void end_abandoned_holders(const std::string& store, const std::string& name, bool read_only) {
  const auto is_in_the_way = [&](const PersistentUse& use) {
    return use.store == store && use.name == name && !(use.read_only && read_only);
  };
  const auto is_abandoned = [&](const Home& home) {
    const std::optional<Record> record = home.read_record();
    return record && record->ends_with_users && record->failed_stage_out.empty() && !home.has_users() &&
           (is_in_the_way(record->persistent) || std::ranges::any_of(record->beside, is_in_the_way));
  };
  for (const Home& home : Home::all()) {
    try {
      // One that has a keeper ends by itself, or comes to be kept.
      const Descriptor service = home.open_service();
      while (has_keeper(service) && is_abandoned(home)) std::this_thread::sleep_for(kLookAgain);
      if (!service || !is_abandoned(home) || !has_state(home)) continue;
      const Descriptor gate = home.lock_gate(false);
      if (!gate || !is_abandoned(home)) continue;
      const Reply reply = Control(home).stop(false);
      if (!reply.message.empty()) tell_user(reply.message);
    } catch (const Failure& failure) {
      tell_user(failure.what());
    }
  }
}

void take_persistent(const Home& home, const Record& record) {
  const PersistentUse& use = record.persistent;
  if (use.store.empty()) return;
  const fs::Credentials& own = own_credentials();
  Occupant tenant{.id = tenant_id(home, record),
                  .description = "the buffer " + home.name(),
                  .uid = own.uid,
                  .groups = {own.groups.begin(), own.groups.end()},
                  .since = seconds_now()};
  if (std::ranges::count(tenant.groups, own.gid) == 0) tenant.groups.push_back(own.gid);
  const std::string news = own_store(use.store).take(use.name, tenant, use.read_only);
  if (!news.empty()) tell_user(news);
}

void conclude_persistent(const Home& home, const Record& record, Reply& reply) {
  const PersistentUse& use = record.persistent;
  if (use.store.empty()) return;
  const auto complain = [&](const std::string& message) {
    reply.message += (reply.message.empty() ? "" : "\n") + message;
    reply.exit_status = kExitStaging;
  };
  try {
    PersistentStore store = own_store(use.store);
    const std::string id = tenant_id(home, record);
    Entry entry = store.find(use.name).value_or(Entry());
    if ((entry.writer && entry.writer->id == id) ||
        std::ranges::count(entry.readers, id, &Occupant::id) > 0) {
      store.settle(use.name);
      entry = store.find(use.name).value_or(Entry());
    }
    for (const Damage& damage : entry.damage) {
      if (damage.tenant == id) complain(store.describe(use.name, damage));
    }
  } catch (const Failure& failure) {
    complain(failure.what());
  }
}

}  // namespace headpond::services
