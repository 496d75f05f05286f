#include "services/staging/peers.h"

#include <thread>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/staging/draft.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

// A holder needs it for a few calls. It is never taken from one, who may only be slow.
constexpr auto kPatience = 30s;

std::string mark_of(const JobNode& job) { return job.job + ":" + job.node; }

}  // namespace

Status mark_copy(const TransferContext& context, Store::Handle file) {
  if (context.job == nullptr) return 0;
  const Status status = context.to.set_attribute(file, {kMarkAttribute, mark_of(*context.job)});
  return status == ENOTSUP ? 0 : status;
}

bool NameLock::acquire() {
  if (job_ == nullptr) return true;
  Store& to = item_.context().to;
  const Store::Handle directory = item_.destination_directory();
  const std::string name = hidden_name(job_->job + "/" + item_.destination_name);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (auto pause = 1ms; !item_.context().tally.cancelled; pause = std::min(2 * pause, 200ms)) {
    const Status status = to.make_symlink(directory, name, job_->node);
    std::string holder;
    // One with our own name was left by a daemon that died.
    if (status == 0 ||
        (status == EEXIST && to.read_link(directory, name, holder) == 0 && holder == job_->node)) {
      name_ = name;
      return true;
    }
    if (status != EEXIST) {
      item_.fail(status);
      break;
    }
    if (std::chrono::steady_clock::now() > deadline) {
      item_.fail("another node of this job is replacing it; if that node has died, remove " +
                 shell_quote(join_path(item_.directory->destination.path, name)));
      break;
    }
    std::this_thread::sleep_for(pause);
  }
  return false;
}

void NameLock::release() {
  if (!name_.empty()) item_.context().to.unlink(item_.destination_directory(), std::exchange(name_, ""));
}

bool NameLock::is_from_peer(const struct stat& found, const struct stat& source) const {
  if (job_ == nullptr) return false;
  if (const Opened file = S_ISREG(found.st_mode) ? item_.destination().open_to_read() : Opened()) {
    std::string mark;
    const Status status = item_.context().to.get_attribute(*file, kMarkAttribute, mark);
    if (status == 0 || status == ENODATA) {
      return mark.starts_with(job_->job + ":") && mark != mark_of(*job_) &&
             (!job_->succeeds(mark.substr(job_->job.size() + 1)) ||
              in_nanoseconds(found.st_mtim) > in_nanoseconds(source.st_mtim));
    }
  }
  if (item_.context().stripes != nullptr) return false;  // Any node may have delivered the shared tree.
  return item_.context().ledger.find(item_.destination_path(), {}) != Ledger::Finding::kOther &&
         is_recent(found);
}

// By the destination's own clock, which gave the lock its time.
bool NameLock::is_recent(const struct stat& found) const {
  struct stat lock {};
  if (item_.context().to.stat(item_.destination_directory(), name_, lock) != 0) return true;
  return in_nanoseconds(lock.st_ctim) - in_nanoseconds(found.st_ctim) <= file_clock_ns() - job_->started_ns;
}

Status NameLock::claim(Store::Handle file, const struct stat& found) const {
  if (job_ == nullptr) return 0;
  const Status status = mark_copy(item_.context(), file);
  // This moves the time of change, for where there are no marks.
  return status != 0 ? status : item_.context().to.set_times(file, "", found.st_atim, found.st_mtim);
}

}  // namespace headpond::services
