// The entry for libFuzzer, which steers the damage by coverage. scripts/sanitize builds and runs it.
#include <cstdio>

#include "fs/testing/damage.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static headpond::fs::testing::DamageTrial trial;
  const std::string fault = trial.run({data, size});
  if (fault.empty()) return 0;
  std::fprintf(stderr, "%s\n", fault.c_str());
  std::abort();
}
