#include "services/replication/wire.h"

#include "services/group/group.h"

namespace headpond::services {

void store(fs::Position position, chain::Position& into) {
  into.set_lineage(position.lineage);
  into.set_cut(position.cut);
}

ChainMember member_from(const chain::Member& member) {
  return {member.node(), member.warm(), member.admitted()};
}

void store(const ChainMember& member, chain::Member& into) {
  into.set_node(member.node);
  into.set_warm(member.warm);
  into.set_admitted(member.admitted);
}

HeldReplica held_from(const chain::Copy& copy, const std::string& holder) {
  const chain::Greeting& greeting = copy.greeting();
  HeldReplica held{.volume = greeting.volume(),
                   .origin = greeting.origin(),
                   .primary = greeting.primary(),
                   .epoch = greeting.epoch(),
                   .fence = copy.fence(),
                   .note = greeting.note(),
                   .holder = holder,
                   .pool = copy.pool(),
                   .warm = copy.warm(),
                   .size_bytes = greeting.pool_bytes(),
                   .used_bytes = copy.used_bytes(),
                   .position = position_from(copy.position()),
                   .whole = copy.whole(),
                   .admitted = copy.admitted(),
                   .received_bytes = copy.received_bytes(),
                   .error = copy.error()};
  for (const chain::Member& member : greeting.chain()) held.chain.push_back(member_from(member));
  return held;
}

chain::Answer answer_of(chain::Verdict verdict, const std::string& error, const std::string& node) {
  chain::Answer answer;
  answer.set_verdict(verdict);
  answer.set_error(error);
  answer.set_node(node);
  return answer;
}

chain::Answer ask(Group& group, const std::string& node, Method method, std::string_view body,
                  const CallOptions& options) {
  try {
    auto answer = parse_message<chain::Answer>(group.call_bytes(node, method, body, options));
    if (answer.verdict() != chain::DONE && answer.node().empty()) answer.set_node(node);
    return answer;
  } catch (const CallFailure& failure) {
    if (failure.kind() == CallFailure::Kind::kNoMethod)
      return answer_of(chain::REFUSED, "its daemon is starting or ending, or was not given --replicas", node);
    return answer_of(failure.is_silence() ? chain::SILENT : chain::REFUSED, failure.what(), node);
  } catch (const Failure& failure) {
    return answer_of(chain::SILENT, failure.what(), node);
  }
}

}  // namespace headpond::services
