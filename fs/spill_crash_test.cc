// Kills, power cuts and other calls, at every step of the cold tier's moves and of calls on spilled files.
#include <gtest/gtest.h>

#include <csignal>

#include "fs/check.h"
#include "fs/holder.h"
#include "fs/testing/power_recorder.h"
#include "fs/testing/scenarios.h"
#include "fs/testing/settings.h"
#include "fs/testing/spilling.h"

namespace {
std::function<void()> after_sync;
}

// In libc's place, so that a test knows what of the spill file is durable.
extern "C" int fdatasync(int descriptor) {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  const long result = syscall(SYS_fdatasync, descriptor);
  if (after_sync) after_sync();
  return static_cast<int>(result);
}

namespace headpond::fs::testing {
namespace {

// "cold" is spilled, and the others are not. Some of the spill file is unused.
void fill(SpillingVolume& test, User& user) {
  user.put("gone", pattern(5000, 1));
  user.put("cold", pattern(8 * kBlockBytes, 2));
  test.spill_all(user.session);
  user.unlink("gone");
  user.put("warm", pattern(9000, 3));
  const Description file = *user.open("allocated");
  allocate(user.session, file, 0, 0, kBlockBytes);
  user.close(file);
}

void move_both_ways(SpillingVolume& test, User& daemon) {
  uint64_t end = 0;
  test.tier->collect(daemon.session);
  test.tier->move_out(daemon.session);
  test.tier->bring_back(daemon.session, Handle(test.volume(), *daemon.find("cold")), kBlockBytes, 0, end);
  test.tier->collect(daemon.session);
  test.tier->move_out(daemon.session);  // To its copy.
}

// Nothing, if the volume is sound and all its space comes back once it is emptied.
std::string leaks_of(SpillingVolume& test, User& user) {
  user.session.repair_dead();
  reap_holders(user.session);
  user.empty_out();
  test.tier->collect(user.session);
  return test.bytes_on_disk() == 0 ? test.faults() : "space has leaked from the spill file";
}

TEST(SpillCrashes, ADaemonKilledAtAnyStepOfItsMovesLosesNothing) {
  SpillingVolume test;
  User user(test.volume());
  fill(test, user);
  const Tree tree = user.tree();
  uint64_t stores = 0;
  for (int signal = SIGKILL; signal != 0; ++stores) {
    ASSERT_EQ(leaks_of(test, user), "") << "after " << stores << " stores";
    fill(test, user);
    signal =
        Child(test.volume(), stores, SIGKILL, [&](User& daemon) { move_both_ways(test, daemon); }).wait();
    ASSERT_EQ(test.start_daemon(test.cold / "."), "");
    test.spill_all(user.session);
    ASSERT_TRUE(user.tree() == tree) << "after " << stores << " stores";
  }
  EXPECT_GT(stores, 100U);
}

TEST(SpillCrashes, APowerCutAtAnyStepOfTheMovesLosesNothing) {
  SpillingVolume test(true), recovered;
  User user(test.volume());
  fill(test, user);
  const Tree tree = user.tree();
  user.empty_out();
  fill(test, user);

  // Each moment has the file as it was last synced.
  FenceLog fences;
  PowerRecorder recorder({test.volume().pool_base(), kMinPoolBytes}, test.volume().media(), fences);
  std::map<size_t, std::string> files{{recorder.note_moment(), read_file(test.tier->path())}};
  after_sync = [&] { files[recorder.note_moment()] = read_file(test.tier->path()); };
  move_both_ways(test, user);
  after_sync = nullptr;
  recorder.note_moment();
  ASSERT_EQ(files.size(), 2U);

  recovered.stop_daemon();
  recovered.close();
  unsigned states = 0;
  recorder.for_each_state(recovered.options.pool_path, 0, soaking() ? 64 : 4, [&](size_t moment) {
    ++states;
    write_file(recovered.cold / "spill", std::prev(files.upper_bound(moment))->second);
    recovered.reopen();
    EXPECT_EQ(recovered.start_daemon(recovered.cold / ".") + recovered.faults(), "");
    EXPECT_TRUE(!::testing::Test::HasFailure() && User(recovered.volume()).tree() == tree)
        << "at moment " << moment;
    recovered.stop_daemon();
    recovered.pool.reset();
    return !::testing::Test::HasFailure();
  });
  EXPECT_GT(states, 20U);
}

// Each of the two runs at every load and store of the other.
void race(const std::function<void(User&)>& call, const std::string& expected) {
  SpillingVolume test;
  User user(test.volume()), daemon(test.volume());
  const std::function<void()> own = [&] { call(user); };
  const std::function<void()> moves = [&] {
    test.tier->move_out(daemon.session);
    test.tier->collect(daemon.session);
    daemon.put("next", std::string(8 * kBlockBytes, '#'));
  };
  for (const auto& [call_is_first, has_copy] : {std::pair(true, true), {true, false}, {false, false}}) {
    for (uint64_t steps = 0;; steps += call_is_first || soaking() ? 1 : 23) {
      user.put("file", std::string(8 * kBlockBytes, '#'));  // Which is then what lies past the end.
      user.put("file", pattern(30'000));
      if (has_copy) {
        test.spill_all(user.session);
        user.get("file");
      }
      const bool met = call_is_first ? interleave(steps, own, moves) : interleave(steps, moves, own);
      if (!met) break;
      ASSERT_TRUE(user.get("file") == expected) << "after " << steps << " steps of " << call_is_first;
      ASSERT_EQ(leaks_of(test, user), "");
    }
  }
}

void race_with_write(size_t offset, size_t length) {
  std::string expected = pattern(30'000);
  expected.resize(std::max(expected.size(), offset + length));
  race(
      [&](User& user) {
        const Description file = *user.open("file");
        EXPECT_EQ(*user.write(file, pattern(length, 2), offset), length);
        user.close(file);
      },
      expected.replace(offset, length, pattern(length, 2)));
}

TEST(SpillRaces, ARunThatChangesWhileItIsCopiedStays) {
  SpillingVolume test(true);
  User user(test.volume()), daemon(test.volume());
  for (const char* name : {"OverwriteLittle", "PunchWithinBlock", "StoreAndSync"}) {
    user.make_directory("a");
    user.put("a/large", pattern(80'000));
    std::string expected;
    after_sync = [&] {
      thread_dies_after(test.volume(), kNever, scenario(name).call);
      reap_holders(user.session);
      expected = user.get("a/large");
    };
    test.tier->move_out(daemon.session);
    after_sync = nullptr;
    EXPECT_TRUE(expected != pattern(80'000) && user.get("a/large") == expected) << name;
  }
}

TEST(SpillRaces, AMoveNeverUndoesAnOverwrite) { race_with_write(100, 5000); }
TEST(SpillRaces, AMoveNeverKeepsWhatAWritePastTheEndMustZero) { race_with_write(70'000, 5000); }
TEST(SpillRaces, AReadNeverSeesWhatTakesTheBlocksThatHaveLeft) {
  race([](User& user) { EXPECT_TRUE(user.get("file") == pattern(30'000)); }, pattern(30'000));
}

const Scenario overwrite_whole{
    "OverwriteWholeExtents",
    [bytes = pattern(70'000, 9)](User& user) { (void)user.write(*user.open("a/large"), bytes, 0); }, false};

class OnSpilledFiles : public ::testing::TestWithParam<std::string> {};

TEST_P(OnSpilledFiles, ACallThatIsKilledIsWholeOrAbsentAndLeaksNothing) {
  const Scenario& call = GetParam() == overwrite_whole.name ? overwrite_whole : scenario(GetParam());
  SpillingVolume test;
  User user(test.volume());
  populate(user);
  const Tree before = user.tree();
  thread_dies_after(test.volume(), kNever, call.call);
  const Tree after = user.tree();
  bool died = true;
  for (uint64_t stores = 0; died; ++stores) {
    ASSERT_EQ(leaks_of(test, user), "") << "after " << stores << " stores";
    populate(user);
    test.spill_all(user.session);
    died = thread_dies_after(test.volume(), stores, call.call);
    test.tier->collect(user.session);
    const Tree seen = user.tree();
    ASSERT_EQ(judge(call, died ? before : after, after, seen), "") << "after " << stores << " stores";
  }
}

std::vector<std::string> chosen_calls() {
  if (!soaking())
    return {overwrite_whole.name, "UnlinkLarge", "ShrinkByName", "Grow",
            "WriteIntoUnwritten", "Punch",       "Map"};
  std::vector<std::string> names{overwrite_whole.name};
  for (const Scenario& one : scenarios()) names.push_back(one.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Each, OnSpilledFiles, ::testing::ValuesIn(chosen_calls()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace headpond::fs::testing
