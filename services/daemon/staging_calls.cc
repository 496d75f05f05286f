#include "services/daemon/staging_calls.h"

#include <cstring>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/buffer/routes.h"

namespace headpond::services {
namespace {

using fs::StagingAnswer;
using fs::StagingCall;

Request make_request(const StagingCall& call, std::string_view text, const std::string& mount) {
  switch (call.verb) {
    case StagingCall::kPoll: return {.verb = Verb::kTransfers, .transfers = {call.transfer}};
    case StagingCall::kWait: return {.verb = Verb::kWait, .transfers = {call.transfer}};
    case StagingCall::kCancel: return {.verb = Verb::kCancel, .transfers = {call.transfer}};
    case StagingCall::kIn:
    case StagingCall::kOut: break;
    default: throw Failure("the daemon does not know this call", kExitUsage);
  }
  std::vector<std::string> paths = split(text, std::string_view("\0", 1));
  const bool inward = call.verb == StagingCall::kIn;
  if (paths.size() < 2) throw Failure("a path to stage is empty", kExitUsage);
  if (std::string& outer = paths[inward ? 0 : 1]; !outer.starts_with('/')) {
    if (paths.size() < 3) throw Failure("the working directory has no path", kExitUsage);
    outer = paths[2] + "/" + outer;
  }
  Request request{.verb = Verb::kStage, .options = {.verify = call.verify != 0}, .background = true};
  if (inward) request.stage_in = {make_route_in(paths[0], paths[1], mount)};
  if (!inward) request.stage_out = {make_route_out(paths[0], paths[1], mount)};
  return request;
}

StagingAnswer::State state_of(const TransferStatus& status) {
  switch (status.state) {
    case TransferState::kDone: return StagingAnswer::kDone;
    case TransferState::kFailed: return StagingAnswer::kFailed;
    case TransferState::kCancelled: return StagingAnswer::kCancelled;
    default: return StagingAnswer::kRunning;
  }
}

}  // namespace

StagingAnswer answer_staging_call(Buffer& buffer, std::string_view message, const Caller& caller) {
  StagingCall call{};
  if (message.size() < sizeof call) return {.error = EPROTO};
  std::memcpy(&call, message.data(), sizeof call);
  StagingAnswer answer{};
  std::string text;
  try {
    const Reply reply =
        buffer.handle(make_request(call, message.substr(sizeof call), buffer.mount_path()), caller);
    if (reply.transfers.empty()) return answer;  // Cancelled after its end.
    const TransferStatus& status = reply.transfers[0];
    const TransferTotals& totals = status.totals;
    answer = {0,
              state_of(status),
              status.id,
              totals.files + totals.skipped,
              totals.failed,
              totals.done_bytes,
              totals.total_bytes};
    text = status.error;
  } catch (const Failure& failure) {
    answer.error = failure.exit_status() == kExitUsage ? EINVAL : ESRCH;
    text = failure.what();
  } catch (const std::exception& error) {
    answer.error = EAGAIN;  // No thread or no memory.
    text = error.what();
  }
  text.copy(answer.message, sizeof answer.message - 1);
  return answer;
}

}  // namespace headpond::services
