// Ends a thread before each of its stores in turn, and then the thread that repairs it.
#include <gtest/gtest.h>

#include <csetjmp>
#include <random>
#include <thread>

#include "fs/holder.h"
#include "fs/testing/scenarios.h"

namespace headpond::fs::testing {
namespace {

thread_local uint64_t stores_left;
thread_local std::jmp_buf death;

// Runs `call` in a thread that ends, holding all it has, after that many stores. Returns whether it ended so.
bool dies_after(Volume& volume, uint64_t stores, const std::function<void(User&)>& call) {
  bool died = true;
  std::thread([&] {
    User user(volume);
    stores_left = stores;
    if (setjmp(death) == 0) {
      before_shared_store = [](const void*) {
        if (stores_left-- == 0) std::longjmp(death, 1);
      };
      call(user);
      died = false;
    }
    before_shared_store = nullptr;
    user.session.forget();
  }).join();
  return died;
}

class ThreadDeath : public ::testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    populate(survivor_);
    before_ = survivor_.tree();
    dies_after(volume_.volume(), UINT64_MAX, scenario().call);
    after_ = survivor_.tree();
    start_again();
  }

  static const Scenario& scenario() { return scenarios()[GetParam()]; }

  // The survivor looks first, so that it has to find the dead thread's locks by itself.
  void expect_sound() {
    ASSERT_EQ(judge(scenario(), before_, after_, settled_tree()), "");
    ASSERT_EQ(volume_.faults(), "");
    start_again();
  }

  Tree settled_tree() {
    survivor_.tree();
    survivor_.session.repair_dead();
    reap_holders(survivor_.session);
    return survivor_.tree();
  }

  void start_again() {
    reap_holders(survivor_.session);
    survivor_.empty_out();
    ASSERT_EQ(volume_.volume().used_bytes(), empty_pool_bytes_);
    ASSERT_EQ(volume_.heap_bytes(), empty_heap_bytes_);
    populate(survivor_);
  }

  TestVolume volume_;
  User survivor_{volume_.volume()};
  const uint64_t empty_pool_bytes_ = volume_.volume().used_bytes();
  const uint64_t empty_heap_bytes_ = volume_.heap_bytes();
  Tree before_, after_;
};

TEST_P(ThreadDeath, LeavesTheCallWholeOrAbsentAndLeaksNothing) {
  uint64_t stores = 0;
  for (; dies_after(volume_.volume(), stores, scenario().call); ++stores) {
    ASSERT_NO_FATAL_FAILURE(expect_sound()) << "after " << stores << " stores";
  }
  ASSERT_GT(stores, 10U);
  start_again();

  std::mt19937 random(GetParam());
  for (int round = 0; round < 100; ++round) {
    // The repairer has its slot first, or it would take over the dead one's while it starts.
    const uint64_t first = random() % stores;
    const uint64_t second = random() % 40;
    dies_after(volume_.volume(), second, [&](User& repairer) {
      dies_after(volume_.volume(), first, scenario().call);
      repairer.session.repair_dead();
      reap_holders(repairer.session);
    });
    ASSERT_NO_FATAL_FAILURE(expect_sound())
        << "after " << first << " stores, and " << second << " of the repair";
  }
}

INSTANTIATE_TEST_SUITE_P(Each, ThreadDeath, ::testing::Range<size_t>(0, scenarios().size()),
                         [](const auto& info) { return scenarios()[info.param].name; });

}  // namespace
}  // namespace headpond::fs::testing
