#include "services/replication/shipper.h"

#include <fmt/core.h>

#include "services/daemon/log.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr auto kGreetingPeriod = 2s;
constexpr auto kNewcomerPatience = 3s;
constexpr auto kDropPatience = 3s;
constexpr auto kUnreadyTick = 20ms;
// For calls in progress to end. All writers wait meanwhile, which is in vain if one of them has been stopped.
constexpr auto kCutPatience = 250ms;
constexpr auto kAwaitedCutPatience = 2s;

}  // namespace

Placement placement_of(const Group& group) {
  std::vector<Placement::Node> nodes;
  for (const Member& member : group.members()) nodes.push_back({member.name, member.domain});
  return Placement(std::move(nodes));
}

Shipper::Shipper(fs::Volume& volume, ReplicationPlan plan, const std::string& home, Group& group)
    : volume_(volume),
      plan_(std::move(plan)),
      group_(group),
      host_(plan_.host.empty() ? group.name() : plan_.host),
      roster_(plan_, home + "/chain"),
      pace_(plan_.optimistic, volume.size_bytes()) {
  leave_service_ =
      group.serve<chain::Order>(kLeaveMethod, [this](const chain::Order& order, Incoming& incoming) {
        if (const Lock lock(mutex_); order.volume() == plan_.volume)
          roster_.note_left(incoming.caller().name);
        wake();
        return chain::Answer();
      });
  if (!roster_.is_finished()) thread_ = std::thread([this] { run(); });
}

Shipper::~Shipper() { stop(); }

void Shipper::stop() {
  stopping_ = true;
  wake();
  std::call_once(joined_, [this] {
    if (thread_.joinable()) thread_.join();
  });
}

void Shipper::wake() {
  const std::lock_guard lock(wake_mutex_);
  is_woken_ = true;
  woken_.notify_one();
  if (cutter_ != nullptr) cutter_->interrupt();
}

void Shipper::run() {
  pthread_setname_np(pthread_self(), "shipper");
  std::optional<fs::Cutter> cutter;
  while (cutter.emplace(volume_).error() != 0) {  // Every slot is taken.
    if (stopping_) return;
    std::this_thread::sleep_for(kUnreadyTick);
  }
  Lock lock(mutex_);
  const auto publish = [this](fs::Cutter* value) {
    const std::lock_guard waking(wake_mutex_);
    cutter_ = value;
  };
  publish(&*cutter);
  while (!stopping_ && !roster_.is_fenced()) {
    try {
      step(lock);
    } catch (const std::exception& error) {
      if (!lock) lock.lock();
      if (std::exchange(error_, error.what()) != error_) write_log(error_);
      backoff_.fail(Clock::now());
      cutter->release_pieces();
      rest(lock, false);
    }
  }
  roster_.is_fenced() ? cutter->fence() : cutter->fail_waiting();
  for (auto& [node, link] : links_) link.errand.reset();
  publish(nullptr);
}

void Shipper::step(Lock& lock) {
  disturbed_ = false;
  seat_members();
  // By name, since the seats may change under us.
  for (auto& [node, link] : links_) {
    const auto seat =
        std::ranges::find(roster_.seats(), node, [](const auto& one) { return one.member.node; });
    if (seat != roster_.seats().end() && seat->member.admitted == link.admitted)
      tend(lock, Roster::Seat(*seat), link);
  }
  const Clock::time_point now = Clock::now();
  if (!behind_since_ && cutter_->has_changes()) behind_since_ = now;
  if (!roster_.may_acknowledge() || !knows_counted_members()) return rest(lock, false);

  acknowledge();
  const bool is_awaited = cutter_->is_awaited();
  if (is_awaited && !awaited_since_) awaited_since_ = now;
  if (!backoff_.is_over(now, is_awaited)) return rest(lock, false);
  const bool lags = std::ranges::any_of(roster_.seats(), [this](const Roster::Seat& seat) {
    return seat.counted && !links_.at(seat.member.node).is_current;
  });
  if (is_awaited || lags || backoff_.is_failing() || acknowledged_cut_ != cutter_->position().cut ||
      (behind_since_ && pace_.is_due(now, now - *behind_since_, cutter_->backlog_bytes()))) {
    return ship(lock);
  }
  rest(lock, true);
}

