#include "services/group/barriers.h"

#include <algorithm>
#include <thread>

#include "services/group/address_book.h"
#include "services/group/group.pb.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr size_t kFanOut = 8;
constexpr size_t kMaxLeftTold = 1024;
constexpr auto kCallTime = 2s;
constexpr auto kFarewellTime = 300ms;
constexpr std::chrono::milliseconds kFirstPause = 20ms, kLongestPause = 500ms;

// Adds the first nodes that are present on each way down from `index`, itself included.
void descend(size_t index, size_t count, const std::function<bool(size_t)>& is_present,
             std::vector<size_t>& found) {
  if (index >= count) return;
  if (is_present(index)) return found.push_back(index);
  for (size_t i = 1; i <= kFanOut; ++i) descend(index * kFanOut + i, count, is_present, found);
}

// So that one silent node does not hold up the news for the rest.
void for_each_at_once(const std::vector<std::string>& nodes,
                      const std::function<void(const std::string&)>& action) {
  std::vector<std::jthread> threads;
  threads.reserve(nodes.size());
  for (const std::string& node : nodes) threads.emplace_back([&] { action(node); });
}

}  // namespace

Barriers::Barriers(Group& group, const Rendezvous& rendezvous) : group_(group), rendezvous_(rendezvous) {
  service_ =
      group.serve<wire::BarrierNews>(kBarrierNews, [this](const wire::BarrierNews& news, Incoming& incoming) {
        wire::BarrierNews reply;
        reply.set_name(news.name());
        reply.set_released(hear(incoming.caller().name, news));
        return reply;
      });
}

// Returns whether that barrier has been released.
bool Barriers::hear(const std::string& node, const wire::BarrierNews& news) {
  const std::lock_guard lock(mutex_);
  State& state = states_[news.name()];
  const size_t before = state.gathered.size() + left_.size() + (state.is_released ? 1 : 0);
  if (news.gathered()) state.gathered.insert(node);
  state.is_released |= news.released();
  left_.insert(news.left().begin(), news.left().end());
  if (state.gathered.size() + left_.size() + (state.is_released ? 1 : 0) != before) {
    ++changes_;
    changed_.notify_all();
  }
  return state.is_released;
}

void Barriers::tell(const std::string& node, const wire::BarrierNews& news, Deadline deadline,
                    const std::function<bool()>& abandon) {
  try {
    const CallOptions options{.deadline = std::min(deadline, deadline_in(kCallTime)), .abandon = abandon};
    hear(node, group_.call<wire::BarrierNews>(node, kBarrierNews, news, options));
  } catch (const CallFailure&) {
    // It is told again, or asks.
  }
}

Barriers::Neighbours Barriers::neighbours(const Excused& excused) {
  const std::vector<Member>& members = group_.members();
  const std::optional<size_t> own = group_.index_of(group_.name());
  const auto is_present = [&](size_t index) {
    if (index == own) return true;
    const std::string& node = members[index].name;
    if (rendezvous_.has_left(node)) return false;
    const bool is_excused = excused && excused(node);
    const std::lock_guard lock(mutex_);
    if (is_excused) {
      excused_.insert(node);
    } else {
      excused_.erase(node);
    }
    return !is_excused && !left_.contains(node);
  };

  std::optional<size_t> above;
  std::vector<size_t> below;
  for (size_t index = own.value_or(0); index > 0 && !above;) {
    index = (index - 1) / kFanOut;
    if (is_present(index)) above = index;
  }
  if (!above) {
    // Of those with nobody above them, the first takes the top.
    descend(0, members.size(), is_present, below);
    if (!below.empty() && below.front() != own) {
      above = below.front();
      below.clear();
    }
    std::erase(below, own);
  }
  for (size_t i = 1; own && i <= kFanOut; ++i) descend(*own * kFanOut + i, members.size(), is_present, below);

  Neighbours found{above ? members[*above].name : ""};
  for (const size_t index : below) found.below.push_back(members[index].name);
  return found;
}

bool Barriers::pass(const std::string& name, Deadline deadline, const Excused& excused,
                    const std::function<bool()>& abandon) {
  wire::BarrierNews news;
  news.set_name(name);
  auto pause = kFirstPause;
  for (size_t round = 0;; ++round, pause = std::min(2 * pause, kLongestPause)) {
    std::unique_lock lock(mutex_);
    const uint64_t changes = changes_;
    lock.unlock();
    const Neighbours near = neighbours(excused);
    lock.lock();
    State& state = states_[name];
    std::vector<std::string> missing = near.below;
    std::erase_if(missing, [&](const std::string& node) { return state.gathered.contains(node); });
    state.is_released |= missing.empty() && near.above.empty();
    state.awaited = missing.empty() ? std::vector{near.above} : missing;
    news.set_released(state.is_released);
    lock.unlock();

    if (news.released()) {
      for_each_at_once(near.below, [&](const std::string& node) {
        tell(node, news, Deadline::max(),
             [&] { return (abandon && abandon()) || (excused && excused(node)); });
      });
      return true;
    }
    if (std::chrono::steady_clock::now() >= deadline || (abandon && abandon())) return false;
    // A daemon that has replaced another may have missed the release, so it also asks below.
    news.set_gathered(missing.empty());
    const std::string asked = missing.empty()          ? near.above
                              : pause == kLongestPause ? missing[round % missing.size()]
                                                       : "";
    const auto has_news = [&] { return changes_ != changes; };
    if (!asked.empty()) {
      tell(asked, news, deadline, [&] {
        if ((abandon && abandon()) || (excused && excused(asked))) return true;
        const std::lock_guard again(mutex_);
        return has_news();
      });
    }
    lock.lock();
    changed_.wait_until(lock, std::min(deadline, deadline_in(pause)), has_news);
  }
}

void Barriers::release(const std::string& name) {
  const std::lock_guard lock(mutex_);
  states_[name].is_released = true;
}

std::vector<std::string> Barriers::awaited(const std::string& name) {
  const std::lock_guard lock(mutex_);
  return states_[name].awaited;
}

void Barriers::say_farewell() {
  wire::BarrierNews news;
  news.add_left(group_.name());
  {
    const std::lock_guard lock(mutex_);
    for (const std::string& node : left_) {
      if (static_cast<size_t>(news.left_size()) < kMaxLeftTold) news.add_left(node);
    }
  }
  Neighbours near = neighbours({});
  if (!near.above.empty()) near.below.push_back(near.above);
  for_each_at_once(near.below,
                   [&](const std::string& node) { tell(node, news, deadline_in(kFarewellTime)); });
}

std::vector<std::string> Barriers::excused_so_far() {
  const std::lock_guard lock(mutex_);
  return {excused_.begin(), excused_.end()};
}

}  // namespace headpond::services
