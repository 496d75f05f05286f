// Decides how each `syscall` instruction of a library is patched.
#pragma once

#include <vector>

#include "client/hook/plan.h"
#include "client/hook/planner/image.h"

namespace headpond::hook {

// Every site, patchable or not, in order of address. Throws std::runtime_error.
std::vector<Site> plan_image(const Image& image);

}  // namespace headpond::hook
