#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <future>

#include "fs/mapping.h"
#include "fs/retention.h"
#include "fs/testing/scenarios.h"
#include "fs/testing/tenancy.h"
#include "fs/xattr.h"

namespace headpond::fs::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class HandOver : public ::testing::Test, public Tenancy {
 protected:
  void expect_passed(const CheckReport& report) {
    EXPECT_EQ(report.refusal, "");
    EXPECT_THAT(report.problems, IsEmpty());
  }
  void fill_up() {
    for (unsigned count = 0; writer().put("filler" + std::to_string(count), std::string(1 << 20, 'f')) == 0;)
      ++count;
    for (unsigned count = 0; writer().put("crumb" + std::to_string(count), std::string(4096, 'c')) == 0;)
      ++count;
  }
  CheckReport pause_and_commit() {
    Pause pause(volume(), 60s);
    EXPECT_EQ(pause.error(), 0);
    pause.retain();
    CheckReport report = commit(paths, rights);
    if (report.problem_count == 0) pause.release_earlier();
    return report;
  }
  std::unique_ptr<Pool> open_beside(Access access, std::string& error) {
    return Pool::open({.pool_path = paths.pool, .state_path = scratch / "other-state", .access = access},
                      error);
  }
};

TEST_F(HandOver, AllThatAWriterMayDoPasses) {
  User& user = writer();
  for (const Scenario& scenario : scenarios()) scenario.call(user);
  ASSERT_EQ(user.put("their-program", "drops its set-id bits"), 0);
  ASSERT_EQ(user.make_directory("drop/inherits"), 0);
  ASSERT_EQ(user.put("drop/inherits/too", "bytes"), 0);
  ASSERT_EQ(user.rename("drop/inherits", "moved"), 0);
  ASSERT_EQ(user.unlink("theirs"), 0);
  ASSERT_EQ(user.put("in-its-place", ""), 0);
  ASSERT_EQ(set_owner(user.session, user.who, *user.find("full"), kWriter, kOwnGroup), 0);
  ASSERT_EQ(set_mode(user.session, user.who, *user.find("full"), 02700), 0);
  const Tree tree = User(volume()).tree();
  close();
  expect_passed(hand_over());
  expect_passed(hand_over());
  EXPECT_EQ(tree_for_readers(), tree);
}

