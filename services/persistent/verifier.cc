#include "services/persistent/verifier.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>

#include "fs/handover.h"
#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr size_t kCommonWords = 3;

// The store's lock and the daemon's pause end with the process that started us, and so must our work.
void end_with_parent() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  pollfd output{STDOUT_FILENO, 0, 0};
  if (poll(&output, 1, 0) > 0) _exit(kExitFailure);
}

int conclude(const std::string& refusal) {
  if (refusal.empty()) return 0;
  fmt::print("{}\n", refusal);
  return kExitFailure;
}

int conclude(const fs::CheckReport& report) {
  if (!report.refusal.empty() || report.problem_count == 0) return conclude(report.refusal);
  for (const std::string& problem : report.problems) fmt::print("{}\n", problem);
  if (report.problem_count > report.problems.size())
    fmt::print("and {} more\n", report.problem_count - report.problems.size());
  return kVerifierFoundDamage;
}

std::string create(const fs::HandOverPaths& paths, const std::vector<uint64_t>& numbers) {
  std::string directory = variable("HEADPOND_RUNTIME_DIR").value_or("");
  if (access(directory.c_str(), W_OK) != 0) directory = "/dev/shm";
  directory += "/.headpond-new-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr)
    return "cannot make " + shell_quote(directory) + ": " + error_text(errno);
  std::string error = fs::create_with_checkpoint(paths, {.size_bytes = numbers[0],
                                                         .state_path = directory + "/state",
                                                         .owner = static_cast<uid_t>(numbers[1]),
                                                         .group = static_cast<gid_t>(numbers[2])});
  rmdir(directory.c_str());
  return error;
}

std::string save(const std::string& pool, const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  if (!file) return error_text(errno);
  std::string error = fs::save_pool(pool, file.get());
  return error.empty() && fsync(file.get()) != 0 ? error_text(errno) : error;
}

}  // namespace

int run_verifier_step(const std::vector<std::string>& words) {
  const auto refuse = [] { return Failure("the verifier is run by `headpond buffer`", kExitUsage); };
  if (words.size() < kCommonWords) throw refuse();
  end_with_parent();
  const std::string& step = words[0];
  const fs::HandOverPaths paths{words[1], words[2]};
  if (step == "roll-back") return conclude(fs::roll_back(paths));
  if (step == "save" && words.size() == kCommonWords + 1) return conclude(save(paths.pool, words.back()));

  std::vector<uint64_t> numbers;
  for (size_t i = kCommonWords; i < words.size(); ++i) numbers.push_back(std::stoull(words[i]));
  if (step == "create" && numbers.size() == 3) return conclude(create(paths, numbers));
  if (numbers.empty() || (step != "hand-over" && step != "commit")) throw refuse();
  const fs::Writer writer{static_cast<uid_t>(numbers[0]), {numbers.begin() + 1, numbers.end()}};
  return conclude(step == "commit" ? fs::commit(paths, writer) : fs::hand_over(paths, writer));
}

}  // namespace headpond::services
