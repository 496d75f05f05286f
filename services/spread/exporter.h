// Lets the job's other nodes read this buffer. It keeps nothing between requests.
#pragma once

#include "services/spread/facts.h"

namespace headpond::services {

inline constexpr uint64_t kMaxReadBytes = 8 << 20;

// `push` sends bytes to the caller's bulk memory. Any thread may call it.
wire::Answer answer_query(Store& volume, const wire::Query& query, fs::Callback<Status(Store::Memory)> push);

}  // namespace headpond::services
