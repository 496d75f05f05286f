// Takes the hook's place on other platforms.
#include "client/hook/hook.h"

namespace headpond::hook {

const char* install(Dispatcher, std::span<const uint16_t>, const char*) {
  return "system calls can be hooked only in glibc on x86-64";
}

}  // namespace headpond::hook
