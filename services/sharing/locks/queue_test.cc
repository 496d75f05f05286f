#include "services/sharing/locks/queue.h"

#include <gtest/gtest.h>

namespace headpond::services::locks {
namespace {

using Seats = std::vector<fs::Seat>;
constexpr fs::Seat kA{1}, kB{2}, kC{3};
constexpr fs::LockRange kAll;
constexpr Queue::Clock::time_point kNow;

Queue with_b_and_c_waiting_for_a() {
  Queue queue;
  for (const fs::Seat seat : {kB, kC}) {
    EXPECT_TRUE(queue.arrive(seat, kAll, kNow));
    queue.block(kA, kAll);
  }
  EXPECT_EQ(queue.invite(kNow), Seats{});
  return queue;
}

TEST(LockQueue, AHolderThatLocksAgainComesLast) {
  Queue queue = with_b_and_c_waiting_for_a();
  EXPECT_FALSE(queue.arrive(kA, kAll, kNow));
  for (const fs::Seat next : {kB, kC, kA}) {
    EXPECT_EQ(queue.invite(kNow), Seats{next});
    EXPECT_TRUE(queue.arrive(next, kAll, kNow));
    queue.leave(next, kAll);
  }
}

TEST(LockQueue, AHolderPassesThoseThatItIsStillInTheWayOf) {
  Queue queue = with_b_and_c_waiting_for_a();
  EXPECT_FALSE(queue.arrive(kA, kAll, kNow));
  EXPECT_EQ(queue.invite(kNow), Seats{kB});
  EXPECT_TRUE(queue.arrive(kB, kAll, kNow));
  queue.block(kA, kAll);
  EXPECT_EQ(queue.invite(kNow), Seats{kA});
}

TEST(LockQueue, OneThatDoesNotComeLosesItsTurn) {
  Queue queue = with_b_and_c_waiting_for_a();
  queue.unblock(kA);
  EXPECT_EQ(queue.invite(kNow), Seats{kB});
  EXPECT_FALSE(queue.arrive(kC, kAll, kNow));
  EXPECT_TRUE(queue.arrive(kC, kAll, kNow + 2 * Queue::kInvitationLife));
}

}  // namespace
}  // namespace headpond::services::locks
