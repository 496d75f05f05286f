#include "services/buffer/protocol.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <nlohmann/json.hpp>

#include "fs/staging_bridge.h"
#include "services/base/descriptor.h"
#include "services/base/failure.h"

namespace headpond::fs {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Activity, bytes_delegated, reads, writes, bytes_read,
                                                bytes_written, opens, creates, removes, renames,
                                                other_changes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, lineage, cut)
}  // namespace headpond::fs

namespace headpond::services {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Route, source, destination, into)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(FailoverPlan, zookeeper, zookeeper_timeout_seconds, directory,
                                                planned, linger_seconds, predecessors, recovering, kept, host,
                                                host_buffer, routes_unknown)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(FailoverRequest, verb, nodes, planned, linger_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(StandInStatus, origin, host, node, buffer, mount, epoch,
                                                takeover_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(FailoverStatus, detection, fenced, superseded, lost, silent,
                                                stand_ins)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(GroupPlan, directory, host_file, node, domain, secret_file,
                                                transport, listen, share, total, optional, guest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(GroupStatus, node, address, transport, rendezvous, members,
                                                is_formed, refusals)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ChainMember, node, warm, admitted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ReplicationPlan, replicas, optimistic, warm,
                                                sync_timeout_seconds, directory, warm_directory, prefault,
                                                volume, origin, host, epoch, base, inherited)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(HeldReplica, volume, origin, primary, epoch, fence, pool,
                                                warm, size_bytes, used_bytes, position, whole, received_bytes,
                                                error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(MemberStatus, node, state, warm, cut, sent_bytes, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ChainStatus, state, members, position, acknowledged_cut,
                                                lag_bytes, lag_seconds, sent_bytes, batches, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(PersistentUse, name, read_only, store, pool, commit_command,
                                                buffer, mount)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(MonitorPlan, metrics, optional, address, summary)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Staged, files, bytes, nanoseconds, failed_transfers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Usage, peak_used_bytes, staged)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SharingStatus, seat, messages_sent, messages_received,
                                                leases_granted, leases_recalled, leases_lent, copies,
                                                publications, remote_bytes_read, bytes_served, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SpillPlan, directory, file, temporary)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SpillStatus, file, spilled_bytes, room_bytes, bytes_out,
                                                bytes_in)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Record, pool, size_bytes, force_flush, mount, mount_mode,
                                                fuse, bandwidth, job, started_ns, ends_with_users, staged_in,
                                                changes_after_stage_in, stage_out, failed_stage_out, failure,
                                                group, failover, replication, persistent, beside, gate,
                                                profiling, monitor, shared, spill)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TransferOptions, verify, dry_run, watch, keep, bandwidth,
                                                include, exclude, reach, from_node, to_node)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, stage_in, stage_out, options)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Request, verb, stage_in, stage_out, prefault, lasting,
                                                discard, options, background, transfers, progress, failover,
                                                record_only)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TransferTotals, files, skipped, directories, bytes, failed, done_bytes,
                                   total_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TransferStatus, id, state, direction, route, routes, totals, seconds,
                                   error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedTransfer, status, order, told)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(BufferStatus, name, state, record, pid, medium, used_bytes,
                                                activity, transfers, group, failover, chain, held,
                                                retained_bytes, usage, sharing, spill)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, exit_status, message, stopped, totals, status, transfers,
                                   would_copy, is_progress)

namespace {

constexpr uint32_t kMark = 0x444e5048;  // "HPND".

bool receive_all(int socket, char* bytes, size_t size) {
  while (size > 0) {
    const ssize_t count = uninterrupted([&] { return recv(socket, bytes, size, 0); });
    if (count <= 0) return false;
    bytes += count;
    size -= count;
  }
  return true;
}

void check_length(size_t length) {
  if (length > kMaxMessageBytes) {
    throw Failure(
        fmt::format("a control message of {} bytes is over the limit of {}", length, kMaxMessageBytes));
  }
}

}  // namespace

template <typename Message>
std::string encode(const Message& message) {
  std::string bytes;
  nlohmann::json::to_msgpack(message, bytes);
  return bytes;
}

template <typename Message>
Message decode(std::string_view bytes) {
  try {
    return nlohmann::json::from_msgpack(bytes).get<Message>();
  } catch (const nlohmann::json::exception& error) {
    throw Failure(std::string("malformed control data: ") + error.what());
  }
}

template std::string encode(const Record&);
template std::string encode(const Request&);
template std::string encode(const Reply&);
template std::string encode(const SavedTransfers&);
template SavedTransfers decode(std::string_view);
template Record decode(std::string_view);
template Request decode(std::string_view);
template Reply decode(std::string_view);

bool send_message(int socket, std::string_view bytes) {
  check_length(bytes.size());
  const fs::MessageHeader header{kMark, kProtocolVersion, static_cast<uint32_t>(bytes.size())};
  const std::string whole = std::string(reinterpret_cast<const char*>(&header), sizeof header).append(bytes);
  for (std::string_view rest = whole; !rest.empty();) {
    const ssize_t count = uninterrupted([&] { return send(socket, rest.data(), rest.size(), MSG_NOSIGNAL); });
    if (count < 0) return false;
    rest.remove_prefix(count);
  }
  return true;
}

std::optional<std::string> receive_message(int socket) {
  bool is_staging_call = false;
  return receive_message(socket, is_staging_call);
}

std::optional<std::string> receive_message(int socket, bool& is_staging_call) {
  fs::MessageHeader header{};
  if (!receive_all(socket, reinterpret_cast<char*>(&header), sizeof header)) return std::nullopt;
  is_staging_call = header.mark == fs::kStagingCallMark;
  const uint32_t version = is_staging_call ? fs::kStagingCallVersion : kProtocolVersion;
  if (header.mark != kMark && !is_staging_call)
    throw Failure("the peer does not speak Headpond's control protocol");
  if (header.version != version) {
    throw Failure(
        fmt::format("the peer speaks version {} of the control protocol, not {}\nUse the headpond that "
                    "started the buffer.",
                    header.version, version));
  }
  check_length(header.length);
  std::string bytes(header.length, '\0');
  if (!receive_all(socket, bytes.data(), bytes.size())) return std::nullopt;
  return bytes;
}

}  // namespace headpond::services
