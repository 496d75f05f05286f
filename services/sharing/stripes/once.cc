#include "services/sharing/stripes/once.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "fs/finally.h"
#include "services/buffer/routes.h"
#include "services/sharing/sharing.h"
#include "services/spread/tree.h"
#include "services/staging/contents.h"

namespace headpond::services::stripes {
namespace {

constexpr size_t kMaxBundles = 1024;  // A longer list of routes is done by one node, as a whole.
constexpr size_t kMaxLineBytes = 16 << 10;
constexpr std::string_view kStagedInKey = "I";  // In the log, before a digest.
constexpr size_t kKeepers = 3;                  // Seats that note a stage-in, besides those that have it.

// A node's later buffer has a higher seat, and knows nothing of what has been done.
std::vector<Seat> lowest(std::vector<Seat> seats, size_t count) {
  std::ranges::sort(seats);
  seats.resize(std::min(count, seats.size()));
  return seats;
}

bool has(const google::protobuf::RepeatedField<uint64_t>& digests, uint64_t digest) {
  return std::find(digests.begin(), digests.end(), digest) != digests.end();
}

}  // namespace

struct Once::Bundle {
  uint64_t digest = 0;
  std::vector<Route> routes;
  uint64_t stale_ticket = 0;
  bool is_over = false;
};

struct Once::Attempt {
  const TransferContext& context;
  const bool inward;
  const Copy& copy;
  std::vector<Bundle> bundles;
  std::vector<Route> failed;
};

Once::Once(const Parts& parts, Settling& settling) : parts_(parts), settling_(settling) {
  parts.sharing.log().for_each(kStagedInKey, [&](std::string_view key, std::string_view) {
    uint64_t digest = 0;
    key.substr(kStagedInKey.size()).copy(reinterpret_cast<char*>(&digest), sizeof digest);
    staged_in_.insert(digest);
  });
  Seats& seats = parts.seats;
  services_ = {seats.serve<Claim>(kClaimMethod, [this](const Claim& claim, Seat caller,
                                                       Incoming&) { return award(claim, caller); }),
               seats.serve<Follow>(
                   kFollowMethod, [this](const Follow& request, Seat, Incoming&) { return report(request); }),
               seats.serve<Done>(kDoneMethod, [this](const Done& done, Seat, Incoming&) {
                 hear(done);
                 return Nothing();
               })};
}

std::vector<Once::Bundle> Once::bundle(bool inward, const std::vector<Route>& routes) const {
  std::vector<Bundle> bundles;
  for (const Route& route : routes) {
    if (bundles.empty() || routes.size() <= kMaxBundles) bundles.emplace_back();
    Bundle& last = bundles.back();
    last.routes.push_back(route);
    last.digest = checksum(fmt::format("{1} {2} {3} {4} {5}{0}{6}", '\0', parts_.job_key, last.digest, inward,
                                       route.into, route.source, route.destination));
  }
  return bundles;
}

std::vector<Route> Once::run(const TransferContext& context, bool inward, const std::vector<Route>& routes,
                             const Copy& copy) {
  Attempt attempt{context, inward, copy, bundle(inward, without(routes, {}))};
  try {
    while (!context.tally.cancelled && !std::ranges::all_of(attempt.bundles, &Bundle::is_over))
      go_round(attempt);
  } catch (const Failure& failure) {
    const Route& first = std::ranges::find(attempt.bundles, false, &Bundle::is_over)->routes[0];
    if (!context.tally.cancelled) context.fail(first.source, first.destination, failure.what());
  }
  for (const Bundle& left : attempt.bundles) {
    if (!left.is_over) attempt.failed.insert(attempt.failed.end(), left.routes.begin(), left.routes.end());
  }
  const std::lock_guard lock(mutex_);
  for (auto& [digest, visit] : staged_out_) {  // A buffer that is kept may be used again.
    if (std::exchange(visit.had_ended, false) && visit.arrivals == parts_.arrivals)
      visit.changes = parts_.changes();
  }
  return attempt.failed;
}

void Once::go_round(Attempt& attempt) {
  Claim request;
  request.set_ticket(make_token());
  std::vector<Bundle*> open;
  for (Bundle& one : attempt.bundles) {
    one.is_over = one.is_over || is_done(one.digest);
    if (one.is_over) continue;
    open.push_back(&one);
    Claim::Item& item = *request.add_items();
    item.set_digest(one.digest);
    item.set_stale_ticket(one.stale_ticket);
  }
  if (open.empty()) return;

  std::map<std::pair<uint64_t, Seat>, std::vector<Bundle*>> by_run;
  {
    // Others may ask about the run as soon as it has been awarded anything.
    std::unique_lock lock(mutex_);
    runs_[request.ticket()].set_state(Outcome::AT_WORK);
    lock.unlock();
    const fs::Finally drop_unless_ended{[&] {
      const std::lock_guard again(mutex_);
      if (runs_[request.ticket()].state() != Outcome::ENDED) runs_.erase(request.ticket());
      ended_.notify_all();
    }};
    const Awards awards = claim(request, attempt);
    std::vector<Bundle*> own;
    for (int i = 0; i < awards.items_size(); ++i) {
      const Awards::Item& item = awards.items(i);
      open[i]->is_over = item.is_done();
      if (item.is_done()) continue;
      (item.ticket() == request.ticket() ? own : by_run[{item.ticket(), Seat(item.seat())}])
          .push_back(open[i]);
    }
    if (!own.empty()) lead(attempt, own, request.ticket());
  }
  for (const auto& [run, bundles] : by_run) follow(attempt, bundles, {run.second, run.first});
}

// Nothing is awarded if the lowest seat turns out to be lost.
Awards Once::claim(const Claim& request, const Attempt& attempt) {
  const Seat first = lowest(parts_.seats.all(), 1).at(0);
  try {
    auto awards = parts_.seats.call<Awards>(first, kClaimMethod, request,
                                            parts_.options(attempt.context.tally.cancelled));
    if (awards.items_size() != request.items_size()) throw Failure("a message between nodes is malformed");
    return awards;
  } catch (const SeatLost&) {
    return {};
  } catch (const CallFailure& failure) {
    throw Failure("the job's nodes agree on who does it through " + parts_.describe(first, failure));
  }
}

void Once::lead(Attempt& attempt, const std::vector<Bundle*>& bundles, uint64_t ticket) {
  Tally& tally = attempt.context.tally;
  std::vector<Route> routes;
  for (const Bundle* one : bundles) routes.insert(routes.end(), one->routes.begin(), one->routes.end());
  const size_t earlier_lines = tally.failures().size();
  const std::vector<Route> failed = attempt.copy(routes, ticket);
  if (tally.cancelled) return;
  attempt.failed.insert(attempt.failed.end(), failed.begin(), failed.end());

  const std::set<Route> missing(failed.begin(), failed.end());
  Outcome outcome;
  outcome.set_state(Outcome::ENDED);
  for (Bundle* one : bundles) {
    one->is_over = true;
    const bool has_failed =
        std::ranges::any_of(one->routes, [&](const Route& route) { return missing.contains(route); });
    has_failed ? outcome.add_failed(one->digest) : outcome.add_done(one->digest);
  }
  const std::vector<std::string> lines = tally.failures();
  for (size_t i = earlier_lines; i < lines.size(); ++i) outcome.add_lines(lines[i].substr(0, kMaxLineBytes));
  Done done;
  done.set_ticket(ticket);
  done.set_inward(attempt.inward);
  *done.mutable_digests() = outcome.done();
  if (!done.digests().empty()) tell(done);

  const std::lock_guard lock(mutex_);
  failed_.insert(outcome.failed().begin(), outcome.failed().end());
  runs_[ticket] = std::move(outcome);
}

// A node that comes late asks the lowest seat that is left about a stage-in. By the time that it asks about a
// stage-out, that one may have gone.
void Once::tell(const Done& done) {
  std::vector<Seat> seats = done.inward() ? lowest(parts_.seats.all(), kKeepers) : parts_.seats.living();
  if (std::ranges::count(seats, parts_.seats.own()) == 0) seats.push_back(parts_.seats.own());
  Seats::for_each(seats, [&](Seat seat) {
    try {
      parts_.seats.call<Nothing>(seat, kDoneMethod, done, {.deadline = parts_.deadline()});
    } catch (const CallFailure&) {
      return;  // At worst it copies again.
    }
  });
}

void Once::follow(Attempt& attempt, const std::vector<Bundle*>& bundles, Award award) {
  Tally& tally = attempt.context.tally;
  Follow request;
  request.set_ticket(award.ticket);
  Outcome outcome;
  bool has_waited = false;
  try {
    do {
      outcome =
          parts_.seats.call<Outcome>(award.seat, kFollowMethod, request, parts_.options(tally.cancelled));
      has_waited = has_waited || outcome.has_waited();
    } while (outcome.state() == Outcome::AT_WORK && !tally.cancelled);
  } catch (const SeatLost&) {
    outcome.Clear();
  } catch (const CallFailure& failure) {
    throw Failure("it is being copied by " + parts_.describe(award.seat, failure));
  }

  Done done;
  done.set_inward(true);
  if (attempt.inward) *done.mutable_digests() = outcome.done();
  hear(done);
  const size_t failed_before = attempt.failed.size();
  const std::lock_guard lock(mutex_);
  for (Bundle* one : bundles) {
    one->stale_ticket = award.ticket;
    // A node that knew of a failure is asking for another try.
    if (!has(outcome.failed(), one->digest) || (!failed_.insert(one->digest).second && !has_waited)) continue;
    one->is_over = true;
    attempt.failed.insert(attempt.failed.end(), one->routes.begin(), one->routes.end());
  }
  if (attempt.failed.size() == failed_before) return;
  const std::string label = parts_.label(award.seat);
  for (const std::string& line : outcome.lines()) tally.fail(fmt::format("{}: {}", label, line));
  if (outcome.lines().empty())
    attempt.context.fail(attempt.failed.back().source, attempt.failed.back().destination,
                         "it failed on " + label);
}

bool Once::is_done(uint64_t digest) {
  const std::lock_guard lock(mutex_);
  const auto found = staged_out_.find(digest);
  if (found == staged_out_.end()) return staged_in_.contains(digest);
  const Settling::Visit& visit = found->second;
  return (visit.had_ended && visit.arrivals == parts_.arrivals) || visit.changes == parts_.changes();
}

Awards Once::award(const Claim& claim, Seat caller) {
  const std::lock_guard lock(mutex_);
  Awards awards;
  for (const Claim::Item& item : claim.items()) {
    Award& standing = awards_[item.digest()];
    if (standing.ticket == 0 || standing.ticket == item.stale_ticket()) standing = {caller, claim.ticket()};
    Awards::Item& answer = *awards.add_items();
    answer.set_seat(fs::raw(standing.seat));
    answer.set_ticket(standing.ticket);
    answer.set_is_done(staged_in_.contains(item.digest()));
  }
  return awards;
}

Outcome Once::report(const Follow& request) {
  std::unique_lock lock(mutex_);
  const auto look = [&] { return runs_.contains(request.ticket()) ? runs_[request.ticket()] : Outcome(); };
  const bool has_waited = look().state() == Outcome::AT_WORK;
  ended_.wait_for(lock, kAnswerPeriod, [&] { return look().state() != Outcome::AT_WORK; });
  Outcome outcome = look();
  outcome.set_has_waited(has_waited);
  return outcome;
}

void Once::hear(const Done& done) {
  std::optional<Settling::Visit> visit = done.inward() ? std::nullopt : settling_.take_visit(done.ticket());
  if (visit && parts_.seats.progress() != Progress::kEnded) visit->had_ended = false;
  std::vector<LeaseLog::Change> changes;
  std::unique_lock lock(mutex_);
  for (const uint64_t digest : done.digests()) {
    if (visit) staged_out_[digest] = *visit;
    if (!done.inward() || !staged_in_.insert(digest).second) continue;
    changes.push_back(
        {std::string(kStagedInKey).append(reinterpret_cast<const char*>(&digest), sizeof digest), ""});
  }
  lock.unlock();
  if (changes.empty()) return;
  parts_.sharing.log().write(changes);
  parts_.sharing.log().sync();
}

}  // namespace headpond::services::stripes