// A chain that is slow holds writers back, and one that is failing does not.
void Shipper::rest(Lock& lock, bool is_ready) {
  if (is_ready) {
    cutter_->bound_backlog(pace_.wake_bytes(), pace_.max_bytes());
    lock.unlock();
    cutter_->wait(Pace::kTick);
  } else {
    if (!why_stalled().empty()) cutter_->bound_backlog(0, 0);
    judge_waiting_syncs();
    lock.unlock();
    Lock waking(wake_mutex_);
    woken_.wait_for(waking, kUnreadyTick, [this] { return std::exchange(is_woken_, false); });
  }
  lock.lock();
}

void Shipper::judge_waiting_syncs() {
  if (!cutter_->is_awaited()) return awaited_since_.reset();
  if (!awaited_since_) awaited_since_ = Clock::now();
  if (Clock::now() - *awaited_since_ < std::chrono::seconds(plan_.sync_timeout_seconds)) return;
  write_log("syncs fail with EIO: " + why_stalled());
  cutter_->fail_waiting();
  awaited_since_.reset();
}

void Shipper::seat_members() {
  if (!placement_ && !group_.members().empty()) placement_ = placement_of(group_);
  if (placement_) roster_.mend(*placement_, host_);
  std::erase_if(links_, [this](const auto& link) {
    return std::ranges::none_of(roster_.seats(), [&](const Roster::Seat& seat) {
      return seat.member.node == link.first && seat.member.admitted == link.second.admitted;
    });
  });
  for (const Roster::Seat& seat : roster_.seats()) links_[seat.member.node].admitted = seat.member.admitted;
}

// A member is greeted, then filled if it is new, and then counted.
void Shipper::tend(Lock& lock, const Roster::Seat& seat, Link& link) {
  const std::string& node = seat.member.node;
  if (link.errand) {
    if (link.errand->receipt() != nullptr) conclude_errand(seat, link);
    return;
  }
  const Clock::time_point now = Clock::now();
  if (!seat.counted && placement_ && link.backoff.failing_for(now) > kNewcomerPatience)
    roster_.pass_over(node, *placement_, host_);
  if (!link.backoff.is_over(now, (seat.counted || !roster_.may_acknowledge()) && cutter_->is_awaited()))
    return;
  if (link.greeted != roster_.version() || now - link.heard > kGreetingPeriod) return greet(node, link);
  if (seat.counted && cutter_->can_continue(link.position)) return;
  if (!link.is_filled) return fill(lock, node, link);
  // The others must know of it first, so that whichever takes over does.
  if (!knows_counted_members()) return;
  roster_.set_counted(node, true);
  wake();
}

void Shipper::greet(const std::string& node, Link& link) {
  chain::Greeting greeting;
  greeting.set_volume(plan_.volume);
  greeting.set_epoch(plan_.epoch);
  greeting.set_origin(plan_.origin.empty() ? host_ : plan_.origin);
  greeting.set_primary(host_);
  greeting.set_sender(group_.name());
  greeting.set_pool_bytes(volume_.size_bytes());
  for (const Roster::Seat& seat : roster_.seats()) store(seat.member, *greeting.add_chain());
  greeting.set_note(roster_.note());
  greeting.set_serial(Clock::now().time_since_epoch().count());
  greeting.set_floor(cutter_->position().cut);
  greeting.set_used_bytes(volume_.used_bytes());
  const bool can_spare_it =
      link.trouble == chain::FULL || std::ranges::any_of(links_, [this](const auto& other) {
        return other.second.is_current && cutter_->can_continue(other.second.position);
      });
  greeting.set_discard(link.must_discard && can_spare_it);
  greeting.set_refill(link.must_discard && !can_spare_it);
  link.errand_version = roster_.version();
  link.filling.reset();
  link.errand.emplace(
      [this, node, body = greeting.SerializeAsString()](const std::function<bool()>& abandon) {
        return Receipt{ask(group_, node, kGreetMethod, body,
                           {.deadline = deadline_in(kChainPatience), .abandon = abandon})};
      },
      [this] { wake(); });
}

void Shipper::fill(Lock& lock, const std::string& node, Link& link) {
  if (!backoff_.is_over(Clock::now(), cutter_->is_awaited())) return;
  const std::optional<fs::BatchHead> head = cut(lock, link.position, true);
  if (!head) return;
  const auto rough = std::make_shared<RoughPieces>(cutter_->pieces(), volume_.pool_base());
  cutter_->release_pieces();
  link.filling = head->reached;
  link.errand.emplace(
      [this, node, head, rough, part_bytes = link.part_bytes](const std::function<bool()>& abandon) {
        return deliver(group_, {plan_.volume,
                                plan_.epoch,
                                {node},
                                *head,
                                rough->pieces,
                                part_bytes,
                                [](const fs::Piece&) {},
                                abandon});
      },
      [this] { wake(); });
}

