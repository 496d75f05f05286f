// `headpond verifier STEP ...`, which is not for users: the only process of a store that reads a volume.
#pragma once

#include <string>
#include <vector>

namespace headpond::services {

// Any other status but 0 says that the step could not be done, and is no verdict on the volume.
inline constexpr int kVerifierFoundDamage = 4;

// `words` follow "verifier". The store makes them.
int run_verifier_step(const std::vector<std::string>& words);

}  // namespace headpond::services
