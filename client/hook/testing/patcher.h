// patch(), from a shared library: an executable is loaded too far from the libraries to hold their stubs.
#pragma once

#include "client/hook/patch.h"

namespace headpond::hook {

[[gnu::visibility("default")]] const char* patch_from_library(const Library& library,
                                                              std::span<const uint16_t> numbers,
                                                              Dispatcher dispatcher);

}  // namespace headpond::hook
