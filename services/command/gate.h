// What the command knows of the gate, which the preload keeps in each process.
#pragma once

#include <sys/mman.h>

namespace headpond::services {

// The setting's own variable, which is also how the preload learns of it.
inline constexpr const char* kNoGateVariable = "HEADPOND_NO_GATE";

inline bool has_protection_keys() {
  const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  if (key >= 0) pkey_free(key);
  return key >= 0;
}

// Null if the gate is on.
inline const char* why_no_gate(bool wanted) {
  if (!wanted) return "switched off by the setting no-gate";
#ifdef __x86_64__
  return has_protection_keys() ? nullptr : "the kernel grants no protection keys";
#else
  return "it needs an x86-64 processor";
#endif
}

}  // namespace headpond::services
