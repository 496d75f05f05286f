#include "services/persistent/serving.h"

#include <fmt/core.h>

#include <mutex>

#include "fs/retention.h"
#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/persistent/own_store.h"

namespace headpond::services {
namespace {

constexpr auto kPausePatience = std::chrono::seconds(10);
constexpr uint64_t kSmallShare = 16;  // One part in this many of a pool.

void move_checkpoint(const Home& home, const Record& record) {
  const PersistentUse& use = record.persistent;
  if (!use.store.empty()) return own_store(use.store).commit(use.name, tenant_id(home, record));
  if (use.commit_command.empty()) throw Failure("its store offers no way to commit");
  const VerifierOutcome outcome = run_for_output(use.commit_command);
  if (outcome.status == 0) return;
  const std::string why(trim(outcome.output));
  throw Failure(why.empty() ? fmt::format("the verifier ended with status {}", outcome.status) : why);
}

}  // namespace

fs::Access access_of(const PersistentUse& use) {
  if (use.name.empty()) return fs::Access::kPlain;
  return use.read_only ? fs::Access::kReadOnly : fs::Access::kCheckpointed;
}

void require_writable(const PersistentUse& use) {
  if (!use.read_only) return;
  throw Failure(fmt::format("cannot stage in: the persistent buffer {0} is read-only here\n"
                            "Use it without :ro, or ask for a scratch buffer beside it by giving a size.",
                            use.name),
                kExitUsage);
}

void commit_persistent(fs::Volume& volume, const Home& home, const Record& record) {
  if (access_of(record.persistent) != fs::Access::kCheckpointed)
    throw Failure("this buffer writes no persistent buffer");
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  try {
    fs::Pause pause(volume, kPausePatience);
    if (pause.error() == EBUSY)
      throw Failure("a program is stopped in the middle of a call\nLet it go on, or end it, and try again.");
    if (pause.error() != 0) throw Failure(error_text(pause.error()));
    pause.retain();
    move_checkpoint(home, record);
    pause.release_earlier();
  } catch (const Failure& failure) {
    throw Failure(
        fmt::format("cannot commit the persistent buffer {}: {}", record.persistent.name, failure.what()));
  }
}

void advise_commit(const fs::Volume& volume, const PersistentUse& use, bool is_ending, Reply& reply) {
  if (access_of(use) != fs::Access::kCheckpointed) return;
  const uint64_t retained = fs::retained_bytes(volume);
  const uint64_t share = volume.size_bytes() / kSmallShare;
  const bool is_cause =
      is_ending ? retained > share && volume.used_bytes() + share > volume.size_bytes()
                : retained > 0 &&
                      lower_case(reply.message).find(lower_case(error_text(ENOSPC))) != std::string::npos;
  if (!is_cause) return;
  reply.message += fmt::format(
      "{0}{1} of the persistent buffer {2} {3} held by deleted files, for the sake of its checkpoint\n"
      "To have that space back {4}: headpond buffer commit {2}",
      reply.message.empty() ? "" : "\n", format_size(retained), use.name, is_ending ? "was" : "is",
      is_ending ? "while a job runs" : "now");
}

}  // namespace headpond::services
