// How long the tests run. scripts/test --soak sets these variables.
#pragma once

#include <cstdlib>
#include <string>

namespace headpond::fs::testing {

inline bool soaking() { return std::getenv("HEADPOND_TEST_SOAK") != nullptr; }

// How many seeds a test tries. HEADPOND_TEST_ROUNDS overrides both figures.
inline unsigned rounds(unsigned quick, unsigned soak) {
  const char* text = std::getenv("HEADPOND_TEST_ROUNDS");
  return text != nullptr ? std::stoul(text) : soaking() ? soak : quick;
}

}  // namespace headpond::fs::testing
