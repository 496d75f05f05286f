#include "services/failover/commands.h"

#include <fmt/core.h>

#include "services/base/failure.h"
#include "services/command/report.h"

namespace headpond::services {
namespace {

Reply ask(Control& control, const FailoverRequest& request) {
  const Record record = record_of_running(control);
  if (record.replication.replicas == 0 && !(record.shared && request.verb == FailoverVerb::kDeclare)) {
    throw Failure(fmt::format("the buffer {} has no replicas\nStart the job's buffers with --replicas.",
                              control.home().name()));
  }
  const std::optional<Reply> reply = control.ask({.verb = Verb::kFailover, .failover = request});
  // A buffer that was only waiting for that node may end before it has answered.
  if (!reply && request.verb == FailoverVerb::kDeclare && !control.home().read_record()) return {};
  if (!reply) throw Failure("the buffer's daemon died meanwhile\nRun this again.");
  return *reply;
}

}  // namespace

int declare_lost(const std::string& buffer, const std::vector<std::string>& nodes, Format format) {
  Control control(find_buffer(buffer));
  const Reply reply = ask(control, {.verb = FailoverVerb::kDeclare, .nodes = nodes});
  if (!reply.status.name.empty() || reply.exit_status == 0)
    report_stand_ins(reply.status.failover.stand_ins, format);
  return conclude(reply);
}

int recover_node(const std::string& buffer, const std::string& node, Format format) {
  Control control(find_buffer(buffer));
  FailoverRequest request{.verb = FailoverVerb::kRecover};
  if (!node.empty()) request.nodes = {node};
  const Reply reply = ask(control, request);
  report_transfer(reply, format);
  return conclude(reply);
}

}  // namespace headpond::services
