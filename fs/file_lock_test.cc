#include "fs/file_lock.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {
namespace {

struct Locker : User {
  using User::User;

  FileLock range(short type, uint64_t first, uint64_t last) const {
    return {LockKind::kProcess, type, first, last, holder, 0, static_cast<pid_t>(holder)};
  }
  Status set(short type, uint64_t first, uint64_t last, LockWait* wait = nullptr) {
    return set_lock(session, file, range(type, first, last), wait);
  }

  const Description file = *open("f");
};

class FileLocks : public ::testing::Test {
 protected:
  TestVolume volume_;
  Locker one_{volume_.volume()}, other_{volume_.volume()};
};

TEST_F(FileLocks, RangesSplitAndMergeAsAMapOfBytesWould) {
  std::array<short, 24> model;
  model.fill(F_UNLCK);
  std::mt19937 random(1);
  for (int step = 0; step < 2000; ++step) {
    const auto [first, last] = std::minmax({random() % model.size(), random() % model.size()});
    const short type = std::array<short, 3>{F_RDLCK, F_WRLCK, F_UNLCK}[random() % 3];
    ASSERT_EQ(one_.set(type, first, last), 0);
    std::fill(model.begin() + first, model.begin() + last + 1, type);
    for (size_t byte = 0; byte < model.size(); ++byte) {
      const FileLock found = *test_lock(other_.session, other_.file, other_.range(F_WRLCK, byte, byte));
      ASSERT_EQ(found.type, model[byte]);
      if (found.type == F_UNLCK) continue;
      ASSERT_TRUE(found.first == 0 || model[found.first - 1] != found.type);
      ASSERT_TRUE(found.last + 1 == model.size() || model[found.last + 1] != found.type);
    }
  }
}

TEST_F(FileLocks, AnEndedHoldersLocksAreGoneAtOnce) {
  const FileLock whole{LockKind::kFlock, F_WRLCK};
  {
    Locker brief(volume_.volume());
    ASSERT_EQ(brief.set(F_WRLCK, 0, 9), 0);
    ASSERT_EQ(set_lock(brief.session, brief.file, whole), 0);
    EXPECT_EQ(one_.set(F_RDLCK, 9, 9), EAGAIN);
    EXPECT_EQ(set_lock(one_.session, one_.file, whole), EAGAIN);
  }
  EXPECT_EQ(set_lock(one_.session, one_.file, whole), 0);
  EXPECT_EQ(one_.set(F_RDLCK, 9, 9), 0);
}

TEST_F(FileLocks, AWaitThatCouldNeverEndIsRefusedButAnOldOneDoesNotCount) {
  LockWait wait{};
  one_.set(F_WRLCK, 0, 0);
  other_.set(F_WRLCK, 1, 1);
  ASSERT_EQ(one_.set(F_WRLCK, 1, 1, &wait), EAGAIN);
  const LockWait first_wait = wait;
  EXPECT_EQ(other_.set(F_WRLCK, 0, 0, &wait), EDEADLK);
  other_.set(F_UNLCK, 1, 1);
  EXPECT_NE(first_wait.word->load(), first_wait.value);
  EXPECT_EQ(other_.set(F_WRLCK, 0, 0, &wait), EAGAIN);
}

TEST_F(FileLocks, MovedLocksBelongToTheNewHolder) {
  one_.set(F_WRLCK, 0, 9);
  move_record_locks(one_.session, one_.file, one_.holder, other_.holder);
  EXPECT_EQ(one_.set(F_WRLCK, 0, 0), EAGAIN);
  release_record_locks(other_.session, other_.file, other_.holder);
  EXPECT_EQ(one_.set(F_WRLCK, 0, 0), 0);
}

}  // namespace
}  // namespace headpond::fs::testing
