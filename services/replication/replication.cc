#include "services/replication/replication.h"

#include <fmt/core.h>

#include "services/replication/receiver.h"
#include "services/replication/shipper.h"

namespace headpond::services {
namespace {

template <typename Reply>
Reply give_order(Group& group, const std::string& node, Method method, uint64_t volume, uint64_t epoch) {
  chain::Order order;
  order.set_volume(volume);
  order.set_epoch(epoch);
  return group.call<Reply>(node, method, order, {.deadline = deadline_in(kChainPatience)});
}

}  // namespace

ReplicationPlan continue_from(const HeldReplica& released, const ReplicationPlan& plan) {
  ReplicationPlan next{.replicas = plan.replicas,
                       .optimistic = plan.optimistic,
                       .warm = plan.warm,
                       .sync_timeout_seconds = plan.sync_timeout_seconds,
                       .volume = released.volume,
                       .origin = released.origin,
                       .host = released.holder,
                       .epoch = released.fence,
                       .base = released.position,
                       .inherited = released.chain};
  std::erase_if(next.inherited, [&](const ChainMember& member) { return member.node == next.host; });
  return next;
}

Replication::Replication(fs::Volume& volume, const ReplicationPlan& plan, const std::string& home,
                         Group& group)
    : group_(group),
      receiver_(plan.directory.empty() ? nullptr : std::make_unique<Receiver>(plan, home, group)),
      shipper_(std::make_unique<Shipper>(volume, plan, home, group)) {}

Replication::~Replication() = default;

void Replication::note_losses(const Losses& losses) { shipper_->note_losses(losses); }
Losses Replication::losses() const { return shipper_->losses(); }
ChainStatus Replication::chain() const { return shipper_->status(); }
void Replication::fence_self() { shipper_->fence(); }
bool Replication::is_fenced() const { return shipper_->is_fenced(); }
bool Replication::has_no_replica() const { return shipper_->has_no_replica(); }
void Replication::finish() { shipper_->finish(); }

void Replication::set_note(const std::string& note) {
  if (note.size() > kMaxNoteBytes)
    throw Failure(fmt::format("a note of {} bytes is over the limit of {}", note.size(), kMaxNoteBytes));
  shipper_->set_note(note);
}

bool Replication::is_here(const std::string& node) const { return node.empty() || node == group_.name(); }

Receiver& Replication::receiver() const {
  if (!receiver_) throw Failure("this buffer holds no replicas");
  return *receiver_;
}

std::vector<HeldReplica> Replication::held(const std::string& node) const {
  std::vector<HeldReplica> held;
  if (is_here(node)) {
    if (!receiver_) return held;
    for (const chain::Copy& copy : receiver_->held()) held.push_back(held_from(copy, group_.name()));
    return held;
  }
  for (uint64_t last = 0;; last = held.back().volume) {
    const auto copy = give_order<chain::Copy>(group_, node, kNextHeldMethod, last, 0);
    if (copy.greeting().volume() <= last) return held;
    held.push_back(held_from(copy, node));
  }
}

std::optional<HeldReplica> Replication::fence(uint64_t volume, uint64_t epoch, const std::string& node) {
  const chain::Copy copy = is_here(node) ? receiver().fence(volume, epoch)
                                         : give_order<chain::Copy>(group_, node, kFenceMethod, volume, epoch);
  if (!copy.has_greeting()) return std::nullopt;
  return held_from(copy, is_here(node) ? group_.name() : node);
}

void Replication::drop(uint64_t volume, uint64_t epoch, const std::string& node) {
  const chain::Answer answer = is_here(node)
                                   ? receiver().copy_of(volume).drop(epoch)
                                   : give_order<chain::Answer>(group_, node, kDropMethod, volume, epoch);
  if (answer.verdict() != chain::DONE) throw Failure("cannot drop a replica that belongs to a later epoch");
}

std::vector<std::string> Replication::candidates(const std::string& primary, size_t count) const {
  return placement_of(group_).candidates(primary, count);
}

HeldReplica Replication::release(uint64_t volume) {
  return held_from(receiver().copy_of(volume).release(), group_.name());
}

void Replication::leave() {
  if (receiver_) receiver_->leave();
}

}  // namespace headpond::services
