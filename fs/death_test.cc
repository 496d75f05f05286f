// Ends or stops a thread or a process before each of its stores in turn, and then the one that repairs it.
#include <gtest/gtest.h>

#include <csignal>
#include <random>

#include "fs/holder.h"
#include "fs/testing/scenarios.h"
#include "fs/testing/settings.h"

namespace headpond::fs::testing {
namespace {

class Death : public ::testing::TestWithParam<const Scenario*> {
 protected:
  void SetUp() override {
    populate(survivor_);
    before_ = survivor_.tree();
    thread_dies_after(volume(), kNever, call_);
    after_ = survivor_.tree();
    ASSERT_EQ(start_again(), "");
  }

  Volume& volume() { return test_.volume(); }

  // The survivor looks first, so that it has to find the dead thread's locks by itself.
  std::string harm() {
    survivor_.tree();
    clear_up(survivor_);
    const std::string fault = judge(*GetParam(), before_, after_, survivor_.tree()) + test_.faults();
    return fault.empty() ? start_again() : fault;
  }

  static void clear_up(User& user) {
    user.session.repair_dead();
    reap_holders(user.session);
  }

  std::string start_again() {
    reap_holders(survivor_.session);
    survivor_.empty_out();
    if (count_holders(survivor_.session) != 1) return "a holder has leaked";
    if (volume().used_bytes() != empty_pool_bytes_) return "space has leaked from the pool";
    if (test_.heap_bytes() != empty_heap_bytes_) return "auxiliary state has leaked";
    populate(survivor_);
    return "";
  }

  // The repairer has its slot first, or it would take over the dead one's while it starts.
  bool repairer_dies_after(uint64_t first, uint64_t second) {
    return thread_dies_after(volume(), second, [&](User& repairer) {
      thread_dies_after(volume(), first, call_);
      clear_up(repairer);
    });
  }

  uint64_t count_stores() {
    static uint64_t stores;
    stores = 0;
    thread_dies_after(volume(), kNever, [&](User& user) {
      before_shared_store = [](const void*) { ++stores; };
      call_(user);
    });
    start_again();
    return stores;
  }

  TestVolume test_;
  User survivor_{test_.volume()};
  const Call& call_ = GetParam()->call;
  const uint64_t empty_pool_bytes_ = test_.volume().used_bytes();
  const uint64_t empty_heap_bytes_ = test_.heap_bytes();
  Tree before_, after_;
};

TEST_P(Death, LeavesTheCallWholeOrAbsentAndLeaksNothing) {
  uint64_t stores = 0;
  for (; thread_dies_after(volume(), stores, call_); ++stores)
    ASSERT_EQ(harm(), "") << "after " << stores << " stores";
  EXPECT_GT(stores, 5U);
}

// Every step of the repair, after each step of the call in a soak and otherwise after a seeded one.
TEST_P(Death, OfTheRepairerDoesSoToo) {
  const uint64_t stores = count_stores();
  const uint64_t chosen = std::mt19937(stores)() % stores;
  for (uint64_t first = soaking() ? 0 : chosen; first < (soaking() ? stores : chosen + 1); ++first) {
    bool died = true;
    for (uint64_t second = 0; died; ++second) {
      died = repairer_dies_after(first, second);
      ASSERT_EQ(harm(), "") << "after " << first << " stores, and " << second << " of the repair";
    }
  }
}

class Signal : public Death {};

TEST_P(Signal, ThatKillsLeavesTheCallWholeOrAbsentAndLeaksNothing) {
  for (uint64_t stores = 0;; ++stores) {
    const int signal = Child(volume(), stores, SIGKILL, call_).wait();
    ASSERT_EQ(harm(), "") << "after " << stores << " stores";
    if (signal == 0) break;
    ASSERT_EQ(signal, SIGKILL);
  }
}

// Each lock that a slot lists, with its word.
std::vector<std::pair<Offset, uint64_t>> held_locks(const Volume& volume) {
  std::vector<std::pair<Offset, uint64_t>> locks;
  for (uint32_t index = 0; index < volume.header().slots_used.get(); ++index) {
    const Slot& slot = volume.slot(index);
    const auto add = [&](Offset lock) { locks.emplace_back(lock, volume.at<Lock>(lock).word.get()); };
    for (const Shared<Offset>& lock : std::span(slot.held.items, slot.held.count.get())) add(lock.get());
    if (slot.segment.get() != Offset::kNone) add(slot.segment.get());
  }
  return locks;
}

TEST_P(Signal, ThatStopsRobsTheProcessOfNothing) {
  size_t locks_seen = 0;
  for (uint64_t stores = 0;; ++stores) {
    Child child(volume(), stores, SIGSTOP, call_);
    if (child.wait() == 0) break;
    const auto locks = held_locks(volume());
    locks_seen += locks.size();
    survivor_.session.repair_dead();
    ASSERT_EQ(reap_holders(survivor_.session), 0U);
    User(volume()).session.repair_dead();  // A newcomer must not take its slot either.
    ASSERT_EQ(held_locks(volume()), locks) << "after " << stores << " stores";
    ASSERT_EQ(child.resume_and_wait(), 0);
    ASSERT_TRUE(survivor_.tree() == after_) << "after " << stores << " stores";
    ASSERT_EQ(harm(), "") << "after " << stores << " stores";
  }
  EXPECT_GT(locks_seen, 0U);
}

std::vector<const Scenario*> all_or(const std::vector<std::string>& names) {
  std::vector<const Scenario*> chosen;
  for (const Scenario& one : scenarios()) {
    if (names.empty() || soaking() || std::ranges::count(names, one.name) != 0) chosen.push_back(&one);
  }
  return chosen;
}

const auto name_of = [](const auto& info) { return info.param->name; };
INSTANTIATE_TEST_SUITE_P(Each, Death, ::testing::ValuesIn(all_or({})), name_of);
INSTANTIATE_TEST_SUITE_P(Each, Signal, ::testing::ValuesIn(all_or({"RenameDirectoryOver", "Overwrite"})),
                         name_of);

TEST(Deaths, TheRepairOfAnOverwriteNeverMovesASharedOffsetBack) {
  TestVolume test;
  User survivor(test.volume());
  const std::string bytes = pattern(5000);
  survivor.put("file", bytes + bytes + bytes);
  const Description file = *survivor.open("file");
  const auto overwrite = [&](User& user) { (void)user.write(file, bytes); };
  for (uint64_t stores = 0; thread_dies_after(test.volume(), stores, overwrite); ++stores) {
    overwrite(survivor);
    const uint64_t offset = offset_of(survivor.session, file);
    survivor.session.repair_dead();
    ASSERT_EQ(offset_of(survivor.session, file), offset) << "after " << stores << " stores";
    set_offset(survivor.session, file, 0);
  }
}

}  // namespace
}  // namespace headpond::fs::testing
