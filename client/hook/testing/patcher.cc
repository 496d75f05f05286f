#include "client/hook/testing/patcher.h"

namespace headpond::hook {

const char* patch_from_library(const Library& library, std::span<const uint16_t> numbers,
                               Dispatcher dispatcher) {
  return patch({&library, 1}, numbers, dispatcher);
}

}  // namespace headpond::hook
