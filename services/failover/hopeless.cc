// Seats of the shared tree that no replica can take over. That cannot be undone, so it waits for every node
// that might have one to answer, or to be declared lost itself.
#include <algorithm>

#include "services/daemon/log.h"
#include "services/failover/state.h"
#include "services/replication/replication.h"
#include "services/sharing/seats/seating.h"

namespace headpond::services {

using namespace failover;

namespace {

constexpr std::chrono::seconds kTakeoverTime{10};

bool has_successor(const News& news, const Seating::Sitter& sitter) {
  return std::any_of(news.takeovers().begin(), news.takeovers().end(), [&](const Takeover& one) {
    return (sitter.token == 0 ? one.origin() == sitter.node : one.volume() == sitter.token) &&
           one.phase() != Takeover::ENDED && !one.host().empty() && !is_lost(news, one.host());
  });
}

}  // namespace

// The other nodes that may have a replica of that one's volume, and are not lost.
std::vector<std::string> Failover::State::holders_of(const std::string& node) const {
  const News news = bulletin.news();
  std::vector<std::string> holders =
      parts.replication.candidates(node, first_record.replication.replicas + news.losses_size());
  std::erase_if(holders,
                [&](const std::string& one) { return one == parts.group.name() || is_lost(news, one); });
  return holders;
}

void Failover::State::give_up_seats_on(const std::string& node) {
  if (parts.seats == nullptr || parts.seats->served_on({node}).empty()) return;
  Message declaration;  // A holder may have been silent when it was first told.
  declaration.set_volume(first_record.replication.volume);
  declaration.add_nodes(node);
  for (const std::string& holder : holders_of(node)) {
    if (!bulletin.try_call(holder, kDeclare, declaration)) return;
  }
  const News news = bulletin.news();
  std::vector<Seat> hopeless;
  for (const Seating::Sitter& sitter : parts.seats->served_on({node})) {
    if (has_successor(news, sitter)) continue;
    write_log(sitter.node + " is lost with no replica, and with it its part of the shared tree");
    hopeless.push_back(sitter.seat);
  }
  parts.seats->declare_lost(hopeless);
}

bool Failover::asks_for_successor() {
  const ReplicationPlan& plan = state_->first_record.replication;
  Bulletin& bulletin = state_->bulletin;
  for (const std::string& holder : state_->holders_of(plan.origin)) bulletin.try_call(holder);
  const News news = bulletin.news();
  const Takeover* last = find_takeover(news, plan.volume);
  return last != nullptr && last->epoch() > plan.epoch && !last->host().empty();
}

// Nobody watches a node that is lost together with its replicas, so the next one that lives sees to it.
void Failover::State::look_for_hopeless_seats(std::map<std::string, Deadline>& next_looks) {
  if (parts.seats == nullptr || parts.replication.is_fenced()) return;
  const News news = bulletin.news();
  const std::chrono::seconds detection(first_record.failover.zookeeper_timeout_seconds);
  for (const auto& [node, loss] : losses_in(news)) {
    if (loss.returned) continue;
    const std::string key = std::to_string(loss.epoch) + " " + node;
    Deadline& next = next_looks.try_emplace(key, deadline_in(kTakeoverTime + detection)).first->second;
    if (deadline_in({}) < next) continue;
    next = deadline_in(kTakeoverTime);
    const std::vector<std::string> holders = parts.replication.candidates(node, news.losses_size());
    const auto first = std::ranges::find_if(holders, [&](const auto& one) { return !is_lost(news, one); });
    if (first == holders.end() || *first != parts.group.name()) continue;
    // One that answers may be a new buffer.
    if (parts.seats->served_on({node}).empty() || bulletin.try_call(node)) {
      next = Deadline::max();
    } else {
      declare(
          {node});  // The loss may have been noted only of a chain's member, so a replica may yet take over.
    }
  }
}

}  // namespace headpond::services