void Shipper::conclude_errand(const Roster::Seat& seat, Link& link) {
  Receipt receipt = *link.errand->receipt();
  link.errand.reset();
  wake();  // For its next step.
  link.sent_bytes += receipt.sent_bytes;
  sent_bytes_ += receipt.sent_bytes;
  if (link.filling) link.part_bytes = next_part_bytes(link.part_bytes, receipt.answer);
  if (receipt.answer.verdict() != chain::DONE) {
    receipt.answer.set_node(seat.member.node);
    return note_failure(receipt.answer);
  }
  link.heard = Clock::now();
  link.position = link.filling.value_or(position_from(receipt.answer.position()));
  link.is_current = receipt.answer.current();
  const bool can_continue = cutter_->can_continue(link.position);
  link.is_filled = can_continue && (link.filling || link.is_filled);
  // A member that answers greetings may still fail at batches.
  if (link.filling || (seat.counted && !backoff_.is_failing())) {
    link.backoff.reset();
    link.trouble = chain::DONE;
    link.error.clear();
  }
  if (link.filling) return;
  // A replica that a takeover could use must be gone before syncs stop waiting for it.
  link.must_discard = !can_continue && link.is_current;
  link.greeted = 0;
  if (link.must_discard) return;
  link.keeps = receipt.answer.keeps();
  if (!can_continue && !link.keeps) roster_.set_counted(seat.member.node, false);
  link.greeted = link.errand_version;
}

void Shipper::note_failure(const chain::Answer& answer) {
  const std::string& node = answer.node();
  if (answer.verdict() == chain::FENCED) {
    write_log(fmt::format("{} knows of a later epoch: this volume has been taken over, and is fenced", node));
    roster_.fence();
  }
  const auto found = links_.find(node);
  if (found == links_.end()) return;
  Link& link = found->second;
  link.greeted = 0;
  link.backoff.fail(Clock::now());
  if (answer.verdict() == chain::LEFT) return roster_.note_left(node);
  if (answer.verdict() == chain::STALE) return;
  if (std::exchange(link.trouble, answer.verdict()) != link.trouble && !answer.error().empty())
    write_log(fmt::format("the replica on {} fails: {}", node, answer.error()));
  link.error = answer.error();
  if (answer.verdict() == chain::FULL && link.keeps) link.must_discard = true;
  // Waiting would not help.
  const bool is_needed = !roster_.is_reduced() || roster_.is_counted(node);
  if (answer.verdict() == chain::FULL && is_needed) cutter_->fail_waiting();
}

bool Shipper::knows_counted_members() const {
  return std::ranges::all_of(roster_.seats(), [this](const Roster::Seat& seat) {
    const auto link = links_.find(seat.member.node);
    return !seat.counted || (link != links_.end() && link->second.greeted == roster_.version() &&
                             !link->second.errand && cutter_->can_continue(link->second.position));
  });
}

// Requires may_acknowledge() and knows_counted_members().
void Shipper::acknowledge() {
  fs::Position reached = cutter_->position();
  for (const Roster::Seat& seat : roster_.seats()) {
    if (!seat.counted) continue;
    const Link& link = links_.at(seat.member.node);
    if (!link.is_current || link.position.lineage != reached.lineage) return;
    reached.cut = std::min(reached.cut, link.position.cut);
  }
  if (reached.cut <= acknowledged_cut_) return;
  cutter_->acknowledge(reached);
  acknowledged_cut_ = reached.cut;
  awaited_since_.reset();
  if (reached != cutter_->position()) return;
  unacknowledged_bytes_ = 0;
  behind_since_.reset();
}

std::optional<fs::BatchHead> Shipper::cut(Lock& lock, fs::Position since, bool rough) {
  lock.unlock();
  const auto head = cutter_->cut(since, cutter_->is_awaited() ? kAwaitedCutPatience : kCutPatience, rough);
  lock.lock();
  if (head) {
    if (!std::exchange(error_, "").empty()) backoff_.reset();
    return head;
  }
  error_ = "a call on the volume does not end; its process may have been stopped";
  backoff_.fail(Clock::now());
  return std::nullopt;
}

