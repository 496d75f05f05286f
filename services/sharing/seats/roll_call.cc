#include "services/sharing/seats/roll_call.h"

#include <algorithm>
#include <future>
#include <list>

#include "services/buffer/record.h"
#include "services/daemon/log.h"

namespace headpond::services {

using namespace std::chrono_literals;
using seats::Report;
using seats::Summary;

namespace {

constexpr Method kReport = kSeatMethods + 1;
constexpr std::string_view kProgressKey = "u";
constexpr uint32_t kFanOut = 8;
constexpr int kMaxNamed = 8;
constexpr auto kCallPeriod = 1s, kCallTime = 2s, kFarewellTime = 3s;
constexpr auto kTick = 200ms;
constexpr auto kMinSilence = 4 * kCallPeriod;
constexpr auto kDone = static_cast<uint32_t>(Progress::kDone);

void add_silent(Summary& summary, const std::string& node) {
  const auto& named = summary.silent();
  if (named.size() < kMaxNamed && std::find(named.begin(), named.end(), node) == named.end())
    summary.add_silent(node);
}

void add(Summary& summary, const Summary& more) {
  if (more.least() < summary.least()) {
    summary.set_least(more.least());
    summary.set_laggard(more.laggard());
  }
  for (const std::string& node : more.silent()) add_silent(summary, node);
}

Summary summary_of(Progress progress, const std::string& node) {
  Summary summary;
  summary.set_least(static_cast<uint32_t>(progress));
  summary.set_laggard(node);
  return summary;
}

bool is_final(const Summary& summary) {
  return summary.least() >= static_cast<uint32_t>(Progress::kGivenUp) && summary.silent().empty();
}

}  // namespace

RollCall::RollCall(LeaseLog& log, const Record& record, Places& places, Registry& registry, SeatCalls& calls)
    : log_(log),
      places_(places),
      registry_(registry),
      calls_(calls),
      buffer_(record.started_ns + record.replication.epoch),
      daemon_(std::chrono::system_clock::now().time_since_epoch().count()) {
  const uint32_t detection =
      record.failover.zookeeper.empty() ? 0 : 2 * record.failover.zookeeper_timeout_seconds;
  set_silence(std::chrono::seconds(std::max(record.replication.sync_timeout_seconds, detection)));
  if (!record.failover.host.empty()) progress_ = Progress::kEnded;
  log.for_each(kProgressKey, [this](std::string_view, std::string_view value) {
    const auto noted = parse_message<seats::Noted>(value);
    if (noted.buffer() != buffer_) return;
    progress_ = static_cast<Progress>(std::min(noted.progress(), kDone));
    outcome_ = noted.outcome();
    has_spoken_ = true;
  });
  registry_.set_outcome(outcome_);
}

RollCall::~RollCall() { stop(); }

void RollCall::start() {
  service_ = calls_.serve(kReport, [this](std::string_view body, Seat caller, Incoming&) {
    const auto report = parse_message<Report>(body);
    Lock lock(mutex_);
    hear(caller, report);
    if (report.is_urgent() && parent_ != caller) ask_parent(lock);
    neighbours_[caller].told = report_for(caller).SerializeAsString();
    return stamped(report_for(caller));
  });
  thread_ = std::jthread([this] { run(); });
}

void RollCall::stop() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
    changed_.notify_all();
  }
  thread_ = {};
  service_.reset();
}

void RollCall::wake() {
  const Lock lock(mutex_);
  changed_.notify_all();
}

void RollCall::note() {
  seats::Noted noted;
  noted.set_buffer(buffer_);
  noted.set_progress(static_cast<uint32_t>(progress_));
  noted.set_outcome(outcome_);
  try {
    log_.write({{std::string(kProgressKey), noted.SerializeAsString()}});
  } catch (const Failure& failure) {
    write_log(failure.what());  // The next daemon is told again, by whoever stops it.
  }
  changed_.notify_all();
}

void RollCall::set_progress(Progress progress) {
  const Lock lock(mutex_);
  if (progress == progress_) return;
  progress_ = progress;
  has_spoken_ = true;
  for (auto& [seat, neighbour] : neighbours_) {
    if (!neighbour.is_silent) neighbour.heard = deadline_in({});
  }
  note();
}

void RollCall::set_silence(std::chrono::seconds time) {
  const Lock lock(mutex_);
  silence_ = std::max<std::chrono::seconds>(kMinSilence, time);
}

