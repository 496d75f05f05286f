#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/daemon/log.h"
#include "services/daemon/stager.h"
#include "services/failover/seat_watch.h"
#include "services/failover/state.h"
#include "services/failover/will.h"
#include "services/replication/replication.h"
#include "services/sharing/seats/seating.h"

namespace headpond::services {

using namespace failover;
using namespace std::chrono_literals;

namespace {

constexpr auto kLookPeriod = 200ms;
constexpr auto kConnectTime = 3s;
constexpr auto kTakeoverTime = 5s;  // For one that ZooKeeper gave to another node.

int64_t time_of_transfers(const Home& home) {
  struct stat found {};
  return stat((home.path() + "/transfers").c_str(), &found) == 0 ? in_nanoseconds(found.st_mtim) : 0;
}

bool is_served(const Takeover& one) {
  return one.phase() == Takeover::SERVING || one.phase() == Takeover::REACHABLE;
}

// A stand-in was on that node, and has no successor.
bool has_left_orphan(const News& before, const News& after, const std::string& node) {
  return std::any_of(before.takeovers().begin(), before.takeovers().end(), [&](const Takeover& one) {
    return one.host() == node && find_takeover(after, one.volume())->host().empty();
  });
}

}  // namespace

Failover::State::State(BufferParts given)
    : parts(std::move(given)),
      first_record(parts.record()),
      arbiter(make_arbiter(first_record.failover, parts.group, parts.home, [this] { wake(true); })),
      bulletin(parts, [this] { fence(); }),
      takeovers(parts, bulletin, *arbiter),
      monitor(parts, *arbiter, bulletin, takeovers, [this] { fence(); }) {
  update_will();
  services = {bulletin.serve(kReadWill,
                             [this](const Message&, Message& reply) {
                               reply.set_changes(parts.changes());
                               *reply.mutable_will() = write_will(parts, kMaxBodyBytes / 2);
                             }),
              bulletin.serve(kRetire, [this](const Message&, Message&) { retire(); }),
              bulletin.serve(kDismiss, [this](const Message& request, Message& reply) {
                reply.set_changes(dismiss(request.volume(), request.changes()));
              })};
  watcher = std::jthread([this](const std::stop_token& stop) { keep_watch(stop); });
}

void Failover::State::wake(bool arbiter_has_changed) {
  const std::lock_guard lock(mutex);
  is_woken = true;
  has_changed = has_changed || arbiter_has_changed;
  woken.notify_all();
}

void Failover::State::fence() {
  parts.replication.fence_self();
  if (parts.seats != nullptr) parts.seats->fence();
  wake(false);
}

void Failover::State::update_will() {
  const std::lock_guard lock(will_mutex);
  Will now = write_will(parts, Replication::kMaxNoteBytes);
  if (has_ended) now.set_ended(true);
  std::string bytes = now.SerializeAsString();
  if (bytes != will) parts.replication.set_note(will = std::move(bytes));
}

void Failover::State::introduce_stand_in() {
  const News news = bulletin.news();
  const Takeover* known = find_takeover(news, first_record.replication.volume);
  const std::optional<Peer> self = parts.group.find(parts.group.name());
  if (known == nullptr || known->epoch() != first_record.replication.epoch || !self) return;
  Takeover own = *known;
  own.set_phase(Takeover::REACHABLE);
  own.set_address(self->address);
  own.set_started_ns(self->started_ns);
  bulletin.note(own);
  bulletin.tell({first_record.failover.host});
}

void Failover::State::keep_watch(const std::stop_token& stop) {
  bool has_met_peers = false;
  bool has_cancelled = false;
  int64_t transfers_ns = 0;
  std::map<std::string, Deadline> next_looks;
  std::string last_error;
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex);
    const bool look_again = std::exchange(has_changed, false);
    is_woken = false;
    lock.unlock();
    try {
      if (!has_met_peers && !parts.group.members().empty()) {
        // They know of the losses from before this daemon.
        if (first_record.failover.host.empty()) {
          bulletin.tell(
              parts.replication.candidates(parts.group.name(), first_record.replication.replicas + 1));
        }
        has_met_peers = true;
      }
      if (parts.replication.is_fenced() && !std::exchange(has_cancelled, true)) {
        write_log("this node has been declared lost, so the buffer is fenced");
        fence();
        parts.stager.cancel_all();
      }
      if (const int64_t now = time_of_transfers(parts.home); std::exchange(transfers_ns, now) != now)
        update_will();
      monitor.look(look_again);
      look_for_hopeless_seats(next_looks);
    } catch (const std::exception& error) {
      if (std::exchange(last_error, error.what()) != error.what()) write_log(error.what());
    }
    lock.lock();
    woken.wait_for(lock, stop, kLookPeriod, [&] { return is_woken; });
  }
}

