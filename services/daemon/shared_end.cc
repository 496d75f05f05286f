// The end of a buffer that has a shared tree. It holds a part of everybody's files, so it serves them until
// no node needs that any more. See docs/failover.md.
#include <algorithm>

#include "services/daemon/buffer.h"
#include "services/failover/seat_watch.h"
#include "services/sharing/seats/departure.h"

namespace headpond::services {
namespace {

bool is_shared(const Route& route) { return is_in_shared_tree(route.source); }

}  // namespace

void Buffer::prepare_shared_end() {
  if (replication_) {
    sharing_->log().skip_syncs_while([this] { return replication_->has_no_replica(); });
  } else if (group_) {
    seat_watch_ = std::make_shared<SeatWatch>(record().failover, home_, *group_, sharing_->seats());
  }
  departure_ = std::make_shared<Departure>(sharing_->seats(), home_.name(), [this](Reply& reply) {
    if (failover_) failover_->stage_out_stand_ins(false, reply);
  });
}

Reply Buffer::answer_for_seats(const FailoverRequest& request) {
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

Reply Buffer::stop_in_turn(Exclusive lock, const Caller& caller, Reply reply) {
  const bool have_all_ended = departure_->await_programs(record());
  if (departure_->is_interrupted()) return keep({}, reply);
  if (failover_ && !failover_->may_stage_out(reply)) {
    departure_->note_stage_out(true);
    return keep({}, reply);
  }
  const std::vector<Route> failed = stage_out_at_end(have_all_ended, caller, reply);
  const bool owes_shared = !have_all_ended || std::ranges::any_of(failed, is_shared);
  // The buffer may last for long yet, and what it has delivered must not be delivered again over later work.
  update_record([&](Record& record) {
    const auto is_done = [&](const Route& route) { return is_shared(route) ? !owes_shared : failed.empty(); };
    std::erase_if(record.stage_out, is_done);
    std::erase_if(record.failover.planned, is_done);
  });
  if (have_all_ended) departure_->note_stage_out(owes_shared);
  if (failover_) {
    failover_->update_will();
    failover_->stage_out_stand_ins(true, reply);
  }
  if (!have_all_ended) {
    if (failed.empty()) departure_->explain_stay(record(), reply);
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