Progress RollCall::progress() const {
  const Lock lock(mutex_);
  return progress_;
}

// A member's first seat is below that of the member with an eighth of its index, and its later seats are
// below its first. Of those with nobody above them, the lowest takes the top.
void RollCall::arrange() {
  const Seat own = registry_.own();
  if (own == Seat::kNone || arranged_for_ == places_.version()) return;
  arranged_for_ = places_.version();
  const uint32_t members = places_.members();
  const auto is_silent = [&](Seat seat) {
    const auto found = neighbours_.find(seat);
    return found != neighbours_.end() && found->second.is_silent;
  };
  const auto above = [&](Seat seat) {
    for (uint32_t next = fs::raw(seat); next > 1;) {
      next = next > members ? (next - 1) % members + 1 : (next - 2) / kFanOut + 1;
      const auto one = static_cast<Seat>(next);
      if (one == own || (!places_.is_lost(one) && !is_silent(one))) return one;
    }
    return Seat::kNone;
  };
  std::vector<Seat> present = places_.living();
  passed_over_.clear();
  std::ranges::copy_if(present, std::back_inserter(passed_over_), is_silent);
  std::erase_if(present, is_silent);
  const auto first = std::ranges::find(present, Seat::kNone, above);
  const Seat top = first == present.end() ? own : *first;
  const auto parent_of = [&](Seat seat) {
    const Seat parent = above(seat);
    return parent != Seat::kNone || seat == top ? parent : top;
  };
  parent_ = parent_of(own);
  children_.clear();
  std::ranges::copy_if(present, std::back_inserter(children_),
                       [&](Seat seat) { return parent_of(seat) == own; });
}

Summary RollCall::summary_below() const {
  Summary summary = summary_of(progress_, registry_.host_of(registry_.own()));
  for (const Seat child : children_) {
    const auto found = neighbours_.find(child);
    // One that has another idea of the tree may not speak for all that are beneath it in this one.
    const bool has_reported =
        found != neighbours_.end() && found->second.report && !found->second.report->is_parent();
    add(summary, has_reported ? found->second.report->below()
                              : summary_of(Progress::kRunning, registry_.host_of(child)));
  }
  for (const Seat seat : passed_over_) add_silent(summary, registry_.host_of(seat));
  return summary;
}

Summary RollCall::summary_of_all() const {
  if (is_over()) return summary_of(static_cast<Progress>(outcome_), "");
  Summary below = summary_below();
  if (parent_ == Seat::kNone) return below;
  const auto found = neighbours_.find(parent_);
  Summary all = found != neighbours_.end() && found->second.report
                    ? found->second.report->all()
                    : summary_of(Progress::kRunning, registry_.host_of(registry_.own()));
  add(all, below);
  return all;
}

Report RollCall::report_for(Seat seat) const {
  Report report;
  *report.mutable_below() = summary_below();
  if (seat != parent_ || is_over()) *report.mutable_all() = summary_of_all();
  // Only the top decides that, and not before it has noted it.
  if (!is_over() && is_final(report.all())) *report.mutable_all() = summary_of(Progress::kEnded, "");
  report.set_is_parent(std::ranges::count(children_, seat) != 0);
  return report;
}

void RollCall::hear(Seat seat, const Report& report) {
  Neighbour& neighbour = neighbours_[seat];
  neighbour.heard = deadline_in({});
  neighbour.next_call = deadline_in(kCallPeriod);
  const std::optional<Report>& last = neighbour.report;
  if (!last || last->daemon() != report.daemon() || last->serial() < report.serial())
    neighbour.report = report;
  if (std::exchange(neighbour.is_silent, false)) arranged_for_ = UINT64_MAX;
  if (is_final(report.all())) registry_.set_outcome(report.all().least());
  arrange();
  changed_.notify_all();
}

bool RollCall::is_due(Seat seat) {
  const Deadline now = deadline_in({});
  Neighbour& neighbour = neighbours_.try_emplace(seat, Neighbour{.heard = now}).first->second;
  const bool has_news = neighbour.told != report_for(seat).SerializeAsString();
  if (progress_ == Progress::kRunning || is_over()) {
    // Only a neighbour that waits, or that has been told otherwise, needs to hear from this one.
    neighbour.heard = now;
    return has_news && !neighbour.is_called && (has_spoken_ || neighbour.report) && !neighbour.is_silent &&
           (!neighbour.told.empty() || now >= neighbour.next_call);
  }
  if (!neighbour.is_silent && now - neighbour.heard > silence_) {
    neighbour.is_silent = true;
    arranged_for_ = UINT64_MAX;
    changed_.notify_all();
  }
  return !neighbour.is_called && (now >= neighbour.next_call || (has_news && !neighbour.told.empty()));
}

