// Finding out whether two nodes mean the same thing by a path.
#pragma once

#include <cstdint>
#include <optional>

#include "services/buffer/transfers.h"

namespace headpond::services {

// For each route in: a number that is equal on two nodes only if both have that route, and one and the same
// file or tree at its source. Nothing where that cannot be known, as for a tree with a mount in it.
std::vector<std::optional<uint64_t>> digest_sources(const std::vector<Route>& routes);

}  // namespace headpond::services
