// A buffer's end. Its replicas must outlast its stage-out, and so it must outlast that of the nodes whose
// replicas it holds.
#include <fmt/format.h>

#include <algorithm>

#include "fs/journal.h"
#include "services/base/text.h"
#include "services/command/control.h"
#include "services/daemon/log.h"
#include "services/failover/homes.h"
#include "services/failover/stand_in.h"
#include "services/failover/state.h"
#include "services/failover/will.h"
#include "services/replication/replication.h"

namespace headpond::services {

using namespace failover;
using namespace std::chrono_literals;

namespace {

constexpr auto kPause = 10ms;
constexpr auto kProbePeriod = 1s;

void add_message(Reply& reply, const std::string& message, int exit_status) {
  reply.message += (reply.message.empty() || message.empty() ? "" : "\n") + message;
  if (exit_status != 0) reply.exit_status = kExitStaging;
}

}  // namespace

void Failover::State::end_volume() {
  const ReplicationPlan& plan = first_record.replication;
  const bool is_fenced = parts.replication.is_fenced();
  if (!is_fenced) arbiter->end(name_of_volume(plan.volume), plan.epoch);
  parts.replication.finish();
  const News news = bulletin.news();
  const Takeover* known = find_takeover(news, plan.volume);
  if (is_fenced || known == nullptr || known->epoch() != plan.epoch) return;
  Takeover ended = *known;
  ended.set_phase(Takeover::ENDED);
  bulletin.note(ended);
  bulletin.try_call(first_record.failover.host);
}

void Failover::State::stop_stand_ins(std::set<std::string>& tried, Reply& reply) {
  for (const Home& home : stand_ins_of(parts.home)) {
    const Descriptor gate = home.lock_gate(false);  // One that is starting has it.
    const std::optional<Record> record = home.read_record();
    if (!record || !tried.insert(home.name()).second) continue;
    try {
      Control control(home);
      control.revive_if_dead();
      const bool is_superseded = control.status().value_or(BufferStatus{}).failover.superseded;
      const Reply stopped = control.stop(is_superseded);
      reply.totals += stopped.totals;
      const News news = bulletin.news();
      const Takeover* known = find_takeover(news, record->replication.volume);
      const bool is_old_news =
          record->shared && (record->failover.kept || (known != nullptr && known->recovered()));
      if (stopped.exit_status == 0 && !is_superseded && !is_old_news) {
        add_message(reply,
                    fmt::format("{} was lost, and was staged out from its replica on {}",
                                record->replication.origin, parts.group.name()),
                    0);
      }
      add_message(reply, stopped.message, stopped.exit_status);
    } catch (const Failure& failure) {
      add_message(reply, failure.what(), kExitStaging);
    }
  }
}

// Those that may yet be needed.
std::vector<HeldReplica> Failover::State::awaited_replicas() const {
  std::vector<HeldReplica> held = parts.replication.held();
  const News news = bulletin.news();
  std::erase_if(held, [&](const HeldReplica& replica) {
    Will its;
    const Takeover* last = find_takeover(news, replica.volume);
    const bool is_over = last != nullptr && (last->phase() == Takeover::ENDED ||
                                             (last->host().empty() && !replica.is_current(losses_in(news))));
    return is_over || (its.ParseFromString(replica.note) && its.ended());
  });
  return held;
}

// Returns the nodes that are silent, and whose files may be nowhere else. A buffer that is stopped by hand
// waits for none that answers: it takes other members into its chain.
std::vector<std::string> Failover::State::linger(std::set<std::string>& tried, Reply& reply) {
  const Record record = parts.record();
  const FailoverPlan& plan = record.failover;
  const bool waits = record.ends_with_users || plan.linger_seconds != 0;
  const std::chrono::seconds detection(plan.zookeeper.empty() ? 0 : 2 * plan.zookeeper_timeout_seconds);
  const std::chrono::seconds declaration(plan.linger_seconds != 0 ? plan.linger_seconds
                                                                  : record.replication.sync_timeout_seconds);
  const auto patience = detection + (waits && !plan.kept ? declaration : 0s);
  std::map<uint64_t, Deadline> heard;
  for (Deadline next_probe = deadline_in({}); !discarded; std::this_thread::sleep_for(kPause)) {
    // In this order, since a replica turns into a stand-in.
    const std::vector<HeldReplica> awaited = awaited_replicas();
    const bool is_idle = takeovers.is_idle();
    stop_stand_ins(tried, reply);
    if (awaited.empty() && is_idle) break;
    if (!is_idle || deadline_in({}) < next_probe) continue;

    std::vector<std::string> given_up;
    size_t settled = 0;
    for (const HeldReplica& replica : awaited) {
      const Deadline since = heard.try_emplace(replica.volume, deadline_in({})).first->second;
      const News news = bulletin.news();
      const Takeover* last = find_takeover(news, replica.volume);
      const bool has_moved = last != nullptr && !last->node().empty();
      const std::optional<Message> answer = bulletin.try_call(has_moved ? last->node() : replica.primary);
      if (answer && answer->volume() == replica.volume) {
        heard[replica.volume] = deadline_in({});
        settled += waits ? 0 : 1;
      } else if (deadline_in({}) - since >= patience) {
        ++settled;
        if (replica.is_current(losses_in(news)))
          given_up.push_back(has_moved ? last->host() : replica.primary);
      }
    }
    // A primary that was ending just then has dropped its replica by now.
    if (settled == awaited.size() && awaited_replicas().size() == settled && takeovers.is_idle())
      return given_up;
    next_probe = deadline_in(kProbePeriod);
  }
  return {};
}

// Removes those that another replica has made up for, or that have been given up.
bool Failover::State::holds_stranded_pool(Reply& reply) const {
  bool holds = false;
  const News news = bulletin.news();
  for (const Takeover& takeover : news.takeovers()) {
    for (const std::string& pool : stranded_pools(first_record.replication, takeover.volume())) {
      if (discarded || takeover.phase() != Takeover::BEGUN) {
        unlink(pool.c_str());
        continue;
      }
      holds = true;
      add_message(reply,
                  fmt::format("the stand-in for {0} did not start, so its files were not staged out\n"
                              "The buffer {1} on {2} is kept for them. To reach them:\n"
                              "  headpond start rescue --pool {3}\n"
                              "Afterwards, or to give them up: headpond stop --discard {1}",
                              takeover.origin(), parts.home.name(), parts.group.name(), shell_quote(pool)),
                  kExitStaging);
    }
  }
  return holds;
}

bool Failover::may_stage_out(Reply& reply) {
  const BufferParts& parts = state_->parts;
  // A node that was cut off may not have heard.
  const ChainStatus chain = parts.replication.chain();
  for (const MemberStatus& member : chain.members) state_->bulletin.try_call(member.node);
  // Should this node be lost in mid-drain, its stand-in then has all that was delivered.
  if (chain.state == "whole") std::ignore = fs::wait_for_replicas(parts.volume);
  if (parts.replication.is_fenced()) {
    std::set<std::string> tried;
    state_->stop_stand_ins(tried, reply);
    add_message(reply, state_->why_fenced(), kExitStaging);
    return false;
  }
  const FailoverPlan plan = parts.record().failover;
  if (!plan.host.empty()) adopt_routes(parts, {}, plan.planned);
  if (!plan.routes_unknown) return true;
  add_message(
      reply,
      fmt::format("the buffer {0} has a lost node's files, but the list of what to stage out was too long to "
                  "keep with them\nRun `headpond stage out --buffer {0} ...` for what you need, and then: "
                  "headpond stop --discard {0}",
                  parts.home.name()),
      kExitStaging);
  return false;
}

void Failover::stage_out_stand_ins(bool retries, Reply& reply) {
  std::set<std::string> passed;
  for (const Home& home : stand_ins_of(state_->parts.home)) {
    const Record record = home.read_record().value_or(Record());
    if (record.failover.kept || (!retries && !record.failed_stage_out.empty())) passed.insert(home.name());
  }
  state_->stop_stand_ins(passed, reply);
}

bool Failover::see_others_out(bool is_done, Reply& reply) {
  std::set<std::string> tried;
  if (is_done) state_->end_volume();
  state_->stop_stand_ins(tried, reply);
  if (!is_done) {
    // A buffer that is kept goes on holding its replicas, but Slurm's is about to lose its daemon.
    if (state_->parts.record().failover.linger_seconds == 0) return true;
    state_->has_ended = true;
    update_will();
  }
  const std::vector<std::string> silent = state_->linger(tried, reply);
  const std::lock_guard lock(state_->mutex);
  state_->silent = silent;
  const bool is_stranded = state_->holds_stranded_pool(reply);
  if (silent.empty()) return !is_stranded && !state_->discarded;
  add_message(
      reply,
      fmt::format("cannot reach {0}, whose files may now be only in replicas\n"
                  "The buffer {1} on {2} has staged its own out, and is kept for those. To stage them out:\n"
                  "  headpond lost --buffer {1} {0} && headpond stop {1}\n"
                  "To give them up: headpond stop --discard {1}",
                  fmt::join(silent, " "), state_->parts.home.name(), state_->parts.group.name()),
      kExitStaging);
  return false;
}

void Failover::discard() {
  state_->discarded = true;
  Reply unheard;
  state_->holds_stranded_pool(unheard);
  for (const Home& home : stand_ins_of(state_->parts.home)) {
    try {
      Control(home).stop(true);
    } catch (const Failure& failure) {
      write_log(failure.what());
    }
  }
  state_->end_volume();
}

}  // namespace headpond::services
