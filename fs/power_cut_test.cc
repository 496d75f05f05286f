// Cuts the power at every fence of a call, with every subset of the lines that were not yet durable.
#include <gtest/gtest.h>

#include <random>

#include "fs/check.h"
#include "fs/testing/power_recorder.h"
#include "fs/testing/scenarios.h"

namespace headpond::fs::testing {
namespace {

unsigned setting(const char* variable, unsigned otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoul(text) : otherwise;
}

// Runs the calls on a recording medium, and then recovers each state that a cut could have left.
void cut_power_throughout(const std::vector<const Scenario*>& calls) {
  TestVolume volume;
  std::vector<Tree> trees;
  std::vector<size_t> ends;  // How many moments there were when each call returned.
  {
    User user(volume.volume());
    populate(user);
    trees.push_back(user.tree());
  }
  PowerRecorder recorder(volume.volume());
  for (const Scenario* scenario : calls) {
    User user(volume.volume());
    scenario->call(user);
    recorder.note_moment();
    ends.push_back(recorder.moment_count());
    trees.push_back(user.tree());
  }

  const Scratch scratch;
  recorder.for_each_state(scratch / "pool", setting("HEADPOND_TEST_STATES", 24), [&](size_t moment) {
    const size_t call = std::ranges::upper_bound(ends, moment) - ends.begin();
    const bool returned = moment + 1 == ends[call];
    std::string error;
    const std::unique_ptr<Pool> pool = Pool::open({scratch / "pool", scratch / "state"}, error);
    std::string fault = error;
    if (pool != nullptr) {
      const Tree seen = User(pool->volume()).tree();
      fault = !returned                 ? judge(*calls[call], trees[call], trees[call + 1], seen)
              : seen == trees[call + 1] ? ""
                                        : "the call had returned, and is not all there";
    } else {
      for (const std::string& problem : check(scratch / "pool", false).problems) fault += "\n" + problem;
    }
    EXPECT_EQ(fault, "") << "in " << calls[call]->name << ", call " << call << ", at moment " << moment;
    return fault.empty();
  });
}

class PowerCut : public ::testing::TestWithParam<size_t> {};

TEST_P(PowerCut, LeavesTheCallWholeOrAbsentAndKeepsWhatReturned) {
  cut_power_throughout({&scenarios()[GetParam()]});
}

INSTANTIATE_TEST_SUITE_P(Each, PowerCut, ::testing::Range<size_t>(0, scenarios().size()),
                         [](const auto& info) { return scenarios()[info.param].name; });

TEST(PowerCuts, InSeededSequences) {
  for (unsigned seed = 0; seed < setting("HEADPOND_TEST_ROUNDS", 4) && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    std::vector<const Scenario*> calls(5);
    for (const Scenario*& call : calls) call = &scenarios()[random() % scenarios().size()];
    cut_power_throughout(calls);
  }
}

// Long: scripts/test --soak runs it.
TEST(PowerCuts, DISABLED_InEveryPairOfCalls) {
  for (const Scenario& first : scenarios()) {
    for (const Scenario& second : scenarios()) {
      SCOPED_TRACE(first.name + " then " + second.name);
      cut_power_throughout({&first, &second});
      if (HasFailure()) return;
    }
  }
}

}  // namespace
}  // namespace headpond::fs::testing
