#include "services/sharing/seats/departure.h"

#include <fmt/format.h>

#include "services/base/text.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 100ms;
constexpr auto kTendPeriod = 1s;
constexpr auto kSeatTime = 2s, kFarewellTime = 5s;

bool is_stand_in(const Record& record) { return !record.failover.host.empty(); }

bool ends_with_job(const Record& record) {
  return !is_stand_in(record) && (record.ends_with_users || record.failover.linger_seconds != 0);
}

std::string laggard_of(const Outlook& outlook) {
  return outlook.laggard.empty() ? "another node" : outlook.laggard;
}

void add_message(Reply& reply, const std::string& message) {
  reply.message += (reply.message.empty() ? "" : "\n") + message;
}

}  // namespace

Outlook Departure::await(Progress progress, const std::function<void()>& tend) {
  const auto is_reached = [&](const Outlook& outlook) { return outlook.least >= progress; };
  for (Deadline next_tend = deadline_in(kTendPeriod);;) {
    Outlook outlook = seats_.watch(deadline_in(kTick), is_reached);
    if (is_reached(outlook) || is_interrupted_) return outlook;
    if (deadline_in({}) < next_tend) continue;
    tend();
    next_tend = deadline_in(kTendPeriod);
  }
}

void Departure::end_programs(const Record& record) {
  const uint32_t linger_seconds = record.failover.linger_seconds;
  if (linger_seconds != 0) seats_.set_silence(std::chrono::seconds(linger_seconds));
  // A short program may end before the others have even started. The long wait for them is made once.
  const bool is_patient = ends_with_job(record) && seats_.progress() == Progress::kRunning;
  const Deadline seated_by = deadline_in(is_patient ? seats_.patience() : kSeatTime);
  while (seats_.own() == Seat::kNone && deadline_in({}) < seated_by && !is_interrupted_)
    seats_.watch(deadline_in(kTick), [this](const Outlook&) { return seats_.own() != Seat::kNone; });

  // After a failure it stays as it is, since the others have stopped waiting.
  if (seats_.progress() == Progress::kRunning) seats_.set_progress(Progress::kEnded);
}

void Departure::await_others(const std::function<bool()>& gives_up) {
  const auto is_reached = [](const Outlook& outlook) { return outlook.least >= Progress::kEnded; };
  while (seats_.progress() != Progress::kRunning) {
    if (is_reached(seats_.watch(deadline_in(kTick), is_reached)) || is_interrupted_ || gives_up()) return;
  }
}

bool Departure::await_programs(const Record& record) {
  end_programs(record);
  const Outlook outlook = ends_with_job(record) ? await(Progress::kEnded, [] {}) : seats_.ask_around();
  if (outlook.least >= Progress::kEnded) return true;
  tried_ = Progress::kRunning;
  return false;
}

void Departure::explain_stay(const Record& record, Reply& reply) const {
  if (is_stand_in(record)) return;
  add_message(reply,
              fmt::format("the buffer {0} goes on serving the shared tree, since {1} has not stopped yet\n"
                          "It ends by itself once all have, and shared files are staged out then.\n"
                          "To give up its part of them now: headpond stop --discard {0}",
                          buffer_, laggard_of(outlook())));
}

void Departure::explain_exile(const std::string& log_path, Reply& reply) const {
  reply.exit_status = kExitStaging;
  add_message(reply,
              fmt::format("the buffer {0} could not join the nodes that it shares the tree with; see {1}\n"
                          "It is kept for its part of their files. Mend the cause, and kill its daemon "
                          "so that a new one joins them.\n"
                          "To give its part up: headpond stop --discard {0}",
                          buffer_, shell_quote(log_path)));
}

void Departure::note_stage_out(bool has_failed) {
  if (seats_.progress() == Progress::kGivenUp) return;
  seats_.set_progress(!has_failed ? Progress::kDone : is_last_try_ ? Progress::kGivenUp : Progress::kFailed);
}

bool Departure::await_stage_outs(const Record& record, bool has_reason, Reply& reply) {
  if (is_stand_in(record)) {
    // The first time, its host may be waiting for it with other stand-ins still to stage out.
    const Outlook outlook = seats_.watch(deadline_in(record.failover.kept ? kFarewellTime : 0s),
                                         [](const Outlook& now) { return now.least >= Progress::kFailed; });
    return outlook.is_over() && outlook.least == Progress::kDone;
  }
  seats_.ask_around();  // What it has heard may be of its own earlier failure.
  const Outlook outlook = await(Progress::kFailed, [&] { tend_(reply); });
  if (outlook.is_over() && outlook.least == Progress::kDone) return true;
  if (is_interrupted_ || (has_reason && outlook.silent.empty())) return false;
  reply.exit_status = kExitStaging;
  if (outlook.silent.empty()) {
    add_message(reply, fmt::format("shared files could not be staged out from {0}\n"
                                   "The buffer {1} is kept for its part of them, until that one has been "
                                   "stopped.\nTo give its part up: headpond stop --discard {1}",
                                   laggard_of(outlook), buffer_));
  } else {
    add_message(reply,
                fmt::format("cannot reach {0}, which may still need this node's part of the shared tree\n"
                            "The buffer {1} is kept for it. If it is gone for good:\n"
                            "  headpond lost --buffer {1} {0}; headpond stop {1}",
                            fmt::join(outlook.silent, " "), buffer_));
  }
  return false;
}

Outlook Departure::outlook() const {
  return seats_.watch({}, [](const Outlook&) { return true; });
}

std::vector<std::string> Departure::silent() const { return outlook().silent; }

bool Departure::may_go_on() {
  const Progress progress = seats_.progress();
  const auto is_due = [&](const Outlook& outlook) {
    if (progress == tried_ || is_last_try_ || is_interrupted_) return false;
    return progress == Progress::kEnded
               ? outlook.least >= Progress::kEnded
               : progress == Progress::kDone && outlook.is_over() && outlook.least == progress;
  };
  if (!is_due(seats_.watch(deadline_in(kTendPeriod), is_due)) || seats_.progress() != progress) return false;
  tried_ = progress;
  return true;
}

}  // namespace headpond::services
