#include "services/failover/takeovers.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <set>

#include "services/base/text.h"
#include "services/daemon/log.h"
#include "services/failover/stand_in.h"
#include "services/replication/replication.h"

namespace headpond::services {

using namespace failover;

namespace {

// Chains also pass over nodes that have ended, so their members may be this much further on.
constexpr size_t kSpareCandidates = 8;

class Busy {
 public:
  explicit Busy(std::atomic<int>& count) : count_(count) { ++count_; }
  Busy(const Busy&) = delete;
  ~Busy() { --count_; }

 private:
  std::atomic<int>& count_;
};

template <typename Duration>
uint64_t in_microseconds(Duration time) {
  return std::chrono::duration_cast<std::chrono::microseconds>(time).count();
}

}  // namespace

std::string name_of_volume(uint64_t volume) { return fmt::format("{:016x}", volume); }

Takeovers::Takeovers(const BufferParts& parts, Bulletin& bulletin, Arbiter& arbiter)
    : parts_(parts), bulletin_(bulletin), arbiter_(arbiter) {
  services_ = {
      bulletin.serve(kDeclare, [this](const Message& request, Message&) { take_over_from(request); }),
      bulletin.serve(kFence,
                     [this](const Message& request, Message& reply) { answer_fence(request, reply); }),
      bulletin.serve(kTakeOver, [this](const Message& request, Message&) { answer_take_over(request); })};
}

// Asks the possible holders one after another, in an order that is the same on every node. So two who declare
// one loss meet at one holder.
void Takeovers::declare(const std::vector<std::string>& nodes) {
  const Record record = parts_.record();
  const std::string& self = parts_.group.name();
  Message request;
  request.set_volume(record.replication.volume);
  std::vector<std::string> primaries;
  const News news = bulletin_.news();
  for (const std::string& node : nodes) {
    request.add_nodes(node);
    primaries.push_back(node);
    for (const Takeover& takeover : news.takeovers()) {
      if (takeover.host() != node && takeover.node() != node) continue;
      primaries.insert(primaries.end(), {takeover.origin(), takeover.host()});
    }
  }
  std::set<std::string> passed(nodes.begin(), nodes.end());
  passed.erase(self);
  const size_t count = record.replication.replicas + news.losses_size() + nodes.size() + kSpareCandidates;
  std::string errors;
  for (const std::string& primary : primaries) {
    for (const std::string& holder : parts_.replication.candidates(primary, count)) {
      if (!passed.insert(holder).second || is_lost(bulletin_.news(), holder)) continue;
      try {
        if (bulletin_.try_call(holder)) bulletin_.call(holder, kDeclare, request, kLongCall);
      } catch (const CallFailure& failure) {
        errors = failure.what();
      }
    }
  }
  for (const std::string& node : nodes) {
    if (node != self && parts_.group.index_of(node)) bulletin_.note_lost(node);
  }
  bulletin_.tell_everybody();
  if (!errors.empty()) throw Failure(errors);
}

void Takeovers::take_over_from(const Message& declaration) {
  const auto is_named = [&](const std::string& node) {
    return std::find(declaration.nodes().begin(), declaration.nodes().end(), node) !=
           declaration.nodes().end();
  };
  const std::lock_guard lock(declaring_);
  for (const HeldReplica& replica : parts_.replication.held()) {
    if (replica.volume == declaration.volume() || parts_.replication.is_fenced()) continue;
    const News news = bulletin_.news();
    const Takeover* last = find_takeover(news, replica.volume);
    if (last == nullptr || last->epoch() < replica.epoch) {
      if (is_named(replica.primary)) replace(replica, replica.epoch);
    } else if (last->phase() == Takeover::ENDED) {
      continue;
    } else if (last->host().empty()) {  // No replica could be used then.
      if (is_named(last->origin()) || is_named(replica.primary)) replace(replica, last->epoch());
    } else if (is_named(last->host()) || is_named(last->node())) {
      replace(replica, last->epoch());
    } else if (last->phase() == Takeover::BEGUN && is_named(last->origin())) {
      hand_to(*last, Clock::now());
    }
  }
}

void Takeovers::replace(const HeldReplica& replica, uint64_t epoch, std::vector<std::string> refusers) {
  const Busy busy(busy_);
  const Clock::time_point since = Clock::now();
  // Should the one who is let die on the way, the new epoch is found to have no primary either.
  if (!arbiter_.raise(name_of_volume(replica.volume), epoch)) return;
  Takeover takeover;
  takeover.set_volume(replica.volume);
  takeover.set_epoch(epoch + 1);
  takeover.set_origin(replica.origin);
  std::vector<std::string> holders = fence_replicas(replica, epoch + 1);
  std::erase_if(holders, [&](const std::string& node) { return std::ranges::count(refusers, node) != 0; });
  const News news = bulletin_.news();
  if (const Takeover* last = find_takeover(news, replica.volume); last != nullptr && last->epoch() > epoch)
    return;

  if (!holders.empty()) takeover.set_host(holders[0]);
  bulletin_.note(takeover);
  if (holders.empty()) write_log(fmt::format("{} is lost, and no replica of it is whole", replica.origin));
  // A stand-in's host may live on. If not, its own volume is found lost too.
  if (find_takeover(news, replica.volume) == nullptr) bulletin_.note_lost(replica.origin);
  try {
    if (!holders.empty()) hand_to(takeover, since);
  } catch (const CallFailure& failure) {
    write_log(fmt::format("{} cannot take over from {}: {}", holders[0], replica.origin, failure.what()));
    bulletin_.tell_everybody();
    // Only a host that has said no is passed over. A silent one may be serving.
    if (failure.kind() != CallFailure::Kind::kFailed || holders.size() < 2) throw;
    refusers.push_back(holders[0]);
    return replace(replica, epoch + 1, refusers);
  }
  bulletin_.tell_everybody();
}

// Returns the nodes whose replica has every acknowledged sync, the best first.
std::vector<std::string> Takeovers::fence_replicas(const HeldReplica& replica, uint64_t epoch) {
  Message request;
  request.set_volume(replica.volume);
  request.set_epoch(epoch);
  std::vector<std::string> nodes = {parts_.group.name()};
  const News news = bulletin_.news();
  // The chain may have moved on without this node, to those that come next.
  std::vector<std::string> others =
      parts_.replication.candidates(replica.primary, replica.chain.size() + news.losses_size() + 1);
  for (const ChainMember& member : replica.chain) others.push_back(member.node);
  for (const std::string& node : others) {
    if (std::ranges::count(nodes, node) == 0 && !is_lost(news, node)) nodes.push_back(node);
  }
  std::vector<std::future<std::optional<Message>>> replies;
  replies.reserve(nodes.size());
  for (const std::string& node : nodes) {
    replies.push_back(std::async(std::launch::async, [&]() -> std::optional<Message> {
      if (node != parts_.group.name()) return bulletin_.try_call(node, kFence, request);
      Message reply;
      answer_fence(request, reply);
      return reply;
    }));
  }
  std::vector<HeldReplica> copies;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const std::optional<Message> reply = replies[index].get();
    if (!reply || !reply->has_copy()) continue;
    const Copy& told = reply->copy();
    HeldReplica& copy = copies.emplace_back();
    copy.holder = nodes[index];
    copy.epoch = told.epoch();
    copy.position.cut = told.cut();
    copy.warm = told.warm();
    copy.whole = true;
    copy.admitted = told.admitted();
  }
  const Losses losses = losses_in(bulletin_.news());
  std::erase_if(copies, [&](const HeldReplica& copy) { return !copy.is_current(losses); });
  // Of equals: one on fast storage, and then the first in the chain.
  std::ranges::stable_sort(copies, std::greater(), [&](const HeldReplica& copy) {
    const auto place = std::ranges::find(replica.chain, copy.holder, &ChainMember::node);
    return std::tuple(copy.epoch, copy.position.cut, !copy.warm, replica.chain.end() - place);
  });
  nodes.clear();
  for (const HeldReplica& copy : copies) nodes.push_back(copy.holder);
  return nodes;
}

