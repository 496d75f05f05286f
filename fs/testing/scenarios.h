// One call of every kind that changes a volume, in each of its shapes, for the tests that interrupt them.
#pragma once

#include <functional>

#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {

struct Scenario {
  std::string name;
  std::function<void(User&)> call;  // On a volume that populate() has filled. Allocates no memory inside fs/.
  bool atomic = true;               // If not, it changes a file's bytes, each of which may be old or new.
};

void populate(User& user);
const std::vector<Scenario>& scenarios();

// What is wrong with `seen` as the result of interrupting a call that leads from `before` to `after`, or
// nothing.
std::string judge(const Scenario& scenario, const Tree& before, const Tree& after, const Tree& seen);

}  // namespace headpond::fs::testing
