#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "fs/check.h"
#include "fs/pool_file.h"
#include "fs/testing/scenarios.h"

namespace headpond::fs::testing {
namespace {

using ::testing::HasSubstr;

class Pools : public ::testing::Test {
 protected:
  // Opening must fail, and leave the pool as it was.
  std::string refusal() {
    const std::string before = read_file(volume_.options.pool_path);
    std::string error;
    EXPECT_EQ(Pool::open({volume_.options.pool_path, volume_.scratch / "second", kMinPoolBytes}, error),
              nullptr);
    EXPECT_TRUE(read_file(volume_.options.pool_path) == before);
    EXPECT_FALSE(std::filesystem::exists(volume_.scratch / "second"));
    return error;
  }

  void edit_superblock(void (*edit)(Superblock&)) {
    volume_.close();
    std::string image = read_file(volume_.options.pool_path);
    auto& superblock = *reinterpret_cast<Superblock*>(image.data());
    edit(superblock);
    superblock.checksum = superblock_checksum(superblock);
    write_file(volume_.options.pool_path, image);
  }

  TestVolume volume_;
};

TEST_F(Pools, ReopenWithAllTheirFilesWhetherOrNotTheyWereClosed) {
  const Scratch disk(std::filesystem::temp_directory_path());
  for (const std::string& path : {volume_.scratch / "other", disk / "pool"}) {
    volume_.options.pool_path = path;
    volume_.options.force_flush = true;
    volume_.reopen();
    Tree tree;
    {
      User user(volume_.volume());
      populate(user);
      tree = user.tree();
      ASSERT_TRUE(user.write(*user.open("", O_TMPFILE | O_RDWR), pattern(50'000)));
    }
    volume_.reopen();
    EXPECT_TRUE(volume_.pool->reopened());
    EXPECT_EQ(User(volume_.volume()).tree(), tree);
    EXPECT_EQ(volume_.faults(), "");
    volume_.close();
    EXPECT_TRUE(check(path, false).stopped_cleanly);
    volume_.reopen();
    User user(volume_.volume());
    EXPECT_EQ(user.put("more", pattern(3 << 20)), 0);
    EXPECT_EQ(user.unlink("more"), 0);
    EXPECT_EQ(user.tree(), tree);
  }
}

TEST_F(Pools, OneInUseIsRefusedUntilItsLastProcessHasGone) {
  EXPECT_THAT(refusal(), HasSubstr("is in use"));
  Volume straggler;
  ASSERT_EQ(straggler.attach(volume_.options.state_path.c_str()), 0);
  volume_.close();
  EXPECT_TRUE(straggler.stopped());
  EXPECT_THAT(check(volume_.options.pool_path, false).refusal, HasSubstr("is in use"));
  straggler.detach();
  EXPECT_EQ(check(volume_.options.pool_path, false).refusal, "");
}

TEST_F(Pools, AFileThatHoldsSomethingElseIsRefused) {
  volume_.close();
  for (const size_t bytes : {size_t{1}, kMinPoolBytes}) {
    write_file(volume_.options.pool_path, pattern(bytes));
    EXPECT_THAT(refusal(), HasSubstr("something other than a Headpond volume"));
  }
}

TEST_F(Pools, ANewerVersionIsRefused) {
  edit_superblock([](Superblock& superblock) { ++superblock.version; });
  EXPECT_THAT(refusal(), HasSubstr("newer format"));
  EXPECT_THAT(check(volume_.options.pool_path, true).refusal, HasSubstr("newer format"));
}

TEST_F(Pools, AnUnknownRequiredFeatureIsRefused) {
  edit_superblock([](Superblock& superblock) { superblock.required_features = 4; });
  EXPECT_THAT(refusal(), HasSubstr("newer format"));
}

TEST_F(Pools, AnUnknownFeatureThatWasAddedLaterIsRefused) {
  edit_superblock([](Superblock& superblock) { superblock.added_features.set(256); });
  EXPECT_THAT(refusal(), HasSubstr("newer format"));
}

TEST_F(Pools, OneFullOfDirectoriesHasRoomForItsStateAndReopens) {
  volume_.options = {volume_.scratch / "large", volume_.options.state_path, 320 << 20};
  volume_.reopen();
  {
    User user(volume_.volume());
    for (unsigned count = 0; user.make_directory(std::to_string(count)) == 0;) ++count;
  }
  EXPECT_GT(volume_.volume().used_bytes(), volume_.volume().size_bytes() / 100 * 99);
  const StateLayout& layout = volume_.volume().layout();
  EXPECT_LT(volume_.heap_bytes() + (64 << 20), raw(layout.chunks) - raw(layout.heap));
  volume_.reopen();
}

TEST_F(Pools, OneThatIsCutShortIsRefused) {
  volume_.close();
  std::filesystem::resize_file(volume_.options.pool_path, kMinPoolBytes / 2);
  EXPECT_THAT(refusal(), HasSubstr("cut short"));
}

TEST_F(Pools, ADamagedOneIsRefused) {
  volume_.volume().inode(volume_.volume().superblock().root).links.set(9);
  volume_.close();
  EXPECT_THAT(refusal(), HasSubstr("is damaged"));
}

TEST_F(Pools, AFailedStartLeavesNoFile) {
  std::string error;
  EXPECT_EQ(Pool::open({volume_.scratch / "new", volume_.scratch / "new-state", 1 << 20}, error), nullptr);
  EXPECT_THAT(error, HasSubstr("from 16 MiB to 8 TiB"));
  EXPECT_FALSE(std::filesystem::exists(volume_.scratch / "new"));
  EXPECT_FALSE(std::filesystem::exists(volume_.scratch / "new-state"));
}

TEST_F(Pools, OnlyWhatIsUsedOrAskedForTakesMemory) {
  const auto backed_bytes = [&] {
    struct stat status;
    return ::stat(volume_.options.pool_path.c_str(), &status) == 0 ? status.st_blocks * 512 : -1;
  };
  EXPECT_LT(backed_bytes(), 8 << 20);
  while (*volume_.pool->back_more(UINT64_MAX)) continue;
  EXPECT_EQ(backed_bytes(), kMinPoolBytes);
}

}  // namespace
}  // namespace headpond::fs::testing
