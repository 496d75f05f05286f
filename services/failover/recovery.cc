// `headpond recover`: a stand-in's files and routes move to this buffer, and the stand-in goes.
#include <fmt/core.h>

#include <algorithm>

#include "fs/journal.h"
#include "services/buffer/routes.h"
#include "services/command/control.h"
#include "services/daemon/stager.h"
#include "services/failover/homes.h"
#include "services/failover/state.h"
#include "services/failover/will.h"
#include "services/replication/replication.h"

namespace headpond::services {

using namespace failover;
using namespace std::chrono_literals;

namespace {

constexpr int kMaxRounds = 4;
constexpr auto kIntroductionTime = 10s;

void inherit(const BufferParts& parts, const Bequest& bequest) {
  parts.update_record([&](Record& record) {
    std::vector<std::string>& marks = record.failover.predecessors;
    marks.insert(marks.end(), bequest.record.failover.predecessors.begin(),
                 bequest.record.failover.predecessors.end());
    record.failover.routes_unknown = record.failover.routes_unknown || bequest.record.failover.routes_unknown;
    record.changes_after_stage_in = UINT64_MAX;
    parts.stager.succeed(marks);
  });
  adopt_routes(parts, bequest.record.stage_out,
               without(bequest.record.failover.planned, parts.record().failover.planned));
  for (const SavedTransfer& saved : bequest.transfers) parts.stager.start(saved.order);
}

}  // namespace

Takeover Failover::State::find_stand_in(const std::string& node) {
  const auto find = [&](bool any_phase) -> std::optional<Takeover> {
    const News news = bulletin.news();
    for (const Takeover& one : news.takeovers()) {
      const bool is_named =
          (one.origin() == node || one.node() == node) && one.volume() != first_record.replication.volume;
      if (is_named && !one.recovered() && !one.host().empty() && one.phase() != Takeover::ENDED &&
          (any_phase || one.phase() == Takeover::REACHABLE))
        return one;
    }
    return std::nullopt;
  };
  // This buffer is the proof that the node's earlier one is lost.
  if (node == parts.group.name()) {
    if (const Reply reply = declare({node}); reply.exit_status != 0) throw Failure(reply.message);
    bulletin.note_returned();
  }
  for (const std::string& peer : parts.replication.candidates(node, kMaxReplicas)) {
    if (!find(true) && !is_lost(bulletin.news(), peer)) bulletin.try_call(peer);
  }
  for (const Deadline deadline = deadline_in(kIntroductionTime); deadline_in({}) < deadline;) {
    const std::optional<Takeover> takeover = find(true);
    if (!takeover) {
      throw Failure(fmt::format("no stand-in has files of {}\n{}", node,
                                node == parts.group.name() || is_lost(bulletin.news(), node)
                                    ? "They have been recovered or staged out, or no replica was whole."
                                    : "If it is lost, first run: headpond lost " + node));
    }
    if (bulletin.try_call(takeover->host()) && find(false)) return *find(false);
    std::this_thread::sleep_for(20ms);
  }
  throw Failure(
      fmt::format("the stand-in for {0} does not answer\nIf {1} is lost too, first run: headpond lost {1}",
                  node, find(true).value_or(Takeover()).host()));
}

Reply Failover::State::recover(const std::string& node, const Caller& caller) {
  const std::lock_guard lock(recovering);
  const Record before = parts.record();
  const auto refuse_if_used = [&](bool is_resumed) {
    if (is_resumed || parts.changes() == before.changes_after_stage_in) return;
    throw Failure(
        fmt::format("the buffer {} has files of its own, which those of {} could replace\n"
                    "Recover into a new buffer, or copy them to a directory with `headpond stage copy`.",
                    parts.home.name(), node));
  };
  refuse_if_used(before.failover.recovering != 0);
  const Takeover takeover = find_stand_in(node);
  refuse_if_used(before.failover.recovering == takeover.volume());
  parts.update_record([&](Record& record) { record.failover.recovering = takeover.volume(); });

  Reply reply;
  for (int round = 0; round < kMaxRounds; ++round) {
    const Message told = bulletin.call(takeover.node(), kReadWill, {}, kLongCall);
    parts.stager.run(
        {.stage_in = {{".", "."}}, .options = {.reach = Reach::kCopy, .from_node = takeover.node()}}, caller,
        reply);
    if (reply.exit_status != 0) {
      reply.message += "\nThe stand-in still has the files. Mend the cause, and recover again.";
      return reply;
    }
    // The stand-in and its replicas go only once this buffer's have all that they had.
    if (round == 0) inherit(parts, read_will(told.will()));
    update_will();
    if (const fs::Status status = fs::wait_for_replicas(parts.volume)) {
      throw Failure(
          fmt::format("the files are here, but this buffer's replicas lack them: {}\nThe stand-in is kept. "
                      "See `headpond status`, and recover again.",
                      error_text(status)),
          kExitStaging);
    }
    Message request;
    request.set_volume(takeover.volume());
    request.set_changes(told.changes());
    if (parts.seats != nullptr) {
      bulletin.call(takeover.node(), kRetire, {}, kLongCall);
    } else if (bulletin.call(takeover.host(), kDismiss, request, kLongCall).changes() != told.changes()) {
      continue;
    }
    parts.update_record([](Record& record) { record.failover.recovering = 0; });
    return reply;
  }
  throw Failure(fmt::format("a program keeps changing the buffer {} on {}\nEnd it, and recover again.",
                            takeover.buffer(), takeover.host()),
                kExitStaging);
}

// Other nodes know its inodes by their numbers, so its part of the shared tree cannot move.
void Failover::State::retire() {
  parts.update_record([](Record& record) {
    record.stage_out.clear();
    record.failover.planned.clear();
    record.failover.routes_unknown = false;
  });
  std::vector<uint64_t> ids;
  for (const SavedTransfer& saved : parts.home.read_transfers()) ids.push_back(saved.status.id);
  if (Reply unheard; !ids.empty()) parts.stager.cancel(ids, unheard);
  update_will();
  const News news = bulletin.news();
  if (const Takeover* known = find_takeover(news, first_record.replication.volume)) {
    Takeover recovered = *known;
    recovered.set_recovered(true);
    bulletin.note(recovered);
    bulletin.tell_everybody();
  }
}

uint64_t Failover::State::dismiss(uint64_t volume, uint64_t changes) {
  for (const Home& home : stand_ins_of(parts.home)) {
    const std::optional<Record> record = home.read_record();
    if (!record || record->replication.volume != volume) continue;
    const uint64_t now = bulletin.call(record->group.node, kReadWill, {}, kLongCall).changes();
    if (now != changes) return now;
    Control(home).stop(true);
  }
  const News news = bulletin.news();
  if (const Takeover* known = find_takeover(news, volume);
      known != nullptr && known->host() == parts.group.name()) {
    Takeover ended = *known;
    ended.set_phase(Takeover::ENDED);
    bulletin.note(ended);
    bulletin.tell_everybody();
  }
  return changes;
}

}  // namespace headpond::services
