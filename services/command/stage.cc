#include "services/command/stage.h"

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/command/control.h"
#include "services/command/environment.h"
#include "services/command/report.h"

namespace headpond::services {
namespace {

constexpr int kMaxAttempts = 5;

void require(bool holds, const char* otherwise) {
  if (!holds) throw Failure(std::string(otherwise) + "\nSee: headpond stage --help", kExitUsage);
}

void check_usage(Direction direction, const StageArguments& arguments) {
  const TransferOptions& options = arguments.options;
  const bool listed = arguments.manifest.has_value();
  require(listed || direction != Direction::kEither,
          "stage needs in, out, copy, status, wait, cancel or --manifest");
  require(listed || arguments.paths.size() == 2, "give SRC and DST, or --manifest");
  require(!listed || arguments.paths.empty(), "give SRC and DST, or --manifest, and not both");
  require(listed || !arguments.check, "--check needs --manifest");
  require(!options.watch || (direction == Direction::kOut && !listed), "--watch is for: stage out SRC DST");
  require(options.watch || options.keep == 0, "--keep needs --watch");
  require(!options.dry_run || !(arguments.async || options.watch),
          "--dry-run cannot go with --async or --watch");
  require(std::ranges::count(options.include, "") + std::ranges::count(options.exclude, "") == 0,
          "a pattern is empty");
  require(!arguments.broadcast || !arguments.scatter, "give --broadcast or --scatter, and not both");
  require(!(arguments.broadcast || arguments.scatter || arguments.all_nodes) ||
              !(options.dry_run || options.watch),
          "--dry-run and --watch are for one node");
}

Request request_for(const StageArguments& arguments) {
  Request request{.verb = Verb::kStage, .options = arguments.options};
  request.background = arguments.async || arguments.options.watch;
  if (arguments.bandwidth)
    request.options.bandwidth = parse_bandwidth({{*arguments.bandwidth}, "--bandwidth"});
  if (arguments.broadcast) request.options.reach = Reach::kBroadcast;
  if (arguments.scatter) request.options.reach = Reach::kScatter;
  if (arguments.all_nodes) request.options.reach = Reach::kAllNodes;
  return request;
}

int check_manifest(Direction direction, const std::string& path, Format format) {
  const std::string mount = variable("HEADPOND_DIR").value_or("$HEADPOND_DIR");
  report_manifest(read_manifest(path, direction, mount, {}, variable(kSharedVariable).has_value()), format);
  return 0;
}

[[noreturn]] void no_answer(const Control& control) {
  throw Failure(control.home().read_record()
                    ? "the daemon died during the transfer\nRun the same command again, and it will resume."
                    : "the buffer stopped before the transfer was done",
                kExitStaging);
}

// The next daemon takes the background transfers up, so these requests can simply be made again.
Reply ask_about_transfers(Verb verb, const StageArguments& arguments) {
  Control control(find_buffer(arguments.buffer));
  record_of_running(control);
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    if (const std::optional<Reply> reply = control.ask({.verb = verb, .transfers = arguments.transfers})) {
      if (reply->exit_status == kExitFailure) throw Failure(reply->message);
      return *reply;
    }
  }
  no_answer(control);
}

int submit(Control& control, const Request& request, Format format) {
  const std::optional<Reply> reply = control.ask(request);
  if (!reply) no_answer(control);
  if (request.background && reply->exit_status == 0) {
    report_started_transfer(reply->transfers.at(0), format);
  } else if (request.options.dry_run) {
    report_dry_run(*reply, format);
  } else {
    report_transfer(*reply, format);
  }
  return conclude(*reply);
}

}  // namespace

int stage(Direction direction, const StageArguments& arguments, Format format) {
  check_usage(direction, arguments);
  Request request = request_for(arguments);
  if (arguments.check) return check_manifest(direction, *arguments.manifest, format);

  Control control(find_buffer(arguments.buffer));
  const Record record = record_of_running(control);
  const std::string& mount = record.mount;
  if (arguments.manifest) {
    Order order = read_manifest(*arguments.manifest, direction, mount, {}, record.shared);
    request.stage_in = std::move(order.stage_in);
    request.stage_out = std::move(order.stage_out);
  } else if (direction == Direction::kIn) {
    request.stage_in = {make_route_in(arguments.paths[0], arguments.paths[1], mount)};
  } else {
    request.stage_out = {make_route_out(arguments.paths[0], arguments.paths[1], mount)};
  }
  return submit(control, request, format);
}

int copy_between_nodes(const StageArguments& arguments, Format format) {
  require(arguments.paths.size() == 2, "give NODE:PATH twice, for the source and the destination");
  check_usage(Direction::kIn, arguments);
  Request request = request_for(arguments);
  TransferOptions& options = request.options;
  options.reach = Reach::kCopy;
  Control control(find_buffer(arguments.buffer));
  const std::string mount = record_of_running(control).mount;
  request.stage_in = {{parse_place(arguments.paths[0], mount, options.from_node),
                       parse_place(arguments.paths[1], mount, options.to_node)}};
  return submit(control, request, format);
}

int show_transfers(const StageArguments& arguments, Format format) {
  report_transfers(ask_about_transfers(Verb::kTransfers, arguments).transfers, format);
  return 0;
}

int wait_for_transfers(const StageArguments& arguments, Format format) {
  const Reply reply = ask_about_transfers(Verb::kWait, arguments);
  report_transfer(reply, format);
  return conclude(reply);
}

int cancel_transfers(const StageArguments& arguments, Format format) {
  const Reply reply = ask_about_transfers(Verb::kCancel, arguments);
  if (format == Format::kJson) report_transfers(reply.transfers, format);
  return 0;
}

}  // namespace headpond::services
