// The daemon's side of headpond.h.
#pragma once

#include "fs/staging_bridge.h"
#include "services/daemon/buffer.h"

namespace headpond::services {

// `message` is a fs::StagingCall, with what follows it.
fs::StagingAnswer answer_staging_call(Buffer& buffer, std::string_view message, const Caller& caller);

}  // namespace headpond::services