TEST_F(HandOver, RollbackBringsRemovedFilesBackFromAPoolThatWasFilled) {
  User(volume()).empty_out();
  EXPECT_GT(retained_bytes(volume()), 80'000U);
  fill_up();
  close();
  ASSERT_EQ(roll_back(paths), "");
  EXPECT_EQ(tree_for_readers(), checkpointed);
}

TEST_F(HandOver, CommitMovesTheCheckpointAndGivesSpaceBack) {
  ASSERT_EQ(writer().put("big", pattern(6 << 20)), 0);
  expect_passed(pause_and_commit());
  ASSERT_EQ(writer().unlink("big"), 0);
  EXPECT_GE(retained_bytes(volume()), 6U << 20);
  EXPECT_EQ(writer().put("next", pattern(12 << 20, 2)), ENOSPC);
  ASSERT_EQ(writer().unlink("next"), 0);
  expect_passed(pause_and_commit());
  EXPECT_EQ(retained_bytes(volume()), 0U);
  EXPECT_EQ(faults_of(volume()), "");
  ASSERT_EQ(writer().put("next", pattern(12 << 20, 2)), 0);
  expect_passed(pause_and_commit());
  const Tree committed = User(volume()).tree();

  User(volume()).empty_out();
  fill_up();
  close();
  ASSERT_EQ(roll_back(paths), "");
  EXPECT_TRUE(tree_for_readers() == committed);
}

TEST_F(HandOver, AFailedCommitKeepsTheCheckpointAndItsBlocks) {
  ASSERT_EQ(writer().unlink("a/large"), 0);
  inode("theirs").uid.set(kWriter);
  EXPECT_EQ(pause_and_commit().problem_count, 1U);
  fill_up();
  close();
  ASSERT_EQ(roll_back(paths), "");
  EXPECT_EQ(tree_for_readers(), checkpointed);
}

TEST_F(HandOver, EveryCommitBesideABusyWriterPasses) {
  std::atomic<bool> ended = false;
  std::atomic<unsigned> rounds = 0;
  const std::future<void> busy = std::async(std::launch::async, [&] {
    User user(volume());
    user.who = writer().who;
    for (; !ended; ++rounds) {
      user.make_directory("busy");
      user.put("busy/file", pattern(1 + rounds * 997 % 20'000));
      user.rename("busy/file", "a/renamed");
      user.remove_directory("busy");
    }
  });
  for (unsigned commits = 0; (commits < 50 || rounds < 1000) && !HasFailure(); ++commits) {
    expect_passed(pause_and_commit());
    for (const unsigned seen = rounds; rounds == seen;) std::this_thread::yield();
  }
  ended = true;
}

TEST_F(HandOver, AKilledWritersChangeIsFinishedForReaders) {
  Intent& intent = volume().at<Intent>(kIntentsOffset, 7);
  intent.stores[0] = {raw(volume().offset_of(&inode("a/tiny").size)), 10};
  intent.count.set(1);
  crash();
  std::string error;
  EXPECT_EQ(open_beside(Access::kReadOnly, error), nullptr);
  EXPECT_THAT(error, HasSubstr("not been verified"));
  expect_passed(hand_over());
  open(Access::kReadOnly);
  EXPECT_EQ(writer().get("a/tiny"), pattern(10));
}

TEST_F(HandOver, AnInodeThatWasDeadAtTheCheckpointCountsAsNew) {
  ASSERT_EQ(writer().put("planted", ""), 0);
  const InodeId planted = id("planted");
  ASSERT_EQ(writer().unlink("planted"), 0);
  volume().inode(planted).uid.set(0);
  expect_passed(pause_and_commit());
  volume().inode(planted).links.set(1);
  entry("full/0").inode.set(planted);
  EXPECT_THAT(pause_and_commit().problems, ::testing::ElementsAre(HasSubstr("another user")));
}

TEST_F(HandOver, APoolThatWasCutShortGetsItsNamesBack) {
  close();
  std::filesystem::resize_file(paths.pool, 0);
  EXPECT_EQ(hand_over().problem_count, 1U);
  ASSERT_EQ(roll_back(paths), "");
  expect_passed(hand_over());
  EXPECT_EQ(tree_for_readers()["/a/tiny"], checkpointed["/a/tiny"]);
}

TEST_F(HandOver, APoolThatWasMadeLongerIsTrimmed) {
  close();
  std::filesystem::resize_file(paths.pool, 2 * kMinPoolBytes);
  expect_passed(hand_over());
  EXPECT_EQ(std::filesystem::file_size(paths.pool), kMinPoolBytes);
}

TEST_F(HandOver, TheSavedPoolIsTheDamagedOne) {
  inode("a").links.set(77);
  close();
  const os::File copy((scratch / "saved").c_str(), O_WRONLY | O_CREAT, 0600);
  ASSERT_EQ(save_pool(paths.pool, copy.descriptor()), "");
  struct stat status;
  fstat(copy.descriptor(), &status);
  EXPECT_LT(status.st_blocks * 512, 1 << 20);
  EXPECT_TRUE(read_file(scratch / "saved") == read_file(paths.pool));
}

TEST_F(HandOver, IsRefusedWhileThePoolIsInUse) {
  EXPECT_THAT(hand_over().refusal, HasSubstr("in use"));
  EXPECT_THAT(roll_back(paths), HasSubstr("in use"));
}

TEST_F(HandOver, ANewerOrDamagedCheckpointIsRefusedAndNothingIsTouched) {
  close();
  const std::string pool_bytes = read_file(paths.pool);
  const std::string sound = read_file(paths.checkpoint);
  for (const auto& [place, message] :
       {std::pair{8, "newer format"}, {0, "damaged"}, {12, "damaged"}, {9000, "damaged"}}) {
    std::string spoilt = sound;
    ++spoilt[place];
    write_file(paths.checkpoint, spoilt);
    EXPECT_THAT(hand_over().refusal, HasSubstr(message));
    EXPECT_THAT(roll_back(paths), HasSubstr(message));
    EXPECT_TRUE(read_file(paths.checkpoint) == spoilt && read_file(paths.pool) == pool_bytes);
  }
}

TEST_F(HandOver, ReadersShareThePoolAndExcludeAWriter) {
  std::string error;
  EXPECT_EQ(open_beside(Access::kReadOnly, error), nullptr);
  EXPECT_THAT(error, HasSubstr("in use"));
  close();
  open(Access::kReadOnly);
  EXPECT_EQ(open_beside(Access::kCheckpointed, error), nullptr);
  const std::unique_ptr<Pool> second = open_beside(Access::kReadOnly, error);
  ASSERT_NE(second, nullptr) << error;
  EXPECT_EQ(User(second->volume()).tree(), checkpointed);
}

// The pool is mapped read-only, so a store that was overlooked would end the test.
TEST_F(HandOver, AReaderChangesNothing) {
  close();
  const std::string before = read_file(paths.pool);
  open(Access::kReadOnly);
  User& user = writer();
  const Node file = *user.find("a/tiny");
  EXPECT_THAT(
      (std::vector{user.put("new", ""), user.put("a/tiny", ""), user.unlink("a/tiny"),
                   user.make_directory("d"), user.remove_directory("b/empty"), user.rename("a", "c"),
                   user.link("a/tiny", "t"), user.symlink("t", "s"),
                   user.open("a/tiny", O_RDONLY | O_TRUNC).error(),
                   user.open("a", O_RDWR | O_TMPFILE).error(), truncate(user.session, user.who, file, 0),
                   set_mode(user.session, user.who, file, 0), access(user.session, user.who, file, W_OK),
                   set_xattr(user.session, user.who, file, "user.a", "", 0)}),
      ::testing::Each(EROFS));
  EXPECT_EQ(user.make_directory("a"), EEXIST);
  EXPECT_EQ(user.read(*user.open("a/tiny", O_RDONLY | O_CREAT), 200), pattern(100));
  while (*pool->back_more(UINT64_MAX)) continue;
  close();
  EXPECT_TRUE(read_file(paths.pool) == before);
}

TEST_F(HandOver, AReaderMapsWholeBlocksAndCopiesTheRest) {
  close();
  open(Access::kReadOnly);
  User& user = writer();
  for (const char* path : {"a/tiny", "a/large", "b/sparse", "b/pieces", "a/sub/empty"}) {
    constexpr uint64_t kBytes = 1 << 17;
    const Description file = *user.open(path, O_RDONLY);
    ASSERT_EQ(pin(user.session, file, user.holder), 0);
    std::string seen;
    const auto take = [&](const MappedRun& run) {
      if (run.pool_offset == MappedRun::kNeedsCopy) {
        EXPECT_EQ(run.length, kBlockBytes);
        seen += user.read(file, run.length, static_cast<int64_t>(run.file_offset));
      } else if (run.pool_offset != MappedRun::kZeros) {
        seen.append(volume().pool_base() + run.pool_offset, run.length);
      }
      seen.resize(run.file_offset + run.length);
      return 0;
    };
    ASSERT_EQ(map_range(user.session, file, 0, kBytes, take), 0);
    EXPECT_EQ(sync(user.session, file), 0);
    std::string expected = user.get(path);
    expected.resize(kBytes);
    EXPECT_TRUE(seen == expected) << path;
    unpin(user.session, file, user.holder);
  }
}

}  // namespace
}  // namespace headpond::fs::testing
