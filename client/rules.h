// The dispatch table: for each system call that may concern the buffer, its operands and its handler.
#pragma once

#include <array>
#include <span>

#include "client/request.h"

namespace headpond::client {

inline constexpr size_t kCallCount = 480;

// By system call number. A call that never concerns the buffer has no handler.
extern const std::array<Rule, kCallCount> kRules;

std::span<const uint16_t> hooked_calls();

// The hook's dispatcher.
hook::Verdict dispatch(hook::Call& call);

// The same way in, for a call of headpond.h. kPassOn if it is not ours, or there is no hook.
long dispatch_directly(const hook::Call& call, const Rule& rule);

}  // namespace headpond::client
