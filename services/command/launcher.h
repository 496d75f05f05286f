// Recognizes the ranks of one parallel launch, so that those on a node can share a buffer.
#pragma once

#include <optional>
#include <string>

namespace headpond::services {

// Text that is the same for every rank of the launch, on every node, and differs from other launches'.
// Nothing if this process is not a rank.
std::optional<std::string> launch_identity();

}  // namespace headpond::services
