// Finds the plan for a loaded library: built in, cached, or fresh from the planner.
#pragma once

#include <cstddef>
#include <span>

#include "client/hook/library.h"

namespace headpond::hook {

class PlanSource {
 public:
  PlanSource() = default;
  ~PlanSource() { release(); }
  PlanSource(const PlanSource&) = delete;
  PlanSource& operator=(const PlanSource&) = delete;

  // Sets library.sites, which last as long as this object. Returns null, or why there is no plan.
  const char* load(Library& library, const char* cache_directory);

 private:
  std::span<const Site> read(int descriptor, uint64_t identity);
  void release();

  std::span<const std::byte> memory_;
};

}  // namespace headpond::hook
