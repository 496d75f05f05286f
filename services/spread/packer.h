// The sending end of a broadcast: reads routes' sources once, and turns them into steps and data.
#pragma once

#include "services/spread/facts.h"
#include "services/staging/context.h"

namespace headpond::services {

inline constexpr size_t kMaxParcelBytes = 4 << 20;

struct Packed {
  std::string steps;  // A wire::Steps.
  std::unique_ptr<char[]> data;
  size_t data_bytes = 0;
};

// Counts in the context what it reads, and what it cannot.
void pack_routes(const TransferContext& context, const std::vector<Route>& routes,
                 const std::function<void(Packed)>& send);

}  // namespace headpond::services
