// The JSON of what the command reports. Its fields are permanent.
#pragma once

#include <nlohmann/json.hpp>

#include "services/buffer/protocol.h"
#include "services/monitor/readings.h"

namespace headpond::services::reporting {

using Json = nlohmann::ordered_json;

Json text_or_null(const std::string& text);
Json json_of(const Route& route);
Json json_of(const TransferTotals& totals);
Json json_of(const TransferStatus& transfer);
Json json_of(const fs::Activity& activity);
Json json_of(const Usage& usage);
Json json_of(const Rates& rates);
Json json_of(const GroupStatus& group);
Json json_of(const MemberStatus& member);
const char* state_of(const HeldReplica& replica);
Json json_of(const HeldReplica& replica);
Json json_of(const StandInStatus& stand_in);
const char* mode_name(const PersistentUse& use);
Json json_of(const PersistentUse& use);
const char* mode_name(const ReplicationPlan& plan);
Json json_of(const FailoverStatus& failover);
Json json_of(const SpillStatus& spill);
std::string metrics_url(const BufferStatus& status);
Json json_of(const BufferStatus& status);
Json json_of(const Reply& reply);

template <typename T>
Json json_of(const std::vector<T>& elements) {
  Json list = Json::array();
  for (const T& element : elements) list.push_back(json_of(element));
  return list;
}

}  // namespace headpond::services::reporting
