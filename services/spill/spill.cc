#include "services/spill/spill.h"

#include "services/base/failure.h"

namespace headpond::services {

std::unique_ptr<Spill> Spill::open(fs::Volume& /*volume*/, const SpillPlan& plan) {
  if (plan.is_wanted()) throw Failure("this build has no cold tier");
  return nullptr;
}

}  // namespace headpond::services
