// Carries out plans: writes the stubs, and then the jumps to them.
#pragma once

#include <cstdint>
#include <span>

#include "client/hook/hook.h"
#include "client/hook/library.h"

namespace headpond::hook {

// Patches every site that can make one of `numbers`, or none. Returns null, or why none.
const char* patch(std::span<const Library> libraries, std::span<const uint16_t> numbers,
                  Dispatcher dispatcher);

}  // namespace headpond::hook
