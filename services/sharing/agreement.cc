#include "services/sharing/agreement.h"

#include <fmt/core.h>

#include "services/daemon/log.h"
#include "services/group/group.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr const char* kKey = "shared";
constexpr std::chrono::milliseconds kFirstPause = 50ms, kLongestPause = 5s, kCallTime = 1s;

std::optional<std::string> announcement_of(Group& group, const std::string& node) try {
  return group.read(node, kKey, deadline_in(kCallTime));
} catch (const Failure&) {
  return std::nullopt;  // It has not started yet.
}

}  // namespace

void announce_sharing(Group& group, bool is_shared) { group.publish(kKey, is_shared ? "yes" : "no"); }

Agreement::Agreement(Group& group)
    : watcher_([this, &group](const std::stop_token& stop) { watch(group, stop); }) {}

std::string Agreement::error() const {
  const std::lock_guard lock(mutex_);
  return error_;
}

void Agreement::stop() { watcher_ = {}; }

void Agreement::watch(Group& group, const std::stop_token& stop) {
  const std::optional<size_t> own = group.index_of(group.name());
  if (!own) return;
  const std::string next = group.members()[(*own + 1) % group.members().size()].name;
  for (auto pause = kFirstPause; !stop.stop_requested(); pause = std::min(2 * pause, kLongestPause)) {
    const std::optional<std::string> answer = announcement_of(group, next);
    std::unique_lock lock(mutex_);
    if (answer == "yes") return error_.clear();
    if (answer && error_.empty()) {
      error_ = fmt::format(
          "{} was started without --shared, and this node with it\nGive --shared to all or none.", next);
      write_log(error_);
    }
    stopped_.wait_for(lock, stop, pause, [] { return false; });
  }
}

}  // namespace headpond::services