void Takeovers::hand_to(const Takeover& takeover, Clock::time_point since) {
  Message request;
  request.set_volume(takeover.volume());
  request.set_epoch(takeover.epoch());
  request.set_microseconds(in_microseconds(Clock::now() - since));
  bulletin_.call(takeover.host(), kTakeOver, request, kLongCall);
}

void Takeovers::answer_fence(const Message& request, Message& reply) {
  const std::optional<HeldReplica> replica = parts_.replication.fence(request.volume(), request.epoch());
  // On a node that has been declared lost, chains may have gone on without it.
  if (!replica || parts_.replication.is_fenced() || !replica->whole || replica->fence != request.epoch())
    return;
  Copy& copy = *reply.mutable_copy();
  copy.set_epoch(replica->epoch);
  copy.set_cut(replica->position.cut);
  copy.set_admitted(replica->admitted);
  copy.set_warm(replica->warm);
}

void Takeovers::answer_take_over(const Message& request) {
  const Busy busy(busy_);
  const Clock::time_point arrived = Clock::now();
  const std::lock_guard lock(starting_);
  const News news = bulletin_.news();
  const Takeover* known = find_takeover(news, request.volume());
  if (known == nullptr || known->epoch() != request.epoch() || known->phase() != Takeover::BEGUN ||
      known->host() != parts_.group.name()) {
    return;
  }
  Takeover takeover = *known;
  start_stand_in(parts_, news, takeover);
  takeover.set_microseconds(request.microseconds() + in_microseconds(Clock::now() - arrived));
  bulletin_.note(takeover);
  bulletin_.tell({takeover.node()});
  write_log(fmt::format("{} is lost, and its files are served by the buffer {}, at epoch {}",
                        takeover.origin(), takeover.buffer(), takeover.epoch()));
}

}  // namespace headpond::services
