#include "services/command/report.h"

#include <fmt/core.h>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/gate.h"
#include "services/command/report_json.h"

namespace headpond::services {
namespace {

using namespace reporting;

// JSON cannot hold bytes that are not UTF-8, so they become U+FFFD.
void print(const Json& value, int indent = 2) {
  fmt::print("{}\n", value.dump(indent, ' ', false, Json::error_handler_t::replace));
}

std::string counted(uint64_t count, const char* one, const char* many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string text_of(const Route& route) {
  return shell_quote(route.source) + " to " + shell_quote(route.destination);
}

std::string text_of(const TransferTotals& totals) {
  return fmt::format("{}, {}, {}{}", counted(totals.files, "file", "files"),
                     counted(totals.directories, "directory", "directories"), format_size(totals.bytes),
                     totals.skipped == 0 ? "" : fmt::format("; {} unchanged", totals.skipped));
}

std::string text_of(const TransferStatus& transfer) {
  return fmt::format(
      "{} {} {} {}{}: {}", transfer.id, name_of(transfer.state), transfer.direction, text_of(transfer.route),
      transfer.routes > 1 ? fmt::format(" and {} more", transfer.routes - 1) : "", text_of(transfer.totals));
}

std::string text_of(const StandInStatus& stand_in) {
  return fmt::format("{}'s files are on {}, in the buffer {} at {}", stand_in.origin, stand_in.host,
                     stand_in.buffer, shell_quote(stand_in.mount));
}

void print_field(const char* name, const std::string& value) { fmt::print("{:<11} {}\n", name, value); }

void print_persistent(const BufferStatus& status) {
  if (const PersistentUse& use = status.record.persistent; !use.name.empty()) {
    print_field("persistent", use.name + (use.read_only ? ", read-only" : ", writable"));
    if (status.retained_bytes > 0) {
      print_field("retained", fmt::format("{} of deleted data; to free it: headpond buffer commit {}",
                                          format_size(status.retained_bytes), use.name));
    }
  }
  for (const PersistentUse& use : status.record.beside) {
    print_field("beside", fmt::format("{}, {}, at {} (the buffer {})", use.name,
                                      use.read_only ? "read-only" : "writable", use.mount, use.buffer));
  }
}

void print_sharing(const BufferStatus& status) {
  if (!status.record.shared) return;
  const SharingStatus& sharing = status.sharing;
  const std::string seat = sharing.seat != 0 ? fmt::format(", seat {}", sharing.seat) : "";
  print_field("shared", shared_path(status.record.mount) + seat);
  if (status.pid == 0) return;
  print_field("messages",
              fmt::format("{} sent, {} received", sharing.messages_sent, sharing.messages_received));
  print_field("leases", fmt::format("{} granted, {} recalled, {} out now", sharing.leases_granted,
                                    sharing.leases_recalled, sharing.leases_lent));
  print_field("remote",
              fmt::format("{} read from other nodes, {} served to them",
                          format_size(sharing.remote_bytes_read), format_size(sharing.bytes_served)));
}

void print_replication(const BufferStatus& status) {
  const ChainStatus& chain = status.chain;
  if (chain.state.empty()) return;
  const auto after = [](const std::string& error) { return error.empty() ? "" : ": " + error; };
  print_field("chain", fmt::format("{}, {}, {} behind for {:.1f} s, {} sent{}", chain.state,
                                   mode_name(status.record.replication), format_size(chain.lag_bytes),
                                   chain.lag_seconds, format_size(chain.sent_bytes), after(chain.error)));
  for (const MemberStatus& member : chain.members) {
    print_field("member", fmt::format("{}{}, {}, {} sent{}", member.node, member.warm ? " (warm)" : "",
                                      member.state, format_size(member.sent_bytes), after(member.error)));
  }
  for (const HeldReplica& replica : status.held) {
    print_field("holds", fmt::format("{}'s replica, {}, {} in {}{}", replica.origin, state_of(replica),
                                     format_size(replica.used_bytes), replica.pool, after(replica.error)));
  }
}

}  // namespace

void report_start(const BufferStatus& status, Format format) {
  if (format == Format::kJson) return print(json_of(status));
  fmt::print("{}\n", status.record.mount);
}

void report_status(const BufferStatus& status, Format format) {
  if (format == Format::kJson) return print(json_of(status));
  print_field("name", status.name);
  print_field("state", status.state);
  print_field("mount", status.record.mount + (status.record.fuse ? "" : " (without FUSE)"));
  print_field("pool", status.record.pool);
  const char* no_gate = why_no_gate(status.record.gate);
  print_field("gate", no_gate == nullptr ? "on" : std::string("off: ") + no_gate);
  if (status.pid != 0) {
    const fs::Activity& done = status.activity;
    print_field("medium", status.medium);
    print_field("pid", std::to_string(status.pid));
    print_field("used", format_size(status.used_bytes) + " of " + format_size(status.record.size_bytes));
    print_field("read", format_size(done.bytes_read) + " in " + counted(done.reads, "call", "calls"));
    print_field("written", format_size(done.bytes_written) + " in " + counted(done.writes, "call", "calls"));
    print_field("operations",
                fmt::format("{} opens, {} creates, {} removes, {} renames, {} other changes", done.opens,
                            done.creates, done.removes, done.renames, done.other_changes));
  }
  if (const SpillStatus& spill = status.spill; !spill.file.empty()) {
    print_field("spilled", fmt::format("{} in {}, with {} free there", format_size(spill.spilled_bytes),
                                       shell_quote(spill.file), format_size(spill.room_bytes)));
    print_field("moved",
                fmt::format("{} out, {} back in", format_size(spill.bytes_out), format_size(spill.bytes_in)));
  }
  if (const std::string url = metrics_url(status); !url.empty()) print_field("metrics", url);
  print_persistent(status);
  if (const GroupStatus& group = status.group; !group.node.empty()) {
    print_field("node", fmt::format("{}, at {} ({})", group.node, group.address, group.transport));
    print_field("group", (group.is_formed ? counted(group.members, "node", "nodes") : "still forming") +
                             ", by " + group.rendezvous);
    if (group.refusals != 0) print_field("refused", counted(group.refusals, "request", "requests"));
  }
  print_sharing(status);
  print_replication(status);
  if (!status.failover.detection.empty()) print_field("detection", status.failover.detection);
  for (const std::string& node : status.failover.lost) print_field("lost", node);
  for (const StandInStatus& stand_in : status.failover.stand_ins) print_field("stand-in", text_of(stand_in));
  for (const TransferStatus& transfer : status.transfers) print_field("transfer", text_of(transfer));
  for (const Route& route : status.record.stage_out) print_field("stage-out", text_of(route));
  if (!status.sharing.error.empty()) fmt::print("\n{}\n", status.sharing.error);
  if (!status.record.failure.empty()) fmt::print("\n{}\n", status.record.failure);
}

void report_list(const std::vector<BufferStatus>& statuses, Format format) {
  if (format == Format::kJson) return print(json_of(statuses));
  size_t width = 4;
  for (const BufferStatus& status : statuses) width = std::max(width, status.name.size());
  const auto row = [&](const auto&... cells) {
    fmt::print("{1:<{0}}  {2:<8}  {3:>10}  {4:>10}  {5}\n", width, cells...);
  };
  if (!statuses.empty()) row("NAME", "STATE", "USED", "SIZE", "MOUNT");
  for (const BufferStatus& status : statuses) {
    row(status.name, status.state, status.pid != 0 ? format_size(status.used_bytes) : "-",
        format_size(status.record.size_bytes), status.record.mount);
  }
}

void report_readings(const std::vector<Reading>& readings) {
  Json buffers = Json::array();
  for (const auto& [status, rates] : readings) {
    buffers.push_back(json_of(status));
    buffers.back()["rates"] = rates ? json_of(*rates) : Json();
  }
  print({{"time", file_clock_ns() / 1e9}, {"buffers", buffers}}, -1);
}

void report_stand_ins(const std::vector<StandInStatus>& stand_ins, Format format) {
  if (format == Format::kJson) return print(json_of(stand_ins));
  for (const StandInStatus& stand_in : stand_ins) fmt::print("{}\n", text_of(stand_in));
}

void report_variables(const Variables& variables, Format format) {
  if (format == Format::kJson) {
    Variables set = variables;
    std::erase_if(set, [](const auto& entry) { return entry.second.empty(); });
    return print(Json(set));
  }
  for (const auto& [name, value] : variables)
    value.empty() ? fmt::print("unset {}\n", name) : fmt::print("export {}={}\n", name, shell_quote(value));
}

void report_arguments(const std::vector<std::string>& arguments, Format format) {
  if (format == Format::kJson) return print({{"arguments", arguments}});
  std::string line;
  for (const std::string& word : arguments) {
    // A NAME=VALUE that needs no quotes gets none, so that $(...) serves for it without eval.
    const size_t value = word.find('=') + 1;
    const bool has_name = value > 1 && shell_quote(word.substr(0, value - 1)) == word.substr(0, value - 1);
    line += line.empty() ? "" : " ";
    line += has_name ? word.substr(0, value) + shell_quote(word.substr(value)) : shell_quote(word);
  }
  fmt::print("{}\n", line);
}

void report_transfer(const Reply& reply, Format format) {
  if (format == Format::kJson) return print(json_of(reply));
  if (reply.exit_status != 0) return;
  fmt::print("Copied {}.{}\n", text_of(reply.totals),
             reply.stopped ? " The kept buffer has been removed." : "");
}

void report_started_transfer(const TransferStatus& transfer, Format format) {
  if (format == Format::kJson) return print(json_of(transfer));
  fmt::print("{}\n", transfer.id);
}

void report_transfers(const std::vector<TransferStatus>& transfers, Format format) {
  if (format == Format::kJson) return print(json_of(transfers));
  for (const TransferStatus& transfer : transfers) {
    fmt::print("{}\n", text_of(transfer));
    for (const std::string& line : split(transfer.error, "\n")) fmt::print("  {}\n", line);
  }
}

void report_dry_run(const Reply& reply, Format format) {
  if (format == Format::kJson) {
    Json value = json_of(reply);
    value["would_copy"] = json_of(reply.would_copy);
    return print(value);
  }
  for (const Route& file : reply.would_copy) fmt::print("{}\n", text_of(file));
  if (const uint64_t unlisted = reply.totals.files - reply.would_copy.size())
    fmt::print("and {} more\n", unlisted);
  fmt::print("Would copy {}.\n", text_of(reply.totals));
}

void report_manifest(const Order& order, Format format) {
  if (format == Format::kJson) {
    return print({{"stage_in", json_of(order.stage_in)}, {"stage_out", json_of(order.stage_out)}});
  }
  for (const Route& route : order.stage_in) fmt::print("in {}\n", text_of(route));
  for (const Route& route : order.stage_out) fmt::print("out {}\n", text_of(route));
}

void report_check(const std::string& path, const fs::CheckReport& report, Format format) {
  if (!report.refusal.empty()) tell_user(report.refusal);
  if (format == Format::kJson) {
    return print({{"pool", path},
                  {"error", text_or_null(report.refusal)},
                  {"clean", report.refusal.empty() && report.problem_count == 0},
                  {"repaired", report.repaired},
                  {"stopped_cleanly", report.stopped_cleanly},
                  {"problem_count", report.problem_count},
                  {"problems", report.problems},
                  {"files", report.files},
                  {"directories", report.directories},
                  {"used_bytes", report.used_bytes},
                  {"spilled_bytes", report.spilled_bytes},
                  {"size_bytes", report.size_bytes}});
  }
  if (!report.refusal.empty()) return;
  for (const std::string& problem : report.problems) fmt::print("{}\n", problem);
  const std::string verdict =
      report.problem_count == 0
          ? "clean"
          : counted(report.problem_count, "problem", "problems") + (report.repaired ? " repaired" : "");
  fmt::print("{}: {}; {}, {}, {} of {} used\n", shell_quote(path), verdict,
             counted(report.files, "file", "files"), counted(report.directories, "directory", "directories"),
             format_size(report.used_bytes), format_size(report.size_bytes));
  if (report.spilled_bytes != 0) fmt::print("{} more is spilled.\n", format_size(report.spilled_bytes));
  if (!report.stopped_cleanly)
    fmt::print("It was not stopped cleanly. Opening it finishes what was under way.\n");
  if (report.problem_count > 0 && !report.repaired) {
    fmt::print("To salvage what can be trusted: headpond check --repair {}\n", shell_quote(path));
  }
}

void report_findings(const std::vector<Finding>& findings, Format format) {
  Json all = Json::object();
  for (const auto& [name, available, detail, advice] : findings) {
    all[name] = {
        {"available", available}, {"detail", detail}, {"advice", text_or_null(available ? "" : advice)}};
    if (format == Format::kJson) continue;
    fmt::print("{:<16} {:<3}  {}\n", name, available ? "yes" : "no", detail);
    if (!available) fmt::print("{:<21} {}\n", "", advice);
  }
  if (format == Format::kJson) print(all);
}

}  // namespace headpond::services
