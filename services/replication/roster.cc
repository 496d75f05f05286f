#include "services/replication/roster.h"

#include <algorithm>

#include "services/base/system.h"
#include "services/group/files.h"
#include "services/replication/wire.h"

namespace headpond::services {
namespace {

constexpr std::chrono::seconds kShunTime{10};

const std::string& node_of(const Roster::Seat& seat) { return seat.member.node; }

}  // namespace

Roster::Roster(const ReplicationPlan& plan, std::string path) : plan_(plan), path_(std::move(path)) {
  const std::optional<std::string> bytes = read_file(path_);
  if (!bytes) {
    for (const ChainMember& member : plan.inherited) state_.seats.push_back({member, true});
    state_.reduced = !plan.host.empty();
    return;
  }
  const auto stored = parse_message<chain::Roster>(*bytes);
  state_ = {.former = {stored.former().begin(), stored.former().end()},
            .note = stored.note(),
            .reduced = stored.reduced(),
            .fenced = stored.fenced(),
            .finished = stored.finished()};
  for (const chain::Seat& seat : stored.seats())
    state_.seats.push_back({member_from(seat.member()), seat.counted()});
  for (const chain::Loss& loss : stored.losses())
    state_.losses[loss.node()] = {loss.epoch(), loss.returned()};
}

void Roster::change(const std::function<void(State&)>& edit) {
  State state = state_;
  edit(state);
  if (std::ranges::count(state.seats, true, &Seat::counted) >= plan_.replicas) state.reduced = false;
  if (state == state_) return;

  chain::Roster stored;
  for (const Seat& seat : state.seats) {
    chain::Seat& added = *stored.add_seats();
    store(seat.member, *added.mutable_member());
    added.set_counted(seat.counted);
  }
  for (const std::string& node : state.former) stored.add_former(node);
  for (const auto& [node, loss] : state.losses) {
    chain::Loss& added = *stored.add_losses();
    added.set_node(node);
    added.set_epoch(loss.epoch);
    added.set_returned(loss.returned);
  }
  stored.set_note(state.note);
  stored.set_reduced(state.reduced);
  stored.set_fenced(state.fenced);
  stored.set_finished(state.finished);
  if (!state_.finished) write_private_file(path_, stored.SerializeAsString());

  if (state.note != state_.note ||
      !std::ranges::equal(state.seats, state_.seats, {}, &Seat::member, &Seat::member))
    ++version_;
  state_ = std::move(state);
}

bool Roster::is_counted(const std::string& node) const {
  const auto seat = std::ranges::find(state_.seats, node, node_of);
  return seat != state_.seats.end() && seat->counted;
}

bool Roster::may_acknowledge() const {
  return !state_.fenced &&
         std::ranges::count(state_.seats, true, &Seat::counted) >= (state_.reduced ? 1 : plan_.replicas);
}

void Roster::unseat(State& state, const std::string& node) {
  if (std::erase_if(state.seats, [&](const Seat& seat) { return node_of(seat) == node; }) == 0) return;
  state.former.insert(node);
  state.reduced = true;
}

bool Roster::note_losses(const Losses& losses) {
  const uint64_t before = version_;
  change([&](State& state) {
    for (const auto& [node, loss] : losses) {
      Loss& known = state.losses[node];
      if (std::pair(loss.epoch, loss.returned) <= std::pair(known.epoch, known.returned)) continue;
      known = loss;
      shunned_until_.erase(node);
      const auto seat = std::ranges::find(state.seats, node, node_of);
      if (seat != state.seats.end() && seat->member.admitted < loss.epoch) unseat(state, node);
      // The group may be too small for a whole chain now, though this one had not been begun.
      if (state.seats.size() < plan_.replicas) state.reduced = true;
    }
  });
  return version_ != before;
}

std::optional<std::string> Roster::newcomer(const Placement& placement, const std::string& primary) const {
  std::vector<std::string> members;
  std::ranges::transform(state_.seats, std::back_inserter(members), node_of);
  return placement.next(primary, members, [this](const std::string& node) {
    const auto loss = state_.losses.find(node);
    const auto shunned = shunned_until_.find(node);
    return (loss == state_.losses.end() || loss->second.returned) &&
           (shunned == shunned_until_.end() || shunned->second < std::chrono::steady_clock::now());
  });
}

void Roster::mend(const Placement& placement, const std::string& primary) {
  while (state_.seats.size() < plan_.replicas) {
    const std::optional<std::string> node = newcomer(placement, primary);
    if (!node) return;
    change([&](State& state) {
      const auto warm = std::ranges::find_if(state.seats, [](const Seat& seat) { return seat.member.warm; });
      const bool is_warm =
          plan_.warm && warm == state.seats.end() && state.seats.size() + 1 == plan_.replicas;
      const auto loss = state.losses.find(*node);
      const ChainMember member{*node, is_warm, loss == state.losses.end() ? 0 : loss->second.epoch};
      state.seats.insert(warm, Seat{member});
    });
  }
}

void Roster::pass_over(const std::string& node, const Placement& placement, const std::string& primary) {
  const auto seat = std::ranges::find(state_.seats, node, node_of);
  if (seat == state_.seats.end() || seat->counted || !state_.reduced || !newcomer(placement, primary)) return;
  note_left(node);
  mend(placement, primary);
}

void Roster::note_left(const std::string& node) {
  change([&](State& state) { unseat(state, node); });
  shunned_until_[node] = std::chrono::steady_clock::now() + kShunTime;
}

void Roster::set_counted(const std::string& node, bool counted) {
  change([&](State& state) {
    const auto seat = std::ranges::find(state.seats, node, node_of);
    if (seat == state.seats.end() || seat->counted == counted) return;
    seat->counted = counted;
    if (!counted) state.reduced = true;
  });
}

void Roster::set_note(const std::string& note) {
  change([&](State& state) { state.note = note; });
}

// It counts even if it cannot be stored: the volume keeps it too.
void Roster::fence() {
  try {
    change([](State& state) { state.fenced = true; });
  } catch (const Failure&) {
    state_.fenced = true;
  }
}

void Roster::finish() {
  change([](State& state) { state.finished = true; });
}

}  // namespace headpond::services
