#include "fs/check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "fs/survey.h"
#include "fs/testing/scenarios.h"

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

  InodeId id(const std::string& path) { return InodeId{User(volume_.volume()).stat(path).st_ino}; }
  Inode& inode(const std::string& path) { return volume_.volume().inode(id(path)); }
  Entry& entry(const std::string& path) {
    return volume_.volume().at<Entry>(volume_.volume().shadow(id(path)).entry.get());
  }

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
  EXPECT_EQ(report.directories, 6U);
  EXPECT_EQ(report.files, 7 + Bucket::kItems);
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

// Offsets of the words that are not zero in the tables, inodes, entries and tree nodes.
std::vector<uint64_t> metadata_words(const Volume& volume) {
  const uint64_t storage = raw(storage_offset(volume.layout().slot_count, volume.size_bytes()));
  std::vector<uint64_t> words;
  for (uint64_t offset = kBlockBytes; offset < volume.size_bytes(); offset += 8) {
    const Class of = volume.block_class(offset / kBlockBytes).get();
    if (offset >= storage && (of == Class::kNone || of > Class::kTiny64)) continue;
    if (volume.at<uint64_t>(Offset{offset}) != 0 || offset == raw(kIntentsOffset)) words.push_back(offset);
  }
  return words;
}

TEST_F(Check, AnyScrambledVolumeIsMendedAndThenWorks) {
  const std::vector<uint64_t> words = metadata_words(volume_.volume());
  volume_.close();
  const std::string sound = read_file(path_);
  const char* wanted = std::getenv("HEADPOND_TEST_ROUNDS");
  unsigned noticed = 0;
  for (unsigned seed = 0, rounds = wanted != nullptr ? std::stoul(wanted) : 150; seed < rounds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937_64 random(seed);
    std::string image = sound;
    const auto any_word = [&]() -> uint64_t& {
      return reinterpret_cast<uint64_t&>(image[words[random() % words.size()]]);
    };
    for (uint64_t count = 1 + random() % 40; count > 0; --count) {
      uint64_t& word = any_word();
      const uint64_t choices[] = {0, random(), word ^ uint64_t{1} << random() % 64, word + 1, any_word()};
      word = choices[random() % std::size(choices)];
    }
    write_file(path_, image);
    const CheckReport report = check(path_, true);
    ASSERT_EQ(report.refusal, "");
    ASSERT_TRUE(report.problem_count == 0 || report.repaired) << report.problems.back();
    noticed += report.repaired ? 1 : 0;
    volume_.reopen();
    {
      User user(volume_.volume());
      user.empty_out();
      populate(user);
    }
    ASSERT_EQ(volume_.faults(), "");
    volume_.close();
  }
  EXPECT_GT(noticed, 0U);
}

}  // namespace
}  // namespace headpond::fs::testing
