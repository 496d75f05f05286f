#include "services/replication/receiver.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxVolumes = 4096;

// A member gives up on the next one first, so that the primary hears whose fault it was.
Deadline somewhat_before(Deadline deadline) {
  return deadline - (deadline - std::chrono::steady_clock::now()) / 8;
}

}  // namespace

Receiver::Receiver(ReplicationPlan plan, const std::string& home, Group& group)
    : plan_(std::move(plan)), records_(home + "/held"), group_(group) {
  std::error_code error;
  std::filesystem::create_directory(records_, error);
  if (error) fail_with_errno("cannot make " + shell_quote(records_), error.value());
  for (const auto& entry : std::filesystem::directory_iterator(records_)) {
    const std::string name = entry.path().filename();
    uint64_t volume = 0;
    if (*std::from_chars(name.data(), name.data() + name.size(), volume, 16).ptr == '\0') copy_of(volume);
  }
  services_ = {
      group.serve_bytes(kPartMethod,
                        [this](std::string_view body, Incoming& incoming) {
                          return take(body, incoming).SerializeAsString();
                        }),
      group.serve<chain::Greeting>(kGreetMethod,
                                   [this](const chain::Greeting& greeting, Incoming&) {
                                     return copy_of(greeting.volume()).greet(greeting);
                                   }),
      group.serve<chain::Order>(kNextHeldMethod, [this](const chain::Order& order,
                                                        Incoming&) { return next_held(order.volume()); }),
      group.serve<chain::Order>(
          kFenceMethod,
          [this](const chain::Order& order, Incoming&) { return fence(order.volume(), order.epoch()); }),
      group.serve<chain::Order>(kDropMethod, [this](const chain::Order& order, Incoming&) {
        return copy_of(order.volume()).drop(order.epoch());
      })};
}

Copy* Receiver::find(uint64_t volume) const {
  const std::lock_guard lock(mutex_);
  const auto found = copies_.find(volume);
  return found == copies_.end() ? nullptr : found->second.get();
}

Copy& Receiver::copy_of(uint64_t volume) {
  const std::lock_guard lock(mutex_);
  if (!copies_.contains(volume)) {
    if (volume == 0) throw Failure("no volume has the id 0");
    if (copies_.size() >= kMaxVolumes) throw Failure("this node knows of too many volumes");
    copies_.emplace(volume, std::make_unique<Copy>(plan_, group_.name(), volume,
                                                   fmt::format("{}/{:016x}", records_, volume)));
  }
  return *copies_[volume];
}

chain::Copy Receiver::fence(uint64_t volume, uint64_t epoch) {
  Copy& copy = copy_of(volume);
  copy.fence(epoch);
  return copy.describe().value_or(chain::Copy());
}

chain::Answer Receiver::take(std::string_view body, Incoming& incoming) {
  const auto part = parse_message<chain::Part>(body);
  const auto& route = part.route();
  if (route.size() > static_cast<int>(kMaxReplicas) || std::ranges::count(route, group_.name()) != 1)
    return answer_of(chain::REFUSED, "the batch's route is malformed");
  Copy* copy = find(part.volume());
  if (copy == nullptr) return answer_of(chain::STALE, "it has no replica of this volume");
  return copy->take(part, incoming, [&](ReadSpans bulk) {
    const auto next = std::ranges::find(route, group_.name()) + 1;
    if (next == route.end()) return chain::Answer();
    return ask(group_, *next, kPartMethod, body,
               {.deadline = somewhat_before(incoming.deadline()), .readable = std::move(bulk)});
  });
}

// One at a time, since a note may take a good part of a message.
chain::Copy Receiver::next_held(uint64_t after) const {
  for (const chain::Copy& copy : held()) {
    if (copy.greeting().volume() > after) return copy;
  }
  return {};
}

std::vector<chain::Copy> Receiver::held() const {
  std::vector<const Copy*> copies;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [volume, copy] : copies_) copies.push_back(copy.get());
  }
  std::vector<chain::Copy> held;
  for (const Copy* copy : copies) {
    if (std::optional<chain::Copy> description = copy->describe()) held.push_back(std::move(*description));
  }
  return held;
}

// A primary may count on the replica's being gone, so that comes first. One that is fenced here is not told:
// it would go on without this member.
void Receiver::leave() {
  services_.clear();
  std::vector<std::jthread> notices;
  for (const chain::Copy& copy : held()) {
    chain::Order order;
    order.set_volume(copy.greeting().volume());
    if (copy_of(order.volume()).drop(copy.greeting().epoch()).verdict() != chain::DONE) continue;
    notices.emplace_back([this, sender = copy.greeting().sender(), body = order.SerializeAsString()] {
      ask(group_, sender, kLeaveMethod, body, {.deadline = deadline_in(kChainPatience)});
    });
  }
}

}  // namespace headpond::services
