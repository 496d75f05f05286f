// Making files longer in a process that has a limit on their size, or may use io_uring.
#pragma once

#include <sys/uio.h>

#include <span>

#include "client/request.h"
#include "client/state.h"

namespace headpond::client {

inline bool watches_growth() { return process.watches_growth.load(std::memory_order_relaxed); }

// Reads RLIMIT_FSIZE. Call it again when that, or process.uses_ring, has changed.
void decide_on_watching_growth();

uint64_t file_size_limit();

// As fs::write, with a call's result.
[[gnu::cold]] long write_watched(fs::Description description, std::span<const iovec> buffers, int64_t offset,
                                 bool append);

// Before a file is given this size. Past the limit that raises SIGXFSZ, and gives EFBIG.
fs::Status check_growth(fs::Node node, uint64_t size);

// After a file has become longer.
void report_growth(fs::Node node);

}  // namespace headpond::client