std::string RollCall::stamped(Report report) {
  report.set_daemon(daemon_);
  report.set_serial(++serial_);
  return report.SerializeAsString();
}

void RollCall::call(Lock& lock, Seat seat, bool is_urgent) {
  Report report = report_for(seat);
  std::string told = report.SerializeAsString();
  report.set_is_urgent(is_urgent);
  const std::string request = stamped(report);
  lock.unlock();
  try {
    report = parse_message<Report>(calls_.call(seat, kReport, request, {.deadline = deadline_in(kCallTime)}));
  } catch (const Failure&) {
    told.clear();
  }
  lock.lock();
  Neighbour& neighbour = neighbours_.try_emplace(seat, Neighbour{.heard = deadline_in({})}).first->second;
  neighbour.next_call = deadline_in(kCallPeriod);
  neighbour.told = told;
  if (!told.empty()) hear(seat, report);
  changed_.notify_all();
}

// A node that knows of one that runs need not ask: that one will.
void RollCall::ask_parent(Lock& lock) {
  for (Seat asked = Seat::kNone; arrange(), parent_ != asked && parent_ != Seat::kNone;) {
    if (is_over() || summary_below().least() == 0) return;
    call(lock, asked = parent_, true);
  }
}

void RollCall::run() {
  std::list<std::future<void>> calls;
  const auto call_apart = [this](Seat seat) {
    Lock lock(mutex_);
    call(lock, seat, false);
    neighbours_[seat].is_called = false;
  };
  for (Lock lock(mutex_); !is_stopping_;) {
    arrange();
    const bool is_seated = registry_.own() != Seat::kNone;
    if (is_seated && !is_over() && !calls_.is_fenced()) {
      if (const Summary all = summary_below(); parent_ == Seat::kNone && is_final(all))
        registry_.set_outcome(all.least());
      outcome_ = registry_.outcome();
      if (is_over()) {
        farewell_end_ = deadline_in(kFarewellTime);
        note();
      }
    }
    std::vector<Seat> near = children_;
    if (!is_over()) near.insert(near.end(), passed_over_.begin(), passed_over_.end());
    if (!is_over() && parent_ != Seat::kNone) near.push_back(parent_);
    if (calls_.is_stopping() || (is_over() && !farewell_end_)) near.clear();
    bool has_news = false;
    for (const Seat seat : near) {
      if (is_due(seat)) {
        neighbours_[seat].is_called = true;
        calls.push_back(std::async(std::launch::async, call_apart, seat));
      }
      const std::optional<Report>& heard = neighbours_[seat].report;
      has_news = has_news || (neighbours_[seat].told != report_for(seat).SerializeAsString() &&
                              !(heard && is_final(heard->all())));
    }
    if (farewell_end_ && (!has_news || deadline_in({}) > *farewell_end_)) {
      farewell_end_.reset();
      changed_.notify_all();
    }
    calls.remove_if([](const auto& call) { return call.wait_for(0s) == std::future_status::ready; });
    if (arranged_for_ == UINT64_MAX && is_seated) continue;
    const bool is_idle =
        is_over() ? !farewell_end_ : progress_ == Progress::kRunning && !(has_news && has_spoken_);
    is_idle ? changed_.wait(lock) : static_cast<void>(changed_.wait_for(lock, kTick));
  }
}

Outlook RollCall::outlook() {
  // A buffer that has no part in the tree has nothing that another could wait for.
  if (registry_.is_alone() || registry_.own() == Seat::kNone || calls_.is_fenced()) return {progress_};
  arrange();
  const Summary all = summary_of_all();
  if (is_final(all) && (!is_over() || farewell_end_)) return {Progress::kEnded};  // Not all have heard yet.
  return {static_cast<Progress>(std::min(all.least(), kDone)),
          all.laggard(),
          {all.silent().begin(), all.silent().end()}};
}

Outlook RollCall::ask_around() {
  Lock lock(mutex_);
  ask_parent(lock);
  return outlook();
}

Outlook RollCall::watch(Deadline deadline, const std::function<bool(const Outlook&)>& is_enough) {
  Lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return is_stopping_ || is_enough(outlook()); });
  return outlook();
}

}  // namespace headpond::services