Reply Failover::State::declare(const std::vector<std::string>& nodes) {
  const News before = bulletin.news();
  takeovers.declare(nodes);
  const auto stand_ins_for = [&](const std::string& node) {
    const News news = bulletin.news();
    std::vector<Takeover> found(news.takeovers().begin(), news.takeovers().end());
    std::erase_if(found, [&](const Takeover& one) {
      return one.phase() == Takeover::BEGUN || one.recovered() ||
             (one.origin() != node && one.node() != node);
    });
    return found;
  };
  Reply reply;
  const Deadline deadline = deadline_in(first_record.failover.zookeeper.empty() ? 0s : kTakeoverTime);
  for (const std::string& node : nodes) {
    while (stand_ins_for(node).empty() && deadline_in({}) < deadline) std::this_thread::sleep_for(10ms);
    const auto is_replaced = [&] {
      return !stand_ins_for(node).empty() && !has_left_orphan(before, bulletin.news(), node);
    };
    if (!is_replaced()) give_up_seats_on(node);
    if (is_replaced()) continue;
    reply.exit_status = kExitFailure;
    reply.message += fmt::format("{}no node that answers has a whole replica of all that {} served",
                                 reply.message.empty() ? "" : "\n", node);
  }
  if (reply.exit_status != 0)
    reply.message += "\nIf one that has is only cut off, run this again once it is back.";
  return reply;
}

bool Failover::State::is_superseded() const {
  const News news = bulletin.news();
  const Takeover* last = find_takeover(news, first_record.replication.volume);
  return last != nullptr && last->epoch() > first_record.replication.epoch &&
         last->phase() != Takeover::BEGUN;
}

std::string Failover::State::why_fenced() const {
  return fmt::format(
      "the buffer {0} on {1} is fenced: it was declared lost, and {2}\n"
      "It stages nothing out, and no sync in it succeeds.\n"
      "To look inside: headpond exec {0} -- sh -c 'ls -R \"$HEADPOND_DIR\"'\n"
      "To give it up: headpond stop --discard {0}",
      parts.home.name(), parts.group.name(),
      is_superseded() ? "its replica has taken over" : "a replica may have taken over");
}

Failover::Failover(BufferParts parts, std::string& notes)
    : state_(std::make_unique<State>(std::move(parts))) {
  const FailoverPlan& plan = state_->first_record.failover;
  if (!plan.host.empty()) {
    // Should its pool be kept and opened again, that buffer may replace what this one delivered.
    const std::string mark = state_->parts.stager.node_mark();
    if (std::ranges::count(plan.predecessors, mark) == 0)
      state_->parts.update_record([&](Record& record) { record.failover.predecessors.push_back(mark); });
    state_->introduce_stand_in();
  } else if (!plan.zookeeper.empty()) {
    const Deadline deadline = deadline_in(kConnectTime);
    while (!state_->monitor.is_registered() && deadline_in({}) < deadline) std::this_thread::sleep_for(5ms);
    if (state_->monitor.is_registered()) return;
    notes += fmt::format("ZooKeeper at {} does not answer\nUntil it does, no lost node is taken over.\n",
                         plan.zookeeper);
  }
}

Failover::~Failover() { close(); }

void Failover::close() {
  state_->watcher = {};
  state_->arbiter->close();
}

FailoverStatus Failover::status() const {
  FailoverStatus status{.detection = state_->first_record.failover.zookeeper.empty() ? "declared"
                                     : state_->monitor.is_registered()               ? "zookeeper"
                                                                                     : "unreachable",
                        .fenced = state_->parts.replication.is_fenced(),
                        .superseded = state_->is_superseded()};
  const News news = state_->bulletin.news();
  for (const auto& [node, loss] : losses_in(news)) {
    if (!loss.returned) status.lost.push_back(node);
  }
  for (const Takeover& one : news.takeovers()) {
    if (!is_served(one)) continue;
    status.stand_ins.push_back({one.origin(), one.host(), one.node(), one.buffer(), one.mount(), one.epoch(),
                                static_cast<double>(one.microseconds()) / 1e6});
  }
  const std::lock_guard lock(state_->mutex);
  status.silent = state_->silent;
  return status;
}

Reply Failover::handle(const FailoverRequest& request, const Caller& caller) {
  const Group& group = state_->parts.group;
  if (request.verb == FailoverVerb::kPlan) {
    state_->parts.update_record([&](Record& record) {
      record.failover.planned = request.planned;
      record.failover.linger_seconds = request.linger_seconds;
    });
    update_will();
    return {};
  }
  const std::vector<StandInStatus> stand_ins = status().stand_ins;
  for (const std::string& node : request.nodes) {
    if (std::ranges::count(stand_ins, node, &StandInStatus::node) == 0) require_known(group, node);
  }
  if (request.verb == FailoverVerb::kRecover) {
    refuse_if_fenced();
    return state_->recover(request.nodes.empty() ? group.name() : request.nodes[0], caller);
  }
  if (std::ranges::count(request.nodes, group.name()) != 0) {
    throw Failure(
        fmt::format("{} is this node\nRun this on another. To fetch the files of an earlier buffer here: "
                    "headpond recover",
                    group.name()),
        kExitUsage);
  }
  return state_->declare(request.nodes);
}

void Failover::update_will() { state_->update_will(); }

void Failover::refuse_if_fenced() const {
  if (state_->parts.replication.is_fenced()) throw Failure(state_->why_fenced(), kExitStaging);
}

}  // namespace headpond::services
