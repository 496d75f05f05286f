// One call of every kind that stores to a volume, in each of its shapes, for the tests that interrupt them.
#pragma once

#include "fs/testing/interrupt.h"

namespace headpond::fs::testing {

struct Scenario {
  std::string name;
  Call call;           // On a volume that populate() has filled. Allocates no memory inside fs/.
  bool atomic = true;  // If not, it changes a file's bytes, each of which may be old or new.
};

void populate(User& user);
const std::vector<Scenario>& scenarios();
const Scenario& scenario(const std::string& name);

// Changes the start of a file through a mapping, which it neither syncs nor removes.
void store_through_mapping(User& user, const std::string& path);

// What is wrong with `seen` as the result of interrupting a call that leads from `before` to `after`, or
// nothing.
std::string judge(const Scenario& scenario, const Tree& before, const Tree& after, const Tree& seen);

}  // namespace headpond::fs::testing
