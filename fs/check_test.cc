#include "fs/check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "fs/testing/damage.h"
#include "fs/testing/scenarios.h"
#include "fs/testing/settings.h"

namespace headpond::fs::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

class Check : public ::testing::Test {
 protected:
  void SetUp() override { fill(); }

  void fill() {
    User user(volume_.volume());
    populate(user);
    tree_ = user.tree();
  }

  InodeId id(const std::string& path) { return id_at(volume_.volume(), path); }
  Inode& inode(const std::string& path) { return volume_.volume().inode(id(path)); }
  Entry& entry(const std::string& path) { return entry_at(volume_.volume(), path); }

  // The damage must be named without being touched, and then be mended. Returns what the volume then holds.
  Tree expect_mended(const std::string& problem) {
    volume_.close();
    const std::string damaged = read_file(path_);
    EXPECT_THAT(check(path_, false).problems, Contains(HasSubstr(problem)));
    EXPECT_TRUE(read_file(path_) == damaged);
    EXPECT_TRUE(check(path_, true).repaired);
    volume_.reopen();
    return User(volume_.volume()).tree();
  }

  TestVolume volume_;
  const std::string& path_ = volume_.options.pool_path;
  Tree tree_;
};

TEST_F(Check, CountsASoundVolume) {
  const uint64_t used_bytes = volume_.volume().used_bytes();
  volume_.close();
  const CheckReport report = check(path_, false);
  EXPECT_EQ(report.problem_count, 0U);
  EXPECT_EQ(report.directories, 8U);
  EXPECT_EQ(report.files, 8 + Bucket::kItems);
  EXPECT_EQ(report.used_bytes, used_bytes);
}

TEST_F(Check, MendsALinkCount) {
  inode("a/twin").links.set(1);
  EXPECT_EQ(expect_mended("miscounts its links"), tree_);
}

TEST_F(Check, PutsAFileThatLostItsNameInLostAndFound) {
  const std::string found = "/lost+found/#" + std::to_string(raw(id("a/large")));
  entry("a/large").text[1] = '/';
  EXPECT_EQ(expect_mended("impossible name")[found], tree_["/a/large"]);
}

TEST_F(Check, BreaksACycleAndKeepsWhatWasInIt) {
  entry("a").parent.set(id("a/sub"));
  const Tree mended = expect_mended("inside itself");
  EXPECT_EQ(mended.size(), tree_.size() + 1);
  EXPECT_THAT(mended, Contains(::testing::Pair(HasSubstr("/large"), tree_["/a/large"])));
}

TEST_F(Check, FindsStorageThatTwoFilesClaim) {
  inode("a/sub/empty").data.set(inode("a/tiny").data.get());
  expect_mended("used twice");
}

TEST_F(Check, FindsARepeatedName) {
  std::memcpy(entry("a/twin").text, "tiny", 4);
  entry("a/twin").parent.set(id("a"));
  expect_mended("repeats a name");
}

TEST_F(Check, AFilePoolThatWasNotStoppedIsSalvagedWhenOpened) {
  const Scratch disk(std::filesystem::temp_directory_path());
  volume_.options.pool_path = disk / "pool";
  volume_.reopen();
  if (volume_.volume().medium() != Medium::kFile) GTEST_SKIP() << "the temporary directory is not on a disk";
  fill();
  inode("a").links.set(77);
  volume_.reopen();
  EXPECT_THAT(volume_.pool->salvage_note(), HasSubstr("1 problem"));
  EXPECT_EQ(User(volume_.volume()).tree(), tree_);
}

TEST_F(Check, AFullPoolKeepsALostFileInItsRoot) {
  {
    User user(volume_.volume());
    user.put("filler", std::string(kMinPoolBytes, 'f'));
    for (unsigned count = 0; user.put("b/" + std::to_string(count), "") == 0;) ++count;
    for (unsigned count = 0; user.link("b/twin", "b/twin" + std::to_string(count)) == 0;) ++count;
  }
  const std::string found = "/#" + std::to_string(raw(id("a/large")));
  entry("a/large").text[1] = '/';
  EXPECT_EQ(expect_mended("impossible name")[found], tree_["/a/large"]);
}

TEST_F(Check, APoolThatWasCutShortIsMendedOnceItIsExtended) {
  ASSERT_EQ(User(volume_.volume()).put("long", pattern(kMinPoolBytes / 2)), 0);
  volume_.close();
  for (uint64_t bytes = kMinPoolBytes - 1; bytes >= kBlockBytes; bytes = bytes * 2 / 3) {
    std::filesystem::resize_file(path_, bytes);
    EXPECT_THAT(check(path_, true).refusal, HasSubstr("cut short"));
    std::filesystem::resize_file(path_, kMinPoolBytes);
    const CheckReport report = check(path_, true);
    ASSERT_TRUE(report.problem_count == 0 || report.repaired) << bytes;
    volume_.reopen();
    EXPECT_EQ(volume_.faults(), "") << bytes;
    volume_.close();
  }
}

TEST_F(Check, TheEarliestTimeThatAnInodeCanHoldIsReported) {
  inode("a/tiny").modified.set(INT64_MIN);
  const timespec time = User(volume_.volume()).stat("a/tiny").st_mtim;
  EXPECT_EQ(time.tv_sec, -9'223'372'037);
  EXPECT_EQ(time.tv_nsec, 145'224'192);
}

TEST(Damage, OfAnyKindIsNamedAndThenRefusedOrMended) {
  DamageTrial trial;
  for (unsigned seed = 0; seed < rounds(150, 10'000); ++seed) {
    std::mt19937 random(seed);
    std::vector<uint8_t> recipe(DamageTrial::kStepBytes * (1 + random() % (seed % 2 == 0 ? 4 : 60)));
    std::ranges::generate(recipe, random);
    ASSERT_EQ(trial.run(recipe), "") << "seed " << seed;
  }
  EXPECT_GT(trial.repaired, trial.refused);
}

}  // namespace
}  // namespace headpond::fs::testing
