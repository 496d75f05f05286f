#include "services/monitor/display.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/group/places.h"
#include "services/monitor/readings.h"

namespace headpond::services {
namespace {

using Row = std::vector<std::string>;

// Of the character that `text` begins with, or 0 if that is malformed or a control.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xc0) != 0x80) return 0;
    code = code << 6 | (c & 0x3f);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeast[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

std::string size_of(double bytes) { return format_size(std::llround(bytes)); }

std::string count_of(double count) {
  if (count < 9999.5) return fmt::format("{:.0f}", count);
  return count < 999'950 ? fmt::format("{:.1f}k", count / 1e3) : fmt::format("{:.2f}M", count / 1e6);
}

std::string share_of(uint64_t part, uint64_t whole) {
  return whole == 0 ? "-" : fmt::format("{}%", static_cast<int>(100.0 * std::min(part, whole) / whole));
}

std::string time_of(double seconds) {
  if (seconds < 60) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 2 : 1);
  const auto whole = static_cast<uint64_t>(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// The first row is the heading. A column's width is its least, so that it stays put as figures change, and
// is negative if it is aligned to the left.
void add_table(std::vector<Line>& lines, const std::vector<Row>& rows, std::vector<int> widths) {
  if (rows.size() == 1) return;
  if (!lines.empty()) lines.emplace_back();
  for (const Row& row : rows) {
    for (size_t at = 0; at < row.size(); ++at) {
      const int width = std::max<int>(std::abs(widths[at]), printable(row[at]).size());
      widths[at] = widths[at] < 0 ? -width : width;
    }
  }
  for (const Row& row : rows) {
    std::string text;
    for (size_t at = 0; at < row.size(); ++at) {
      text += widths[at] < 0 ? fmt::format("{:<{}}  ", printable(row[at]), -widths[at])
                             : fmt::format("{:>{}}  ", printable(row[at]), widths[at]);
    }
    lines.push_back({text.erase(text.find_last_not_of(' ') + 1), &row == rows.data()});
  }
}

Row buffer_row(const Reading& reading) {
  const BufferStatus& status = reading.status;
  const uint64_t size = status.record.size_bytes;
  const bool served = status.pid != 0;
  const std::optional<Rates>& rates = reading.rates;
  return {status.name,
          status.state,
          served ? format_size(status.used_bytes) : "-",
          size != 0 ? format_size(size) : "-",
          served ? share_of(status.used_bytes, size) : "-",
          rates ? size_of(rates->bytes_read) : "-",
          rates ? size_of(rates->bytes_written) : "-",
          rates ? count_of(rates->operations) : "-"};
}

Row chain_row(const Reading& reading) {
  const ChainStatus& chain = reading.status.chain;
  std::string members;
  for (const MemberStatus& member : chain.members) {
    members += (members.empty() ? "" : ", ") + member.node;
    if (member.state != "current") members += " (" + member.state + ")";
  }
  return {reading.status.name,
          chain.state,
          format_size(chain.lag_bytes),
          time_of(chain.lag_seconds),
          reading.rates ? size_of(reading.rates->bytes_replicated) : "-",
          members};
}

Row sharing_row(const Reading& reading) {
  const SharingStatus& sharing = reading.status.sharing;
  const std::optional<Rates>& rates = reading.rates;
  return {reading.status.name,
          sharing.seat != 0 ? std::to_string(sharing.seat) : "-",
          count_of(sharing.leases_lent),
          rates ? count_of(rates->messages) : "-",
          rates ? size_of(rates->remote_bytes_read) : "-",
          rates ? size_of(rates->bytes_served) : "-"};
}

Row spill_row(const Reading& reading) {
  const SpillStatus& spill = reading.status.spill;
  const std::optional<Rates>& rates = reading.rates;
  return {reading.status.name, format_size(spill.spilled_bytes), format_size(spill.room_bytes),
          rates ? size_of(rates->bytes_spilled_out) : "-", rates ? size_of(rates->bytes_spilled_in) : "-"};
}

Row transfer_row(const Reading& reading, const TransferStatus& transfer) {
  return {reading.status.name,
          std::to_string(transfer.id),
          name_of(transfer.state),
          format_size(transfer.totals.done_bytes),
          share_of(transfer.totals.done_bytes, transfer.totals.total_bytes),
          reading.rates ? size_of(reading.rates->transfers.at(transfer.id)) : "-",
          fmt::format("{} {} to {}{}", transfer.direction, shell_quote(transfer.route.source),
                      shell_quote(transfer.route.destination),
                      transfer.routes > 1 ? fmt::format(" and {} more", transfer.routes - 1) : "")};
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    result += length != 0 ? std::string(text.substr(0, length))
                          : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::array<std::pair<const char*, uint64_t>, 7> operations_of(const fs::Activity& activity) {
  return {{{"read", activity.reads},
           {"write", activity.writes},
           {"open", activity.opens},
           {"create", activity.creates},
           {"remove", activity.removes},
           {"rename", activity.renames},
           {"other", activity.other_changes}}};
}

uint64_t operation_count(const fs::Activity& activity) {
  uint64_t total = 0;
  for (const auto& [name, count] : operations_of(activity)) total += count;
  return total;
}

std::vector<Line> tables_of(const std::vector<Reading>& readings) {
  std::vector<Row> buffers = {{"BUFFER", "STATE", "USED", "SIZE", "USE", "READ/s", "WRITTEN/s", "OPS/s"}};
  std::vector<Row> chains = {{"BUFFER", "CHAIN", "LAG", "FOR", "SENT/s", "REPLICAS"}};
  std::vector<Row> trees = {{"BUFFER", "SEAT", "LEASES", "MESSAGES/s", "FETCHED/s", "SERVED/s"}};
  std::vector<Row> spills = {{"BUFFER", "SPILLED", "ROOM", "OUT/s", "IN/s"}};
  std::vector<Row> transfers = {{"BUFFER", "ID", "STATE", "DONE", "", "COPIED/s", "TRANSFER"}};
  for (const Reading& reading : readings) {
    buffers.push_back(buffer_row(reading));
    if (reading.status.record.shared && reading.status.pid != 0) trees.push_back(sharing_row(reading));
    if (!reading.status.spill.file.empty()) spills.push_back(spill_row(reading));
    if (!reading.status.chain.state.empty()) chains.push_back(chain_row(reading));
    for (const TransferStatus& transfer : reading.status.transfers)
      transfers.push_back(transfer_row(reading, transfer));
  }
  std::vector<Line> lines;
  add_table(lines, buffers, {-1, -7, 9, 7, 4, 9, 9, 6});
  add_table(lines, trees, {-1, 4, 6, 6, 9, 9});
  add_table(lines, spills, {-1, 9, 9, 9, 9});
  add_table(lines, chains, {-1, -7, 9, 7, 9, -1});
  add_table(lines, transfers, {-1, 2, -7, 9, 4, 9, -1});
  for (const Reading& reading : readings) {
    const std::string& failure = reading.status.record.failure;
    if (failure.empty()) continue;
    lines.emplace_back();
    lines.push_back({printable(reading.status.name + ": " + failure.substr(0, failure.find('\n')))});
  }
  if (lines.empty()) lines.push_back({"There are no buffers."});
  return lines;
}

void tell_summary(const BufferStatus& status) {
  const Record& record = status.record;
  if (!record.monitor.summary) return;
  const auto counted = [](uint64_t count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  const fs::Activity& done = status.activity;
  const uint64_t peak = status.usage.peak_used_bytes;
  std::string text =
      fmt::format("summary of {} on {}, after {}\n", status.name,
                  printable(record.group.node.empty() ? host_name() : record.group.node),
                  time_of(std::max<int64_t>(0, file_clock_ns() - record.started_ns) / 1e9)) +
      fmt::format("read        {} in {}\nwritten     {} in {}\n", format_size(done.bytes_read),
                  counted(done.reads, "call"), format_size(done.bytes_written),
                  counted(done.writes, "call")) +
      fmt::format("operations  {}, {}, {}, {}, {}\n", counted(done.opens, "open"),
                  counted(done.creates, "create"), counted(done.removes, "remove"),
                  counted(done.renames, "rename"), counted(done.other_changes, "other change")) +
      fmt::format("peak use    {} of {} ({})", format_size(peak), format_size(record.size_bytes),
                  share_of(peak, record.size_bytes));
  if (const SharingStatus& sharing = status.sharing; record.shared) {
    text += fmt::format("\nshared      {} sent, {} read from other nodes, {} served to them",
                        counted(sharing.messages_sent, "message"), format_size(sharing.remote_bytes_read),
                        format_size(sharing.bytes_served));
  }
  if (const SpillStatus& spill = status.spill; !spill.file.empty())
    text += fmt::format("\nspilled     {} out, {} back in", format_size(spill.bytes_out),
                        format_size(spill.bytes_in));
  for (const auto& [direction, sum] : status.usage.staged) {
    if (sum.nanoseconds + sum.files + sum.bytes == 0) continue;
    text += fmt::format("\n{:<11} {} in {}, {}", direction == "copy" ? "copied" : "staged " + direction,
                        format_size(sum.bytes), counted(sum.files, "file"), time_of(sum.nanoseconds / 1e9));
    if (sum.failed_transfers != 0) text += "; " + counted(sum.failed_transfers, "transfer") + " failed";
  }
  tell_user(text);
}

}  // namespace headpond::services
