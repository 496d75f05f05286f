// The end of a buffer that has a shared tree. It holds a part of everybody's files, so it serves them until
// no node needs that any more. See docs/failover.md.
#include <algorithm>

#include "services/base/failure.h"
#include "services/buffer/routes.h"
#include "services/daemon/buffer.h"
#include "services/failover/seat_watch.h"
#include "services/sharing/seats/departure.h"

namespace headpond::services {
namespace {

constexpr const char* kDiscarded =
    "the buffer was discarded while it waited for other nodes, and nothing was staged out";

}  // namespace

void Buffer::prepare_shared_end() {
  if (group_ && !replication_)
    seat_watch_ = std::make_shared<SeatWatch>(record().failover, home_, *group_, sharing_->seats());
  departure_ = std::make_shared<Departure>(sharing_->seats(), home_.name(), [this](Reply& reply) {
    if (failover_) failover_->stage_out_stand_ins(false, reply);
  });
}

Reply Buffer::answer_for_seats(const FailoverRequest& request, const Caller& caller) {
  Reply reply;
  switch (request.verb) {
    case FailoverVerb::kDeclare:
      if (!seat_watch_) throw Failure("this buffer is in no group");
      seat_watch_->declare(request.nodes);
      break;
    case FailoverVerb::kRecover: throw Failure("this buffer has no replicas");
    case FailoverVerb::kPlan:
      update_record([&](Record& record) { record.failover.linger_seconds = request.linger_seconds; });
      break;
    case FailoverVerb::kAwaitPrograms:
      departure_->make_last_try();
      departure_->await_programs(record());
      break;
    case FailoverVerb::kGiveUp: departure_->give_up(); break;
    case FailoverVerb::kEndPrograms:
      stopping_ = true;
      departure_->end_programs(record());
      break;
    case FailoverVerb::kAwaitOthers:
      departure_->await_others(caller.has_gone);
      if (departure_->is_interrupted()) throw Failure(kDiscarded, kExitStaging);
      break;
  }
  reply.status = status();
  return reply;
}

void Buffer::add_seats_to(FailoverStatus& status) const {
  if (seat_watch_) status = seat_watch_->status();
  for (const std::string& node : departure_->silent()) {
    if (std::ranges::count(status.silent, node) == 0) status.silent.push_back(node);
  }
}

void Buffer::admit_rank() {
  ++arrivals_;
  stopping_ = false;
  sharing_->seats().set_progress(Progress::kRunning);
}

void Buffer::interrupt_shared_end() {
  departure_->interrupt();
  if (failover_ && failover_->asks_for_successor()) keeps_seat_ = true;
}

Reply Buffer::stop_in_turn(Exclusive lock, const Caller& caller, Reply reply) {
  const bool is_exile = !group_ && record().group.is_wanted() && !sharing_->seats().followers(1).empty();
  const bool have_all_ended = departure_->await_programs(record()) && !is_exile;
  if (departure_->is_interrupted()) {
    reply.exit_status = kExitStaging;
    reply.message = kDiscarded;
    return keep({}, reply);
  }
  if (failover_ && !failover_->may_stage_out(reply)) {
    departure_->note_stage_out(true);
    return keep({}, reply);
  }
  const std::vector<Route> failed = stage_out_at_end(have_all_ended, caller, reply);
  const auto is_shared = [this](const Route& route) { return stager_->is_shared(route); };
  const bool owes_shared = !have_all_ended || std::ranges::any_of(failed, is_shared);
  // The buffer may last for long yet, and what it has delivered must not be delivered again over later work.
  // Following a link may call another node, so that is not done under the record's lock.
  const auto done_among = [&](std::vector<Route> routes) {
    std::erase_if(routes,
                  [&](const Route& route) { return is_shared(route) ? owes_shared : !failed.empty(); });
    return routes;
  };
  const Record before = record();
  const std::vector<Route> delivered = done_among(before.stage_out);
  const std::vector<Route> unplanned = done_among(before.failover.planned);
  update_record([&](Record& record) {
    record.stage_out = without(record.stage_out, delivered);
    record.failover.planned = without(record.failover.planned, unplanned);
  });
  if (have_all_ended) departure_->note_stage_out(owes_shared);
  if (failover_) {
    failover_->update_will();
    failover_->stage_out_stand_ins(true, reply);
  }
  if (!have_all_ended) {
    if (is_exile) {
      departure_->explain_exile(home_.log_path(), reply);
    } else if (failed.empty()) {
      departure_->explain_stay(record(), reply);
    }
    return keep(failed, reply);
  }
  const bool may_go = departure_->await_stage_outs(record(), !failed.empty(), reply) && failed.empty() &&
                      (!failover_ || failover_->see_others_out(true, reply));
  return may_go ? remove(std::move(lock), reply) : keep(failed, reply);
}

Reply Buffer::stop_after_others() {
  started_.wait();
  const auto is_waiting = [this] {
    return departure_ && (record_.failover.kept || !record_.failed_stage_out.empty());
  };
  for (std::unique_lock watching(record_mutex_);; watching.lock()) {
    record_changed_.wait(watching, is_waiting);
    watching.unlock();
    const bool may_go_on = departure_->may_go_on();
    Exclusive lock(lifecycle_, std::defer_lock);
    if (may_go_on) {
      lock.lock();
      if (sharing_->seats().progress() != Progress::kRunning) return stop(std::move(lock), false);
    } else if (Reply unheard; failover_ && lock.try_lock()) {
      failover_->stage_out_stand_ins(false, unheard);
    }
  }
}

}  // namespace headpond::services