void Shipper::ship(Lock& lock) {
  Delivery delivery{.volume = plan_.volume,
                    .epoch = plan_.epoch,
                    .part_bytes = part_bytes_,
                    .release = [this](const fs::Piece& piece) { cutter_->release(piece); },
                    .abandon = [this] { return stopping_ || disturbed_; }};
  // From the member that is furthest behind. Another lineage is the one that this volume was taken over from.
  fs::Position since = cutter_->position();
  const uint64_t lineage = since.lineage;
  for (const Roster::Seat& seat : roster_.seats()) {
    if (!seat.counted) continue;
    delivery.route.push_back(seat.member.node);
    const fs::Position at = links_.at(seat.member.node).position;
    if (since.lineage == lineage && (at.lineage != lineage || at.cut < since.cut)) since = at;
  }
  cutter_->bound_backlog(pace_.wake_bytes(), backoff_.is_failing() ? 0 : pace_.max_bytes());
  const std::optional<fs::BatchHead> head = cut(lock, since, false);
  if (!head) return rest(lock, false);
  delivery.head = *head;
  delivery.pieces = cutter_->pieces();
  unacknowledged_bytes_ = bytes_of(delivery.pieces);

  lock.unlock();
  const Receipt receipt = deliver(group_, delivery);
  cutter_->release_pieces();
  lock.lock();

  const Clock::time_point now = Clock::now();
  const bool is_done = receipt.answer.verdict() == chain::DONE;
  part_bytes_ = next_part_bytes(part_bytes_, receipt.answer);
  sent_bytes_ += receipt.sent_bytes;
  for (const std::string& node : delivery.route) {
    Link& link = links_.at(node);
    link.sent_bytes += receipt.sent_bytes;
    if (!is_done) {
      link.greeted = 0;  // It may have committed, or not.
      continue;
    }
    link.position = head->reached;
    link.is_current = true;
    link.keeps = false;
    link.heard = now;
    link.trouble = chain::DONE;
    link.error.clear();
    link.backoff.reset();
  }
  if (!is_done) {
    backoff_.fail(now);
    return note_failure(receipt.answer);
  }
  ++batches_;
  backoff_.reset();
  if (roster_.may_acknowledge() && knows_counted_members()) acknowledge();
}

void Shipper::note_losses(const Losses& losses) {
  if (const Lock lock(mutex_); roster_.note_losses(losses)) disturbed_ = true;
  wake();
}

Losses Shipper::losses() const {
  const Lock lock(mutex_);
  return roster_.losses();
}

void Shipper::set_note(const std::string& note) {
  const Lock lock(mutex_);
  roster_.set_note(note);
  wake();
}

void Shipper::fence() {
  const Lock lock(mutex_);
  roster_.fence();
  if (cutter_ != nullptr) cutter_->fence();
  disturbed_ = true;
  wake();
}

bool Shipper::is_fenced() const {
  const Lock lock(mutex_);
  return roster_.is_fenced();
}

void Shipper::finish() {
  stop();
  std::set<std::string> nodes;
  {
    const Lock lock(mutex_);
    if (roster_.is_fenced() || roster_.is_finished()) return;
    roster_.finish();
    for (const std::string& node : roster_.former()) {
      const auto loss = roster_.losses().find(node);
      if (loss != roster_.losses().end() && loss->second.returned) nodes.insert(node);
    }
    for (const Roster::Seat& seat : roster_.seats()) nodes.insert(seat.member.node);
  }
  chain::Order order;
  order.set_volume(plan_.volume);
  order.set_epoch(plan_.epoch);
  const std::string body = order.SerializeAsString();
  // A member that misses this goes on to wait for a primary that has ended. Its daemon may be starting again.
  const auto drop_at = [&, end = deadline_in(kDropPatience)](const std::string& node) {
    for (;; std::this_thread::sleep_for(Pace::kTick)) {
      const chain::Verdict verdict = ask(group_, node, kDropMethod, body, {.deadline = end}).verdict();
      if (verdict == chain::DONE || verdict == chain::FENCED || Clock::now() >= end) return;
      const Lock lock(mutex_);
      if (!roster_.is_counted(node)) return;
    }
  };
  std::vector<std::jthread> calls;
  calls.reserve(nodes.size());
  for (const std::string& node : nodes) calls.emplace_back(drop_at, node);
}

}  // namespace headpond::services
