// Makes each route's destination a copy of its source, as cp -aT does.
#pragma once

#include "services/staging/context.h"

namespace headpond::services {

// An item gets its name only when it is complete, checked and synced. Items that fail do not stop the others,
// and nothing at the destination is deleted. Symbolic links in a route's own two paths are followed. Where
// routes overlap, the later prevails. Returns those that were not wholly copied.
std::vector<Route> copy_routes(const TransferContext& context, const std::vector<Route>& routes);

}  // namespace headpond::services
