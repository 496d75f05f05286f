// A stand-in is a buffer of its own, started on a lost node's replica beside the buffer that held it.
#pragma once

#include "services/failover/failover.pb.h"
#include "services/failover/parts.h"

namespace headpond::services {

// Turns this node's fenced replica into one, and completes `takeover` with where it is. `news` is its first.
void start_stand_in(const BufferParts& parts, const failover::News& news, failover::Takeover& takeover);

// A replica whose stand-in did not start is no replica any more, but a pool at one of these paths.
std::vector<std::string> stranded_pools(const ReplicationPlan& plan, uint64_t volume);

}  // namespace headpond::services
