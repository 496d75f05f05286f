// Recognizes the ranks of one parallel launch, so that those on a node can share a buffer.
#pragma once

#include <sched.h>

#include <optional>
#include <string>

namespace headpond::services {

// Text that is the same for every rank of the launch, on every node, and differs from other launches'.
// Nothing if this process is not a rank.
std::optional<std::string> launch_identity();

// While it lasts, a rank that is bound to a core may also use its launcher's, and so may what it starts:
// a daemon that serves every rank should not compete with the one that happened to come first.
class UnboundScope {
 public:
  UnboundScope();
  UnboundScope(const UnboundScope&) = delete;
  UnboundScope& operator=(const UnboundScope&) = delete;
  ~UnboundScope();

 private:
  std::optional<cpu_set_t> bound_;
};

}  // namespace headpond::services
