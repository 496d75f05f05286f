// What a primary leaves with its replicas: all that it would have staged out.
#pragma once

#include "services/failover/failover.pb.h"
#include "services/failover/parts.h"

namespace headpond::services {

// Of at most `max_bytes`. If the routes do not fit, it says that they are unknown.
failover::Will write_will(const BufferParts& parts, size_t max_bytes);

struct Bequest {
  Record record;  // Only for staging out. The writer is among its predecessors.
  SavedTransfers transfers;
};

// One that makes no sense says that the routes are unknown.
Bequest read_will(const failover::Will& will);

// Adds to what the buffer stages out at its end: all of `routes`, and those of `planned` that it has.
void adopt_routes(const BufferParts& parts, const std::vector<Route>& routes, std::vector<Route> planned);

}  // namespace headpond::services
