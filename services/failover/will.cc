#include "services/failover/will.h"

#include <algorithm>

#include "services/base/failure.h"
#include "services/buffer/protocol.h"
#include "services/buffer/routes.h"
#include "services/daemon/stager.h"
#include "services/spread/paths.h"

namespace headpond::services {
namespace {

bool are_routes_out(const std::vector<Route>& routes) {
  return std::ranges::all_of(routes, [](const Route& route) {
    return is_buffer_path(route.source) && route.destination.starts_with('/');
  });
}

// Only what goes out, since a stand-in has no job to bring anything in for.
SavedTransfers going_out(const SavedTransfers& transfers) {
  SavedTransfers chosen;
  for (const SavedTransfer& saved : transfers) {
    if (saved.order.stage_out.empty()) continue;
    SavedTransfer& one = chosen.emplace_back(saved);
    one.order = {.stage_out = saved.order.stage_out, .options = saved.order.options};
    one.order.options.reach = Reach::kHere;
  }
  return chosen;
}

}  // namespace

failover::Will write_will(const BufferParts& parts, size_t max_bytes) {
  const Record own = parts.record();
  Record left{.bandwidth = own.bandwidth, .job = own.job, .started_ns = own.started_ns};
  left.failover.predecessors = own.failover.predecessors;
  left.failover.predecessors.push_back(parts.stager.node_mark());
  Record whole = left;
  whole.stage_out = own.stage_out;
  whole.failover.planned = own.failover.planned;
  whole.failover.routes_unknown = own.failover.routes_unknown;

  failover::Will will;
  will.set_ended(own.failover.kept || !own.failed_stage_out.empty());
  will.set_record(encode(whole));
  will.set_transfers(encode(going_out(parts.home.read_transfers())));
  if (will.ByteSizeLong() <= max_bytes) return will;
  left.failover.routes_unknown = true;
  will.set_record(encode(left));
  will.set_transfers(encode(SavedTransfers()));
  return will;
}

Bequest read_will(const failover::Will& will) {
  try {
    Bequest bequest{decode<Record>(will.record()), going_out(decode<SavedTransfers>(will.transfers()))};
    const auto is_sound = [](const SavedTransfer& saved) { return are_routes_out(saved.order.stage_out); };
    if (are_routes_out(bequest.record.stage_out) && are_routes_out(bequest.record.failover.planned) &&
        std::ranges::all_of(bequest.transfers, is_sound)) {
      return bequest;
    }
  } catch (const Failure&) {
    // The files are served all the same.
  }
  Bequest unknown;
  unknown.record.failover.routes_unknown = true;
  return unknown;
}

void adopt_routes(const BufferParts& parts, const std::vector<Route>& routes, std::vector<Route> planned) {
  std::erase_if(planned, [&](const Route& route) { return !parts.stager.buffer_has(route.source); });
  planned.insert(planned.begin(), routes.begin(), routes.end());
  if (without(planned, parts.record().stage_out).empty()) return;
  parts.update_record([&](Record& record) {
    for (const Route& route : without(planned, record.stage_out)) record.stage_out.push_back(route);
  });
}

}  // namespace headpond::services
