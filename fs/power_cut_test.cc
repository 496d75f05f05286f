// Cuts the power at every fence, with every subset of the lines that were not yet durable.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "fs/testing/power_trials.h"
#include "fs/testing/settings.h"

namespace headpond::fs::testing {
namespace {

constexpr const char* kDyingCall = "CreateWithLongName";  // It adds a slab.

class PowerCuts : public ::testing::Test {
 protected:
  void TearDown() override { RecordProperty("states", std::to_string(trial_.recovered)); }

  PowerTrial trial_;
};

class PowerCut : public PowerCuts, public ::testing::WithParamInterface<size_t> {
 protected:
  const Scenario& call_ = scenarios()[GetParam()];
};

TEST_P(PowerCut, LeavesTheCallWholeOrAbsentAndKeepsWhatReturned) {
  if (soaking()) trial_.states = 256;
  EXPECT_EQ(trial_.cut_in_calls({&call_}), "");
}

// The cuts in the first call are those of the test above.
TEST_P(PowerCut, DoesSoInAnyCallThatFollows) {
  for (size_t index = 0; index < (soaking() ? scenarios().size() : 1); ++index) {
    const Scenario& second = scenarios()[(7 * GetParam() + index) % scenarios().size()];
    ASSERT_EQ(trial_.cut_in_calls({&call_, &second}, 1), "");
  }
}

INSTANTIATE_TEST_SUITE_P(Each, PowerCut, ::testing::Range<size_t>(0, scenarios().size()),
                         [](const auto& info) { return scenarios()[info.param].name; });

TEST_F(PowerCuts, InSeededSequencesLeaveEachCallWholeOrAbsent) {
  for (unsigned seed = 0; seed < rounds(2, 200); ++seed) {
    std::mt19937 random(seed);
    std::vector<const Scenario*> calls(8);
    for (const Scenario*& call : calls) call = &scenarios()[random() % scenarios().size()];
    ASSERT_EQ(trial_.cut_in_calls(calls, 2), "") << "seed " << seed;
  }
}

TEST_F(PowerCuts, AfterADeathKeepWhatASurvivorDid) {
  for (const Scenario& call : scenarios()) {
    if (call.name != kDyingCall && !(soaking() && call.atomic)) continue;
    ASSERT_EQ(trial_.cut_after_deaths(call), "") << call.name;
  }
}

TEST_F(PowerCuts, AfterASyncKeepWhatADeadProcessStoredThroughItsMapping) {
  EXPECT_EQ(trial_.cut_after_syncing_for_the_dead(), "");
}

TEST_F(PowerCuts, InFormattingLeaveASoundVolumeOrNone) { EXPECT_EQ(trial_.cut_in_formatting(), ""); }

TEST_F(PowerCuts, InRecoveryLoseNothing) { EXPECT_EQ(trial_.cut_in_recovery(), ""); }

TEST_F(PowerCuts, AfterClosingLeaveTheVolumeMarkedClean) { EXPECT_EQ(trial_.cut_after_closing(), ""); }

// Every call of Media::fence in the product, from its source.
std::set<std::string> fence_sites() {
  std::set<std::string> sites;
  for (const auto& entry :
       std::filesystem::directory_iterator(std::filesystem::path(__FILE__).parent_path())) {
    const std::string name = entry.path().filename();
    if (name == "media.h" || name.ends_with("_test.cc") || !entry.is_regular_file()) continue;
    std::ifstream source(entry.path());
    unsigned number = 1;
    for (std::string line; std::getline(source, line); ++number) {
      const std::string code = line.substr(0, line.find("//"));
      if (code.find(".fence(") != code.npos || code.find(">fence(") != code.npos) {
        sites.insert(name + ":" + std::to_string(number));
      }
    }
  }
  return sites;
}

using Trial = std::function<std::string(PowerTrial&)>;

Trial in_calls(const char* first, const char* second) {
  return [=](PowerTrial& trial) { return trial.cut_in_calls({&scenario(first), &scenario(second)}); };
}

bool is_needed(const std::string& site, const Trial& run) {
  PowerTrial broken{.fences = {.ignored = site}};
  const std::string harm = run(broken);
  if (!harm.empty()) std::printf("without the fence at %s: %s\n", site.c_str(), harm.c_str());
  return !harm.empty();
}

// A fence that none of these trials needs wants one of its own, or should go.
TEST(Fences, RemovingAnyOneMakesAPowerCutDoHarm) {
  const std::set<std::string> sites = fence_sites();
  std::set<std::string> unproven = sites;
  for (const Trial& run : std::initializer_list<Trial>{
           in_calls("Link", "UnlinkTiny"), in_calls("CreateWithLongName", "OverwriteLittle"),
           in_calls("UnlinkLastOfSlab", "Symlink"), &PowerTrial::cut_in_formatting,
           &PowerTrial::cut_in_recovery, &PowerTrial::cut_after_closing}) {
    PowerTrial sound;
    ASSERT_EQ(run(sound), "");
    for (const std::string& site : sound.fences.reached) {
      ASSERT_TRUE(sites.contains(site)) << site << " is not in the source: build again";
      if (unproven.contains(site) && is_needed(site, run)) unproven.erase(site);
    }
  }
  // AfterADeathKeepWhatASurvivorDid runs this one with every fence in place.
  const Trial after_deaths = [](PowerTrial& trial) { return trial.cut_after_deaths(scenario(kDyingCall)); };
  for (const std::string& site : unproven)
    EXPECT_TRUE(is_needed(site, after_deaths)) << "no trial needs " << site;
}

}  // namespace
}  // namespace headpond::fs::testing
