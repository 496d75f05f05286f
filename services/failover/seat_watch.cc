#include "services/failover/seat_watch.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "services/base/text.h"
#include "services/daemon/log.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr auto kLookPeriod = 200ms;
constexpr auto kRosterTime = 5s;
constexpr size_t kWatchedSeats = 2;
constexpr int kTimeoutsOfGrace = 3;  // For a seat that has yet to appear.

}  // namespace

std::unique_ptr<Arbiter> make_arbiter(const FailoverPlan& plan, const Group& group, const Home& home,
                                      std::function<void()> on_change) {
  if (plan.zookeeper.empty()) return make_declared_arbiter();
  return make_zookeeper_arbiter({plan.zookeeper, std::chrono::seconds(plan.zookeeper_timeout_seconds),
                                 group.derive_key("zookeeper"), home.path() + "/session",
                                 std::move(on_change)});
}

void require_known(const Group& group, const std::string& node) {
  if (group.index_of(node) || group.find(node)) return;
  const std::vector<Member>& members = group.members();
  throw Failure(fmt::format("this buffer's group has no node named {}\n{}", shell_quote(node),
                            members.empty() ? "Not all of its nodes have started yet."
                                            : "Give a name like " + shell_quote(members[0].name) + "."),
                kExitUsage);
}

SeatWatch::SeatWatch(const FailoverPlan& plan, const Home& home, Group& group, Seating& seats)
    : plan_(plan), group_(group), seats_(seats), arbiter_(make_arbiter(plan, group, home, [this] {
        const std::lock_guard lock(mutex_);
        has_changed_ = true;
        changed_.notify_all();
      })) {
  if (!plan.zookeeper.empty())
    watcher_ = std::jthread([this](const std::stop_token& stop) { keep_watch(stop); });
}

SeatWatch::~SeatWatch() { close(); }

void SeatWatch::close() {
  watcher_ = {};
  if (is_registered_.exchange(false)) arbiter_->end(entry_of(seats_.own()), 0);
  arbiter_->close();
}

FailoverStatus SeatWatch::status() const {
  return {.detection = plan_.zookeeper.empty() ? "declared"
                       : is_registered_        ? "zookeeper"
                                               : "unreachable",
          .fenced = seats_.is_fenced(),
          .lost = seats_.lost_nodes()};
}

void SeatWatch::declare(const std::vector<std::string>& nodes) {
  for (const std::string& node : nodes) {
    require_known(group_, node);
    if (node == group_.name()) throw Failure(node + " is this node\nRun this on another.", kExitUsage);
  }
  if (seats_.is_fenced())
    throw Failure(group_.name() + " has itself been declared lost\nRun this on another node.");
  // The seats are known a moment after the members, and this node's own may be waiting for those that are
  // lost.
  const Deadline deadline = deadline_in(kRosterTime);
  while (seats_.all().empty() && deadline_in({}) < deadline) std::this_thread::sleep_for(kLookPeriod);
  std::vector<Seat> lost;
  for (const Seating::Sitter& sitter : seats_.served_on(nodes)) lost.push_back(sitter.seat);
  seats_.declare_lost(lost);
}

std::string SeatWatch::entry_of(Seat seat) const {
  return "seat-" + group_.derive_key(fmt::format("zookeeper seat {}", fs::raw(seat))).substr(0, 16);
}

void SeatWatch::look(bool has_changed) {
  if (seats_.own() == Seat::kNone || seats_.is_stopping()) return;
  if (has_changed || !is_registered_) {
    const Standing own = arbiter_->hold(entry_of(seats_.own()), 0);
    is_registered_ = own.presence != Presence::kUnknown;
    if (own.epoch > 0) return seats_.fence();
  }
  const std::vector<Seat> followers = seats_.followers(kWatchedSeats);
  std::erase_if(watched_, [&](const auto& entry) {
    const bool is_gone = std::ranges::count(followers, entry.first) == 0;
    if (is_gone) arbiter_->forget(entry_of(entry.first));
    return is_gone;
  });
  for (auto& [seat, watched] : watched_) {
    if (has_changed) watched.presence = Presence::kUnknown;
  }
  for (const Seat seat : followers) {
    Watched& watched = watched_[seat];
    if (watched.presence == Presence::kPresent || watched.presence == Presence::kEnded) continue;
    const Standing now = arbiter_->watch(entry_of(seat), 0);
    watched.presence = now.presence;
    if (now.presence == Presence::kPresent) watched.expected_by = {};
    if (now.presence != Presence::kAbsent || !group_.status().is_formed) continue;
    const std::chrono::seconds grace(kTimeoutsOfGrace * plan_.zookeeper_timeout_seconds);
    watched.expected_by = std::min(watched.expected_by, deadline_in(grace));
    if (now.epoch > 0 || (deadline_in({}) > watched.expected_by && arbiter_->raise(entry_of(seat), 0))) {
      write_log(seats_.name_of(seat) + " is lost, and with it its part of the shared tree");
      seats_.declare_lost({seat});
    }
  }
}

void SeatWatch::keep_watch(const std::stop_token& stop) {
  for (std::string last_error; !stop.stop_requested();) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, kLookPeriod, [this] { return has_changed_; });
    const bool has_changed = std::exchange(has_changed_, false);
    lock.unlock();
    try {
      look(has_changed);
    } catch (const std::exception& error) {
      if (std::exchange(last_error, error.what()) != error.what()) write_log(error.what());
    }
  }
}

}  // namespace headpond::services
