#include <gtest/gtest.h>
#include <linux/falloc.h>

#include <random>

#include "fs/mapping.h"
#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {
namespace {

constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

class File : public ::testing::Test {
 protected:
  char* map(uint64_t offset) {
    char* address = nullptr;
    map_range(user_.session, file_, offset, kBlockBytes, [&](const MappedRun& run) {
      address = volume_.volume().pool_base() + run.pool_offset;
      return 0;
    });
    return address;
  }

  TestVolume volume_{32 << 20};
  User user_{volume_.volume()};
  const Description file_ = *user_.open("f");
};

TEST_F(File, BehavesAsAStringUnderRandomChanges) {
  const std::string source = pattern(6 << 20);
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937_64 random(seed);
    const uint64_t scale = uint64_t{1} << (8 + seed % 15);
    const auto amount = [&] {
      const uint64_t bytes = random() % (scale >> random() % 6);
      return random() % 3 == 0 ? round_down(bytes, kBlockBytes) : bytes;
    };
    std::string model;
    truncate(user_.session, file_, 0);
    for (int step = 0; step < 40; ++step) {
      const uint64_t offset = random() % 3 == 0 && model.size() < scale ? model.size() : amount();
      const uint64_t length = amount() + 1;
      const uint64_t choice = random() % 8;
      if (choice == 0) {
        ASSERT_EQ(truncate(user_.session, file_, offset), 0);
        model.resize(offset);
      } else if (choice == 1) {
        ASSERT_EQ(allocate(user_.session, file_, kPunch, offset, length), 0);
        if (offset < model.size()) std::memset(&model[offset], 0, std::min(length, model.size() - offset));
      } else if (choice == 2) {
        const int mode = random() % 2 == 0 ? 0 : FALLOC_FL_KEEP_SIZE;
        ASSERT_EQ(allocate(user_.session, file_, mode, offset, length), 0);
        if (mode == 0) model.resize(std::max(model.size(), offset + length));
      } else {
        const std::string_view bytes(&source[random() % 999], length);
        ASSERT_EQ(*user_.write(file_, bytes, offset), length);
        model.resize(std::max(model.size(), offset + length));
        model.replace(offset, length, bytes);
      }
      ASSERT_TRUE(user_.get("f") == model) << "seed " << seed << ", step " << step;
    }
    ASSERT_EQ(volume_.faults(), "") << "seed " << seed;
  }
}

TEST_F(File, TheLastPossibleByteCanBeWritten) {
  ASSERT_EQ(*user_.write(file_, "z", kMaxFileBytes - 1), 1U);
  EXPECT_EQ(user_.read(file_, 2, kMaxFileBytes - 2), std::string("\0z", 2));
  EXPECT_EQ(*seek(user_.session, file_, 0, SEEK_DATA), round_down(kMaxFileBytes, kBlockBytes));
  EXPECT_EQ(user_.stat("f").st_blocks, 8);
  EXPECT_EQ(user_.write(*user_.open("f", O_WRONLY | O_APPEND), "more").error(), EFBIG);
  EXPECT_EQ(volume_.faults(), "");
}

TEST_F(File, ATinyFileTakesNoWholeBlock) {
  const uint64_t before = volume_.volume().used_bytes();
  ASSERT_EQ(user_.put("tiny", pattern(60)), 0);
  EXPECT_EQ(volume_.volume().used_bytes() - before, sizeof(Inode) + sizeof(Entry) + 64);
}

TEST_F(File, AFullPoolSaysSoAndWorksAgainAfterADelete) {
  const std::string megabyte = pattern(1 << 20);
  size_t total = 0;
  Result<size_t> written = 0;
  while ((written = user_.write(file_, megabyte))) total += *written;
  EXPECT_EQ(written.error(), ENOSPC);
  EXPECT_GT(total, volume_.volume().size_bytes() * 98 / 100);
  EXPECT_EQ(user_.stat("f").st_size, total);
  EXPECT_EQ(user_.rename("f", "g"), 0);
  EXPECT_EQ(truncate(user_.session, file_, (5 << 20) + 1), 0);
  EXPECT_EQ(volume_.faults(), "");
  EXPECT_EQ(user_.put("h", megabyte), 0);
}

TEST_F(File, SpaceThatSmallFilesHadServesALargeOne) {
  int count = 0;
  while (user_.put("s" + std::to_string(count), pattern(count % 1500)) == 0) ++count;
  EXPECT_GT(count, 20'000);
  EXPECT_EQ(volume_.faults(), "");
  user_.empty_out();
  EXPECT_EQ(user_.put("large", pattern(31 << 20)), 0);
}

TEST_F(File, AnAllocationThatCannotFitTakesNothing) {
  const uint64_t before = volume_.volume().used_bytes();
  EXPECT_EQ(allocate(user_.session, file_, 0, 0, int64_t{1} << 40), ENOSPC);
  EXPECT_EQ(volume_.volume().used_bytes(), before);
}

TEST_F(File, AllocatedSpaceCanBeWrittenWhenThePoolIsFull) {
  ASSERT_EQ(allocate(user_.session, file_, 0, 0, 5 << 20), 0);
  ASSERT_EQ(user_.put("rest", pattern(32 << 20)), ENOSPC);
  for (int64_t offset = 77; offset < 5 << 20; offset += 100'000)
    ASSERT_EQ(*user_.write(file_, "x", offset), 1U);
}

TEST_F(File, OneWrittenInNoOrderMapsAsFewRuns) {
  constexpr uint64_t kBlocks = 2048;
  const std::string bytes = pattern(kBlocks * kBlockBytes);
  ASSERT_EQ(truncate(user_.session, file_, bytes.size()), 0);
  for (uint64_t step = 0; step < kBlocks; ++step) {
    const uint64_t offset = step * 1021 % kBlocks * kBlockBytes;
    ASSERT_TRUE(user_.write(file_, std::string_view(bytes).substr(offset, kBlockBytes), offset));
  }
  ASSERT_EQ(pin(user_.session, file_, user_.holder), 0);
  ASSERT_EQ(map(0)[0], bytes[0]);
  std::string mapped;
  unsigned runs = 0;
  map_range(user_.session, file_, 0, bytes.size(), [&](const MappedRun& run) {
    mapped.append(volume_.volume().pool_base() + run.pool_offset, run.length);
    ++runs;
    return 0;
  });
  EXPECT_TRUE(mapped == bytes);
  EXPECT_LE(runs, kBlocks / 64);
  EXPECT_EQ(volume_.faults(), "");
}

TEST_F(File, MappedBlocksStayPutThroughTruncateAndSeeLaterGrowth) {
  ASSERT_TRUE(user_.write(file_, "inline"));
  const uint64_t inode_and_name_bytes = volume_.volume().used_bytes() - 64;
  ASSERT_EQ(pin(user_.session, file_, user_.holder), 0);
  const std::string_view first(map(0), 7);
  const std::string_view later(map(1 << 20), 5);
  EXPECT_EQ(first, std::string("inline\0", 7));
  ASSERT_TRUE(user_.write(file_, "later", 1 << 20));
  EXPECT_EQ(later, "later");

  ASSERT_EQ(truncate(user_.session, file_, 0), 0);
  user_.put("other", pattern(4 << 20));
  EXPECT_EQ(later, std::string(5, '\0'));
  user_.unlink("other");
  unpin(user_.session, file_, user_.holder);
  EXPECT_EQ(volume_.volume().used_bytes(), inode_and_name_bytes);
}

}  // namespace
}  // namespace headpond::fs::testing
