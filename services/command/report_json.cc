#include "services/command/report_json.h"

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/gate.h"

namespace headpond::services::reporting {
namespace {

Json json_of_replication(const BufferStatus& status) {
  const ReplicationPlan& plan = status.record.replication;
  const ChainStatus& chain = status.chain;
  if (chain.state.empty()) return {};
  return {{"replicas", plan.replicas},
          {"mode", mode_name(plan)},
          {"volume", fmt::format("{:016x}", plan.volume)},
          {"epoch", plan.epoch},
          {"state", chain.state},
          {"members", json_of(chain.members)},
          {"cut", chain.position.cut},
          {"acknowledged_cut", chain.acknowledged_cut},
          {"lag_bytes", chain.lag_bytes},
          {"lag_seconds", chain.lag_seconds},
          {"sent_bytes", chain.sent_bytes},
          {"batches", chain.batches},
          {"error", text_or_null(chain.error)},
          {"held", json_of(status.held)}};
}

Json json_of_persistent(const BufferStatus& status) {
  const PersistentUse& use = status.record.persistent;
  if (use.name.empty()) return {};
  return {{"name", use.name},
          {"mode", mode_name(use)},
          {"retained_bytes", status.pid != 0 ? Json(status.retained_bytes) : Json()}};
}

Json json_of_sharing(const BufferStatus& status) {
  if (!status.record.shared) return {};
  const SharingStatus& sharing = status.sharing;
  const auto count = [&](uint64_t number) { return status.pid != 0 ? Json(number) : Json(); };
  return {{"path", shared_path(status.record.mount)},
          {"seat", sharing.seat != 0 ? Json(sharing.seat) : Json()},
          {"messages_sent", count(sharing.messages_sent)},
          {"messages_received", count(sharing.messages_received)},
          {"leases_granted", count(sharing.leases_granted)},
          {"leases_recalled", count(sharing.leases_recalled)},
          {"leases_lent", count(sharing.leases_lent)},
          {"copies", count(sharing.copies)},
          {"publications", count(sharing.publications)},
          {"remote_bytes_read", count(sharing.remote_bytes_read)},
          {"bytes_served", count(sharing.bytes_served)},
          {"error", text_or_null(sharing.error)}};
}

}  // namespace

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json json_of(const Route& route) { return {{"source", route.source}, {"destination", route.destination}}; }

Json json_of(const TransferTotals& totals) {
  return {{"files", totals.files},
          {"skipped", totals.skipped},
          {"directories", totals.directories},
          {"bytes", totals.bytes},
          {"failed", totals.failed}};
}

Json json_of(const TransferStatus& transfer) {
  const TransferTotals& totals = transfer.totals;
  const bool measured = totals.total_bytes != 0 || transfer.state == TransferState::kDone;
  Json value = {{"id", transfer.id}, {"state", name_of(transfer.state)}, {"direction", transfer.direction}};
  value.update(json_of(transfer.route));
  value["routes"] = transfer.routes;
  value.update(json_of(totals));
  value["done_bytes"] = totals.done_bytes;
  value["total_bytes"] = measured ? Json(totals.total_bytes) : Json();
  value["seconds"] = transfer.seconds;
  value["error"] = text_or_null(transfer.error);
  return value;
}

Json json_of(const fs::Activity& activity) {
  return {{"reads", activity.reads},
          {"writes", activity.writes},
          {"bytes_read", activity.bytes_read},
          {"bytes_written", activity.bytes_written},
          {"bytes_delegated", activity.bytes_delegated},
          {"opens", activity.opens},
          {"creates", activity.creates},
          {"removes", activity.removes},
          {"renames", activity.renames},
          {"other_changes", activity.other_changes}};
}

Json json_of(const Usage& usage) {
  Json value = Json::object();
  for (const auto& [direction, sum] : usage.staged) {
    value[direction] = {{"files", sum.files},
                        {"bytes", sum.bytes},
                        {"seconds", sum.nanoseconds / 1e9},
                        {"failed_transfers", sum.failed_transfers}};
  }
  return value;
}

Json json_of(const Rates& rates) {
  return {{"interval_seconds", rates.seconds},
          {"bytes_read", rates.bytes_read},
          {"bytes_written", rates.bytes_written},
          {"operations", rates.operations},
          {"bytes_staged_in", rates.bytes_staged_in},
          {"bytes_staged_out", rates.bytes_staged_out},
          {"bytes_replicated", rates.bytes_replicated},
          {"messages", rates.messages},
          {"remote_bytes_read", rates.remote_bytes_read},
          {"bytes_served", rates.bytes_served},
          {"bytes_spilled_out", rates.bytes_spilled_out},
          {"bytes_spilled_in", rates.bytes_spilled_in}};
}

Json json_of(const GroupStatus& group) {
  if (group.node.empty()) return {};
  return {{"node", group.node},
          {"nodes", group.members != 0 ? Json(group.members) : Json()},
          {"formed", group.is_formed},
          {"rendezvous", group.rendezvous},
          {"transport", group.transport},
          {"address", group.address},
          {"refused_requests", group.refusals}};
}

Json json_of(const MemberStatus& member) {
  return {{"node", member.node}, {"state", member.state},           {"warm", member.warm},
          {"cut", member.cut},   {"sent_bytes", member.sent_bytes}, {"error", text_or_null(member.error)}};
}

const char* state_of(const HeldReplica& replica) {
  return replica.fence > replica.epoch ? "fenced" : replica.whole ? "whole" : "filling";
}

Json json_of(const HeldReplica& replica) {
  return {{"volume", fmt::format("{:016x}", replica.volume)},
          {"origin", replica.origin},
          {"primary", replica.primary},
          {"state", state_of(replica)},
          {"epoch", replica.epoch},
          {"cut", replica.position.cut},
          {"pool", replica.pool},
          {"warm", replica.warm},
          {"size_bytes", replica.size_bytes},
          {"used_bytes", replica.used_bytes},
          {"received_bytes", replica.received_bytes},
          {"error", text_or_null(replica.error)}};
}

Json json_of(const StandInStatus& stand_in) {
  return {{"origin", stand_in.origin},
          {"host", stand_in.host},
          {"node", stand_in.node},
          {"buffer", stand_in.buffer},
          {"mount", stand_in.mount},
          {"epoch", stand_in.epoch},
          {"takeover_seconds", stand_in.takeover_seconds}};
}

const char* mode_name(const PersistentUse& use) { return use.read_only ? "ro" : "rw"; }

Json json_of(const PersistentUse& use) {
  return {{"name", use.name}, {"mode", mode_name(use)}, {"buffer", use.buffer}, {"mount", use.mount}};
}

const char* mode_name(const ReplicationPlan& plan) { return plan.optimistic ? "optimistic" : "pessimistic"; }

Json json_of(const FailoverStatus& failover) {
  if (failover.detection.empty()) return {};
  return {{"detection", failover.detection},
          {"lost", failover.lost},
          {"silent", failover.silent},
          {"stand_ins", json_of(failover.stand_ins)}};
}

Json json_of(const SpillStatus& spill) {
  if (spill.file.empty()) return {};
  return {{"file", spill.file},
          {"spilled_bytes", spill.spilled_bytes},
          {"room_bytes", spill.room_bytes},
          {"bytes_out", spill.bytes_out},
          {"bytes_in", spill.bytes_in}};
}

std::string metrics_url(const BufferStatus& status) {
  const std::string& address = status.record.monitor.address;
  return status.pid == 0 || address.empty() ? "" : "http://" + address + "/metrics";
}

Json json_of(const BufferStatus& status) {
  const bool served = status.pid != 0;
  return {{"name", status.name},
          {"state", status.state},
          {"pid", served ? Json(status.pid) : Json()},
          {"mount", status.record.mount},
          {"fuse", status.record.fuse},
          {"gate", why_no_gate(status.record.gate) == nullptr},
          {"pool", status.record.pool},
          {"medium", text_or_null(status.medium)},
          {"size_bytes", status.record.size_bytes},
          {"used_bytes", served ? Json(status.used_bytes) : Json()},
          {"peak_used_bytes", served ? Json(status.usage.peak_used_bytes) : Json()},
          {"operations", served ? json_of(status.activity) : Json()},
          {"staged", served ? json_of(status.usage) : Json()},
          {"spill", json_of(status.spill)},
          {"metrics", text_or_null(metrics_url(status))},
          {"persistent", json_of_persistent(status)},
          {"beside", json_of(status.record.beside)},
          {"group", json_of(status.group)},
          {"shared", json_of_sharing(status)},
          {"replication", json_of_replication(status)},
          {"failover", json_of(status.failover)},
          {"transfers", json_of(status.transfers)},
          {"stage_out", json_of(status.record.stage_out)},
          {"error", text_or_null(status.record.failure)}};
}

Json json_of(const Reply& reply) {
  Json value = json_of(reply.totals);
  value["stopped"] = reply.stopped;
  value["error"] = text_or_null(reply.exit_status != 0 ? reply.message : "");
  return value;
}

}  // namespace headpond::services::reporting
