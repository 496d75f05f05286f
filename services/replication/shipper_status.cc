// What a Shipper says of its chain.
#include <fmt/core.h>

#include "services/replication/shipper.h"

namespace headpond::services {
namespace {

constexpr const char* kFilling = "the replicas are being filled";

const char* state_of(const Roster::Seat& seat, const Link& link) {
  if (link.trouble == chain::SILENT) return "silent";
  if (link.trouble == chain::FULL) return "full";
  if (link.trouble == chain::REFUSED || link.trouble == chain::FENCED) return "refusing";
  return seat.counted && link.is_current ? "current" : "filling";
}

}  // namespace

std::string Shipper::why_stalled() const {
  if (roster_.is_fenced()) return "this volume has been taken over by another node";
  if (!error_.empty()) return error_;
  for (const Roster::Seat& seat : roster_.seats()) {
    const auto link = links_.find(seat.member.node);
    if (link != links_.end() && link->second.trouble != chain::DONE &&
        (seat.counted || !roster_.may_acknowledge()))
      return fmt::format("the replica on {} fails: {}", seat.member.node, link->second.error);
  }
  if (std::ranges::any_of(links_, [](const auto& link) { return link.second.keeps; })) return kFilling;
  if (roster_.may_acknowledge()) return "";
  if (!placement_) return "not all of the group's nodes have started";
  if (roster_.seats().size() >= (roster_.is_reduced() ? 1 : plan_.replicas)) return kFilling;
  if (roster_.is_reduced()) return "no node is left to hold a replica";
  return fmt::format("--replicas {} needs {} nodes, and the group has {}", plan_.replicas, plan_.replicas + 1,
                     group_.members().size());
}

bool Shipper::has_no_replica() const {
  const Lock lock(mutex_);
  return !roster_.is_fenced() &&
         (roster_.is_finished() || std::ranges::none_of(roster_.seats(), &Roster::Seat::counted));
}

ChainStatus Shipper::status() const {
  const Lock lock(mutex_);
  ChainStatus status{.acknowledged_cut = acknowledged_cut_,
                     .lag_bytes = unacknowledged_bytes_,
                     .sent_bytes = sent_bytes_,
                     .batches = batches_,
                     .error = why_stalled()};
  if (cutter_ != nullptr) {
    status.position = cutter_->position();
    // A change that only frees has no bytes yet, but is one.
    status.lag_bytes += std::max<uint64_t>(cutter_->backlog_bytes(), cutter_->has_changes() ? 1 : 0);
  }
  if (behind_since_)
    status.lag_seconds = std::chrono::duration<double>(Clock::now() - *behind_since_).count();
  const Link unknown;
  for (const Roster::Seat& seat : roster_.seats()) {
    const auto found = links_.find(seat.member.node);
    const Link& link = found == links_.end() ? unknown : found->second;
    status.members.push_back({seat.member.node, state_of(seat, link), seat.member.warm,
                              link.position.lineage == status.position.lineage ? link.position.cut : 0,
                              link.sent_bytes, link.error});
  }
  const auto count = [&](const char* state) {
    return std::ranges::count(status.members, state, &MemberStatus::state);
  };
  const bool is_forming = !roster_.is_reduced() && count("current") < plan_.replicas && error_.empty() &&
                          (!placement_ || count("current") + count("filling") == plan_.replicas);
  status.state = roster_.is_fenced()                 ? "fenced"
                 : roster_.is_finished()             ? "finished"
                 : is_forming                        ? "forming"
                 : !status.error.empty()             ? "stalled"
                 : count("current") < plan_.replicas ? "short"
                                                     : "whole";
  return status;
}

}  // namespace headpond::services
