#include "services/persistent/examination.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/persistent/terms.h"
#include "services/persistent/verifier.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxOutputBytes = 64 << 10;
constexpr size_t kMaxShownProblems = 5;
constexpr int kWaitRounds = 200;
constexpr auto kWaitRound = std::chrono::milliseconds(10);
constexpr const char* kSavedDraft = "damaged.new";

// The verifier's words may hold names that the writer chose.
std::string printable(const std::string& output) {
  std::string text(trim(std::string_view(output).substr(0, kMaxOutputBytes)));
  std::ranges::replace_if(
      text, [](unsigned char c) { return c != '\n' && std::iscntrl(c) != 0; }, '?');
  return text;
}

}  // namespace

std::vector<std::string> verifier_arguments(const std::string& directory, const char* step,
                                            const std::optional<Occupant>& writer) {
  std::vector<std::string> words = {"verifier", step, directory + "/pool",
                                    directory + "/verifier/checkpoint"};
  if (!writer) return words;
  words.push_back(std::to_string(writer->uid));
  for (const gid_t group : writer->groups) words.push_back(std::to_string(group));
  return words;
}

std::string describe_damage(const std::string& directory, const Damage& damage) {
  const std::string pool = directory + "/" + damage.file;
  return fmt::format(
      "the persistent buffer {0} failed verification after {1} wrote to it, and is back at its checkpoint\n"
      "The damaged pool is saved for {1} alone, with the findings in {2}. To salvage it:\n"
      "  headpond check --repair {3}\n"
      "  headpond run --pool {3} --stage-out .:salvaged -- true",
      directory.substr(directory.rfind('/') + 1), user_name(damage.uid), shell_quote(pool + ".txt"),
      shell_quote(pool));
}

bool wait_while(const std::function<bool()>& is_busy) {
  for (int round = 0; round < kWaitRounds; ++round) {
    if (!is_busy()) return true;
    std::this_thread::sleep_for(kWaitRound);
  }
  return !is_busy();
}

std::optional<std::string> Examination::run(const char* step, const std::vector<std::string>& more,
                                            const std::optional<Occupant>& writer) {
  const bool counts_as_root = writer && !custodian_.guards_owners();
  std::vector<std::string> arguments =
      verifier_arguments(folder_.path(), step, counts_as_root ? Occupant{.uid = 0} : writer);
  arguments.insert(arguments.end(), more.begin(), more.end());
  const VerifierOutcome outcome = custodian_.run_verifier(arguments);
  if (outcome.status == 0) return std::nullopt;
  std::string output = printable(outcome.output);
  if (outcome.status == kVerifierFoundDamage) return output;
  throw Failure(output.empty() ? fmt::format("the verifier ended with status {}", outcome.status) : output);
}

void Examination::enter(EntryState state) {
  entry_.state = state;
  folder_.write(entry_);
}

void Examination::format() {
  if (mkdir(folder_.verifier().c_str(), 0700) != 0)
    fail_with_errno("cannot make " + shell_quote(folder_.verifier()));
  custodian_.give(folder_.verifier(), Party::kVerifier, entry_);
  custodian_.make_pool(folder_.pool(), entry_);
  custodian_.give(folder_.pool(), Party::kVerifier, entry_);
  if (const auto problems = run("create", {std::to_string(entry_.size_bytes), std::to_string(entry_.owner),
                                           std::to_string(entry_.group)})) {
    throw Failure(*problems);
  }
  custodian_.give(folder_.pool(), Party::kReaders, entry_);
}

void Examination::commit() {
  if (const std::optional<std::string> problems = verify("commit")) {
    std::vector<std::string> lines = split(*problems, "\n");
    lines.resize(std::min(lines.size(), kMaxShownProblems));
    std::string text = "it failed verification";
    for (const std::string& line : lines) text += "\n  " + line;
    throw Failure(text + "\nCopy out what you need: when its writer leaves, it is rolled back.");
  }
  entry_.verified = seconds_now();
  try {
    folder_.write(entry_);
  } catch (const Failure& failure) {
    tell_user(failure.what());  // The checkpoint has moved all the same.
  }
}

std::string Examination::saved_name() const {
  return "damaged-" + digest(entry_.writer.value_or(Occupant()).id, 4);
}

void Examination::save() {
  const std::string draft = folder_.path_of(kSavedDraft);
  try {
    make_empty_file(draft);
    custodian_.give(draft, Party::kVerifier, entry_);
    if (const auto problems = run("save", {draft})) throw Failure(*problems);
    custodian_.give(draft, Party::kWriterAlone, entry_);
    folder_.rename(kSavedDraft, saved_name());
  } catch (const Failure& failure) {
    unlink(draft.c_str());
    throw Failure(
        fmt::format("it failed verification, and the damaged pool cannot be saved: {}\n"
                    "Nothing is rolled back until there is room for up to {} in {}.",
                    failure.what(), format_size(entry_.size_bytes), shell_quote(folder_.path())));
  }
  const Occupant writer = entry_.writer.value_or(Occupant());
  entry_.damage.push_back({saved_name(), writer.id, writer.uid, seconds_now()});
}

void Examination::roll_back() {
  std::optional<std::string> problems = run("roll-back");
  if (!problems) problems = verify("hand-over");
  if (problems) throw Failure("it fails verification even at its checkpoint");
}

std::string Examination::hand_over() {
  custodian_.give(folder_.pool(), Party::kVerifier, entry_);
  if (!wait_while([&] { return folder_.is_pool_attached() || folder_.is_pool_writable(); })) {
    throw Failure(
        "a program still has its pool open, so it cannot be verified\nTo find that program: fuser -v " +
        shell_quote(folder_.pool()));
  }
  if (entry_.state == EntryState::kUnverified) {
    if (const std::optional<std::string> problems = verify("hand-over")) {
      const std::string findings = saved_name() + ".txt";
      folder_.write_file(findings, *problems + "\n", 0600);
      custodian_.give(folder_.path_of(findings), Party::kWriterAlone, entry_);
      enter(EntryState::kDamaged);
    } else {
      entry_.verified = seconds_now();
    }
  }
  if (entry_.state == EntryState::kDamaged) {
    save();
    enter(EntryState::kRollingBack);
  }
  const bool rolls_back = entry_.state == EntryState::kRollingBack;
  if (rolls_back) roll_back();
  custodian_.give(folder_.pool(), Party::kReaders, entry_);
  entry_.writer.reset();
  enter(EntryState::kVerified);
  return rolls_back && !entry_.damage.empty() ? describe_damage(folder_.path(), entry_.damage.back()) : "";
}

}  // namespace headpond::services
