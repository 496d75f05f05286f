#include "services/spread/tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <random>
#include <set>

#include "services/base/failure.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxLineBytes = 16 << 10;
constexpr size_t kMaxNamedNodes = 100;

using Totals = google::protobuf::RepeatedField<uint64_t>;

void add_up(const Totals& more, Totals& sum) {
  if (sum.size() < more.size()) sum.Resize(more.size(), 0);
  for (int i = 0; i < more.size(); ++i) sum[i] += more[i];
}

void add_line(const std::string& line, wire::Report& report) {
  if (report.lines_size() < static_cast<int>(Tally::kMaxReportedFailures))
    report.add_lines(line.substr(0, kMaxLineBytes));
}

// The first node of a branch must outwait every level below it, or it would be taken for lost with them.
wire::Report send_to_branch(const Links& links, std::span<const uint32_t> branch, size_t fan_out,
                            const SendDown& send) {
  int levels = 0;
  for (size_t left = branch.size(); left > 0; left = (left - 1 + fan_out - 1) / fan_out) ++levels;
  wire::Report report;
  try {
    return send(branch[0], NodeList(branch.begin() + 1, branch.end()), levels * Links::kPatience);
  } catch (const Failure& failure) {
    report.add_lost(branch[0]);
    report.set_failures(1);
    add_line(fmt::format("cannot stage on {}: {}", links.label(branch[0]), failure.what()), report);
  }
  return pass_down(links, branch.subspan(1), fan_out, send, [&] { return report; });
}

}  // namespace

Nodes other_nodes(const Links& links) {
  Nodes nodes;
  for (uint32_t step = 1; step < links.size(); ++step) nodes.push_back((links.rank() + step) % links.size());
  return nodes;
}

Nodes checked_nodes(const Links& links, const NodeList& listed) {
  std::vector<bool> seen(links.size());
  seen[links.rank()] = true;
  for (const uint32_t node : listed) {
    if (node >= seen.size() || seen[node]) throw Failure("the request's list of nodes is malformed");
    seen[node] = true;
  }
  return {listed.begin(), listed.end()};
}

wire::Report pass_down(const Links& links, std::span<const uint32_t> nodes, size_t fan_out,
                       const SendDown& send, const std::function<wire::Report()>& own_part) {
  std::vector<std::future<wire::Report>> branches;
  for (size_t left = fan_out; !nodes.empty(); --left) {
    const std::span<const uint32_t> branch = nodes.first((nodes.size() + left - 1) / left);
    nodes = nodes.subspan(branch.size());
    branches.push_back(
        std::async(std::launch::async, [&, branch] { return send_to_branch(links, branch, fan_out, send); }));
  }
  wire::Report report = own_part();
  for (std::future<wire::Report>& branch : branches) merge(branch.get(), report);
  return report;
}

void merge(const wire::Report& more, wire::Report& report) {
  report.mutable_lost()->MergeFrom(more.lost());
  report.mutable_failed()->MergeFrom(more.failed());
  report.mutable_finished()->MergeFrom(more.finished());
  report.set_failures(report.failures() + more.failures());
  for (const std::string& line : more.lines()) add_line(line, report);
  add_up(more.finished_totals(), *report.mutable_finished_totals());
  add_up(more.running_totals(), *report.mutable_running_totals());
  std::set<uint32_t> found(report.routes_found().begin(), report.routes_found().end());
  found.insert(more.routes_found().begin(), more.routes_found().end());
  report.mutable_routes_found()->Assign(found.begin(), found.end());
}

void add_failures(const Links& links, uint64_t count, const std::vector<std::string>& lines,
                  wire::Report& report) {
  if (count == 0 && lines.empty()) return;
  report.add_failed(links.rank());
  report.set_failures(report.failures() + std::max<uint64_t>(count, lines.size()));
  for (const std::string& line : lines) add_line(links.label(links.rank()) + ": " + line, report);
}

void tell_failures(const Links& links, const wire::Report& report, Tally& tally) {
  std::set<uint32_t> nodes(report.failed().begin(), report.failed().end());
  nodes.insert(report.lost().begin(), report.lost().end());
  for (const std::string& line : report.lines()) tally.fail(line);
  if (report.failures() <= static_cast<uint64_t>(report.lines_size())) return;
  std::string names;
  size_t count = 0;
  for (const uint32_t node : nodes) {
    if (node >= links.size() || ++count > kMaxNamedNodes) break;
    names.append(names.empty() ? "" : ", ").append(links.label(node));
  }
  if (nodes.size() > kMaxNamedNodes) names += fmt::format(" and {} others", nodes.size() - kMaxNamedNodes);
  tally.fail_unlisted(report.failures() - report.lines_size(), "The failures are on " + names + ".");
}

void remove_nodes(const NodeList& listed, Nodes& nodes) {
  if (listed.empty()) return;
  const std::set<uint32_t> gone(listed.begin(), listed.end());
  std::erase_if(nodes, [&](uint32_t node) { return gone.contains(node); });
}

uint64_t make_token() {
  std::random_device random;
  return uint64_t{random()} << 32 | random();
}

}  // namespace headpond::services
