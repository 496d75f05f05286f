// What both ends of a chain share: methods, deadlines, and turning our types into messages and back.
#pragma once

#include "services/net/call.h"
#include "services/replication/replication.pb.h"
#include "services/replication/types.h"

namespace headpond::services {

inline constexpr Method kGreetMethod = kReplicationMethods;
inline constexpr Method kPartMethod = kReplicationMethods + 1;
inline constexpr Method kNextHeldMethod = kReplicationMethods + 2;
inline constexpr Method kFenceMethod = kReplicationMethods + 3;
inline constexpr Method kDropMethod = kReplicationMethods + 4;
inline constexpr Method kLeaveMethod = kReplicationMethods + 5;

// For any one call. It is also the longest that a silent member holds writers up.
inline constexpr std::chrono::seconds kChainPatience{2};

inline fs::Position position_from(const chain::Position& position) {
  return {position.lineage(), position.cut()};
}
void store(fs::Position position, chain::Position& into);

ChainMember member_from(const chain::Member& member);
void store(const ChainMember& member, chain::Member& into);

HeldReplica held_from(const chain::Copy& copy, const std::string& holder);

chain::Answer answer_of(chain::Verdict verdict, const std::string& error = "", const std::string& node = "");

// Makes the call, and gives any failure as an answer that names its node.
class Group;
chain::Answer ask(Group& group, const std::string& node, Method method, std::string_view body,
                  const CallOptions& options);

}  // namespace headpond::services
