// From the options of `run` and `start` to a buffer's FailoverPlan.
#pragma once

#include "services/buffer/record.h"

namespace headpond::services {

// Takes "zookeeper" or "zookeeper-timeout". Returns what is wrong with the value, if anything.
std::string set_failover(FailoverPlan& plan, const std::string& name, const std::string& value);

// Completes a record that has its ReplicationPlan.
void plan_failover(Record& record, const FailoverPlan& settings);

}  // namespace headpond::services
