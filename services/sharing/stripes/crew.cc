#include "services/sharing/stripes/crew.h"

#include <future>

#include "services/base/failure.h"
#include "services/spread/tree.h"

namespace headpond::services::stripes {
namespace {

using namespace std::chrono_literals;

constexpr size_t kRangesAtOnce = 40'000;  // At twenty bytes each, they fit a message.
constexpr size_t kWaitingAtOnce = 8;      // With more nodes, each question waits less.
constexpr auto kTimeToCallOff = 2s;

}  // namespace

struct Crew::Hand {
  enum class State { kAtWork, kDone, kBlind, kFailed };

  Ranges ranges;
  State state = State::kAtWork;
  size_t next = 0;     // The first range of the share that it has, or is to get.
  uint64_t token = 0;  // 0 if it has none.
  Standing last;       // Of that share.
  uint64_t done_bytes = 0;
  Witness witness;
  Witness bait;
};

Status Crew::run(Shares shares, bool only_compares) {
  model_.set_only_compares(only_compares);
  const Ranges own = std::move(shares[parts_.seats.own()]);
  shares.erase(parts_.seats.own());
  std::map<Seat, Hand> hands;
  for (auto& [seat, ranges] : shares) {
    hands[seat] = {std::move(ranges), blind_.contains(seat) ? Hand::State::kBlind : Hand::State::kAtWork};
  }
  if (!model_.inward() && !only_compares && model_.old_bytes() > 0) fail(lay_baits(hands));
  std::future<void> here = std::async(std::launch::async, [&] { fail(copy_here(own)); });
  see_through(hands);
  here.get();

  const TransferContext& context = file_.item.context();
  context.to.drop_cache(file_.handles.draft);
  for (const auto& [seat, hand] : hands) {
    if (status_ == kChanged && hand.token != 0 && !context.tally.cancelled) {
      status_ = Stripes::kCounted;
      file_.item.fail("it changed while it was being copied, and " + parts_.label(seat) + " does not answer");
    }
    if (stopped_ || (hand.state == Hand::State::kDone && bears_witness(hand))) continue;
    blind_.insert(seat);
    file_.advance(-hand.done_bytes);
    fail(copy_here(hand.ranges));
  }
  return status_;
}

void Crew::see_through(std::map<Seat, Hand>& hands) {
  for (;;) {
    std::vector<Seat> busy;
    for (const auto& [seat, hand] : hands) {
      if (hand.state == Hand::State::kAtWork) busy.push_back(seat);
    }
    if (busy.empty()) return;
    if (file_.item.context().tally.cancelled) fail(ECANCELED);
    if (stopped_) return Seats::for_each(busy, [&](Seat seat) { call_off(seat, hands.at(seat)); });
    const auto wait = kAnswerPeriod / static_cast<int>(1 + busy.size() / kWaitingAtOnce);
    Seats::for_each(busy, [&](Seat seat) { ask(seat, hands.at(seat), wait); });
  }
}

void Crew::ask(Seat seat, Hand& hand, std::chrono::milliseconds wait) {
  Poll poll;
  if (hand.token == 0) {
    hand.token = make_token();
    hand.last.Clear();
    Share& share = *poll.mutable_share() = model_;
    uint64_t end = 0;
    for (size_t i = hand.next; i < std::min(hand.next + kRangesAtOnce, hand.ranges.size()); ++i) {
      share.add_steps(hand.ranges[i].start - end);
      share.add_steps(hand.ranges[i].end - hand.ranges[i].start);
      end = hand.ranges[i].end;
    }
  }
  poll.set_token(hand.token);
  poll.set_wait_milliseconds(wait.count());
  const std::atomic<bool>& cancelled = file_.item.context().tally.cancelled;
  const CallOptions options{.deadline = parts_.deadline(), .abandon = [&] { return cancelled || stopped_; }};
  try {
    if (const std::lock_guard lock(silences_.mutex); silences_.seats.contains(seat))
      throw CallFailure(CallFailure::Kind::kTimedOut, "it does not answer");
    hear(seat, parts_.seats.call<Standing>(seat, kPollMethod, poll, options), hand);
  } catch (const Failure& failure) {
    if (cancelled || stopped_) return;
    if (std::chrono::steady_clock::now() >= options.deadline) {
      const std::lock_guard lock(silences_.mutex);
      silences_.seats.insert(seat);
    }
    // What it was to bring in can still be had from the source.
    const bool can_replace = model_.inward() && !model_.only_compares() && parts_.seats.is_lost(seat);
    hand.state = can_replace ? Hand::State::kBlind : Hand::State::kFailed;
    if (!can_replace) fail(Stripes::kCounted, "part of it is on " + parts_.describe(seat, failure));
  }
}

void Crew::hear(Seat seat, const Standing& standing, Hand& hand) {
  Tally& tally = file_.item.context().tally;
  const uint64_t done = standing.done_bytes() - hand.last.done_bytes();  // A new daemon takes it back.
  const uint64_t written =
      std::max(standing.written_bytes(), hand.last.written_bytes()) - hand.last.written_bytes();
  hand.done_bytes += done;
  file_.advance(done);
  tally.bytes += written;
  tally.foreign_bytes += written;
  hand.last = standing;
  if (standing.was_mapped()) has_met_mapping_ = true;

  const Status status = standing.status();
  if (standing.state() == Standing::AT_WORK) return;
  hand.token = 0;
  if (standing.state() == Standing::DONE) {
    if (hand.witness.bytes.empty()) hand.witness = {standing.witness_offset(), standing.witness()};
    hand.next += kRangesAtOnce;
    if (hand.next >= hand.ranges.size()) hand.state = Hand::State::kDone;
  } else if (standing.state() == Standing::BLIND) {
    hand.state = Hand::State::kBlind;
  } else if (standing.state() != Standing::UNKNOWN) {
    hand.state = Hand::State::kFailed;
    if (status == kChanged || status == kMismatch) return fail(status);
    fail(Stripes::kCounted, "on " + parts_.label(seat) + ": " + error_text(status));
  }
}

void Crew::call_off(Seat seat, Hand& hand) const {
  Poll poll;
  poll.set_token(hand.token);
  poll.set_cancel(true);
  poll.set_wait_milliseconds(kAnswerPeriod.count());
  // The next round writes to the same draft, so a node that is slow to stop must be waited for.
  const CallOptions options{.deadline = file_.item.context().tally.cancelled ? deadline_in(kTimeToCallOff)
                                                                             : parts_.deadline()};
  try {
    while (hand.token != 0) {
      if (parts_.seats.call<Standing>(seat, kPollMethod, poll, options).state() != Standing::AT_WORK)
        hand.token = 0;
    }
  } catch (const Failure&) {
    return;  // It gives up by itself, or when it gets its next share of this draft.
  }
}

// An old draft may have a witness's bytes already. So each share is spoilt, for its node to mend.
Status Crew::lay_baits(std::map<Seat, Hand>& hands) const {
  Store& to = file_.item.context().to;
  for (auto& [seat, hand] : hands) {
    if (hand.ranges.empty()) continue;
    const Store::Range first = hand.ranges[0];
    const uint64_t token = make_token();
    const size_t size = std::min<uint64_t>(sizeof token, first.end - first.start);
    hand.bait = {first.start, std::string(reinterpret_cast<const char*>(&token), size)};
    if (const Status status = write_exactly(to, file_.handles.draft, hand.bait.bytes, first.start))
      return status;
  }
  return hands.empty() ? 0 : to.sync(file_.handles.draft);
}

bool Crew::is_in_draft(const Witness& witness) const {
  std::string found(witness.bytes.size(), '\0');
  return read_exactly(file_.item.context().to, file_.handles.draft, found, witness.offset) == 0 &&
         found == witness.bytes;
}

// A file of the same name and number there may still be another, as under an overlay.
bool Crew::bears_witness(const Hand& hand) const {
  return is_in_draft(hand.witness) && (hand.bait.bytes.empty() || !is_in_draft(hand.bait));
}

Status Crew::copy_here(const Ranges& ranges) {
  return copy_share({file_.item.context(), file_.handles, model_.only_compares(), stopped_, file_.advance},
                    ranges);
}

void Crew::fail(Status status, const std::string& cause) {
  if (status == 0 || stopped_.exchange(true)) return;
  status_ = status;
  if (!cause.empty()) file_.item.fail(cause);
}

}  // namespace headpond::services::stripes
