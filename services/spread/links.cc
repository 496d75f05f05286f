#include "services/spread/links.h"

#include "services/base/text.h"

namespace headpond::services {

void Links::require_members(std::chrono::milliseconds patience, const std::atomic<bool>& cancelled) {
  if (rank_ != kUnknown) return;
  if (group_.members().empty()) group_.wait_for_all(deadline_in(patience), [&] { return cancelled.load(); });
  const std::optional<size_t> index = group_.index_of(group_.name());
  if (!index) throw Failure(shell_quote(group_.name()) + " is not one of the job's nodes\nUse one that is.");
  rank_ = *index;
}

std::string Links::label(uint32_t node) const {
  return "node " + shell_quote(group_.members().at(node).name);
}

}  // namespace headpond::services
