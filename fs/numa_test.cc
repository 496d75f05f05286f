// On a made-up machine, where each of two processors is a NUMA node.
#include <gtest/gtest.h>
#include <sched.h>

#include <thread>

#include "fs/delegation.h"
#include "fs/extents.h"
#include "fs/testing/interrupt.h"

namespace headpond::fs::testing {
namespace {

constexpr size_t kFileBytes = size_t{1} << 20;

class Numa : public ::testing::Test {
 protected:
  void SetUp() override {
    sched_getaffinity(0, sizeof(allowed_), &allowed_);
    for (unsigned processor = 0; processor < CPU_SETSIZE; ++processor) {
      if (CPU_ISSET(processor, &allowed_)) processors_.push_back(processor);
    }
    if (processors_.size() < 2) GTEST_SKIP() << "it takes two processors";
    Topology& topology = test_.options.topology;
    topology = {2, std::vector<uint8_t>(CPU_SETSIZE),
                [this](std::span<char> range, unsigned node) { placed_[node].push_back(range); }};
    topology.processor_nodes[processors_[1]] = 1;
    test_.reopen();
  }
  void TearDown() override { sched_setaffinity(0, sizeof(allowed_), &allowed_); }

  void move_to(unsigned node) {
    cpu_set_t one{};
    CPU_SET(processors_[node], &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  }

  // That on which the memory of a byte of a file was asked to be.
  unsigned node_of(User& user, const std::string& path, uint64_t offset) {
    Volume& volume = test_.volume();
    const Span span = find_span(volume, *Handle(volume, *user.find(path)).inode, offset);
    const char* byte = volume.data(span.storage_at(offset));
    const auto holds = [byte](std::span<char> range) {
      return range.data() <= byte && byte < range.data() + range.size();
    };
    return std::ranges::any_of(placed_[0], holds) ? 0 : std::ranges::any_of(placed_[1], holds) ? 1 : 2;
  }

  std::jthread delegate_on(unsigned node) {
    std::jthread thread([this, node](const std::stop_token& stop) {
      move_to(node);
      User user(test_.volume());
      run_errands(user.session, node, stop);
    });
    while (test_.volume().header().delegates_pid.get() == 0) std::this_thread::yield();
    return thread;
  }

  cpu_set_t allowed_{};
  std::vector<unsigned> processors_;
  std::vector<std::span<char>> placed_[2];
  TestVolume test_{64 << 20};
};

TEST_F(Numa, AWriterGetsBlocksFromItsOwnNodeUntilThatIsFull) {
  User user(test_.volume());
  for (const unsigned node : {1, 0, 1}) {
    move_to(node);
    const std::string path = "from" + std::to_string(node);
    ASSERT_EQ(user.put(path, pattern(kFileBytes)), 0);
    EXPECT_EQ(node_of(user, path, 0), node);
    EXPECT_EQ(node_of(user, path, kFileBytes - 1), node);
  }
  ASSERT_EQ(user.put("huge", std::string(48 * kFileBytes, 'h')), 0);
  EXPECT_EQ(node_of(user, "huge", 0), 1U);
  EXPECT_EQ(node_of(user, "huge", 47 * kFileBytes), 0U);
  EXPECT_EQ(test_.faults(), "");
}

TEST_F(Numa, OnlyLargeWritesToAnotherNodeAreDelegated) {
  User user(test_.volume());
  move_to(1);
  user.put("file", pattern(kFileBytes));
  const Description file = *user.open("file");
  const auto delegated = [&](size_t bytes) {
    const uint64_t before = test_.volume().activity().bytes_delegated;
    // A writer does not wait long for a delegate that has no processor just then.
    for (unsigned seed = 2; seed < 50 && test_.volume().activity().bytes_delegated == before; ++seed) {
      EXPECT_EQ(*user.write(file, pattern(bytes, seed), 0), bytes);
      EXPECT_TRUE(user.read(file, bytes, 0) == pattern(bytes, seed));
    }
    return test_.volume().activity().bytes_delegated != before;
  };
  test_.volume().min_delegated_bytes().set(65536);
  {
    const std::jthread delegate = delegate_on(1);
    EXPECT_FALSE(delegated(65536));
    move_to(0);
    EXPECT_FALSE(delegated(65535));
    EXPECT_TRUE(delegated(65536));
  }
  EXPECT_FALSE(delegated(65536));
  user.close(file);
}

TEST_F(Numa, NoDelegateWritesForAWriterThatHasBeenRepaired) {
  User user(test_.volume());
  move_to(1);
  user.put("file", pattern(65536));
  move_to(0);
  test_.volume().min_delegated_bytes().set(65536);
  delegate_on(1);
  const std::string bytes = pattern(65536, 2);
  const auto write = [&](User& writer) { (void)writer.write(*writer.open("file"), bytes, 0); };
  unsigned left_asking = 0;
  for (uint64_t stores = 0; thread_dies_after(test_.volume(), stores, write); ++stores) {
    const auto asking = [&] { return test_.volume().slot(1).errand.state.get() == Errand::kAsked; };
    left_asking += asking() ? 1 : 0;
    user.session.repair_dead();
    ASSERT_FALSE(asking()) << "killed at store " << stores;
  }
  EXPECT_GT(left_asking, 0U);
}

}  // namespace
}  // namespace headpond::fs::testing
