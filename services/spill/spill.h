// A buffer's cold tier: the threads that move data out ahead of need, prefetch it, and give space back.
#pragma once

#include <memory>

#include "services/daemon/receptionist.h"
#include "services/spill/plan.h"

namespace headpond::services {

class Spill {
 public:
  // Call it for every buffer, before the volume is used: a pool that has spilled before has its cold tier
  // again with an empty plan too. Null if there is none. The pool needs PoolOptions::spills if the plan is
  // wanted. Throws if the spill file cannot be made, or is missing or another's.
  static std::unique_ptr<Spill> open(fs::Volume& volume, const SpillPlan& plan);
  virtual ~Spill() = default;

  virtual fs::Status answer(Inquiry& inquiry) = 0;  // For Topic::kSpill.
  virtual SpillStatus status() const = 0;

  // Just before the pool is closed, when nothing more is read or written. Later questions get EIO.
  virtual void close() = 0;
};

}  // namespace headpond::services
