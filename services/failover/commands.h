// `headpond lost` and `headpond recover`.
#pragma once

#include "services/command/commands.h"

namespace headpond::services {

int declare_lost(const std::string& buffer, const std::vector<std::string>& nodes, Format format);
// With no node: this one's earlier buffer.
int recover_node(const std::string& buffer, const std::string& node, Format format);

}  // namespace headpond::services
