#include "services/spread/links.h"

#include <thread>

#include "services/base/text.h"

namespace headpond::services {

void Links::require_members(std::chrono::milliseconds patience, const std::atomic<bool>& cancelled) {
  if (rank_ != kUnknown) return;
  if (group_.members().empty()) group_.wait_for_all(deadline_in(patience), [&] { return cancelled.load(); });
  const std::optional<size_t> index = group_.index_of(group_.name());
  if (!index) throw Failure(shell_quote(group_.name()) + " is not one of the job's nodes\nUse one that is.");
  rank_ = *index;
}

void Links::await_arrivals(const std::atomic<bool>& cancelled) {
  try {
    if (!has_awaited_) group_.wait_for_all(deadline_in(kPatienceWithGroup), [&] { return cancelled.load(); });
  } catch (const Failure&) {
    if (cancelled || group_.members().empty()) throw;
  }
  has_awaited_ = true;
}

// A daemon that is starting listens a little before it serves.
std::string Links::call_bytes(const std::string& node, Method method, std::string_view body,
                              const CallOptions& options) {
  const Deadline last_try = std::min(options.deadline, deadline_in(std::chrono::seconds(3)));
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    try {
      return group_.call_bytes(node, method, body, options);
    } catch (const CallFailure& failure) {
      if (failure.kind() != CallFailure::Kind::kNoMethod) throw;
      if (std::chrono::steady_clock::now() >= last_try)
        throw Failure(node + " has been declared lost, or its buffer is starting or stopping");
    }
  }
}

std::string Links::label(uint32_t node) const {
  return "node " + shell_quote(group_.members().at(node).name);
}

}  // namespace headpond::services
