#include "services/spill/plan.h"

#include <fmt/core.h>
#include <unistd.h>

#include <random>

#include "services/base/failure.h"
#include "services/base/system.h"

namespace headpond::services {

SpillPlan plan_spill(const std::string& directory, const SpillContext& context) {
  if (directory.empty()) return {};
  if (context.has_replicas) {
    throw Failure(
        "--spill cannot be used with --replicas: a replica would lack the data that was spilled\n"
        "Leave one of them out.",
        kExitUsage);
  }
  if (context.is_persistent) {
    throw Failure(
        "--spill cannot be used with a persistent buffer, whose checkpoints cover only the pool\n"
        "Leave it out, or name a pool with --pool.",
        kExitUsage);
  }
  std::random_device random;
  return {.directory = canonical_path(directory),
          .file = fmt::format("headpond-{:08x}{:08x}.spill", random(), random()),
          .temporary = !context.pool_is_named};
}

void remove_spill(const SpillPlan& plan) {
  if (plan.is_wanted() && plan.temporary) unlink((plan.directory + "/" + plan.file).c_str());
}

}  // namespace headpond::services
