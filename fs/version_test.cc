#include "fs/version.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "fs/mapping.h"
#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {
namespace {

class Version : public ::testing::Test {
 protected:
  uint64_t changes() { return version_of(user_.session, node_)->changes; }
  bool written() { return *has_writer(user_.session, node_); }

  TestVolume volume_{32 << 20};
  User user_{volume_.volume()};
  const Description file_ = *user_.open("f");
  const Node node_ = *user_.find("f");
};

TEST_F(Version, WritesAndResizesChangeItAndReadsDoNot) {
  const uint64_t empty = changes();
  ASSERT_TRUE(user_.write(file_, pattern(10000)));
  const uint64_t filled = changes();
  user_.read(file_, 100, 0);
  EXPECT_EQ(changes(), filled);
  ASSERT_EQ(truncate(user_.session, file_, 5), 0);
  EXPECT_TRUE(empty < filled && filled < changes());
}

TEST_F(Version, AWriterLastsUntilItsDescriptionAndItsMappingHaveGone) {
  ASSERT_TRUE(user_.open("f", O_RDONLY) && user_.open("other"));
  ASSERT_EQ(pin(user_.session, file_, user_.holder), 0);
  EXPECT_FALSE(version_of(user_.session, node_)->was_mapped);
  ASSERT_EQ(map_range(user_.session, file_, 0, kBlockBytes, [](const MappedRun&) { return 0; }), 0);
  user_.close(file_);
  EXPECT_TRUE(written());
  unpin(user_.session, file_, user_.holder);
  EXPECT_FALSE(written());
  EXPECT_TRUE(version_of(user_.session, node_)->was_mapped);
}

TEST_F(Version, WhatIsReadBetweenEqualVersionsIsNeverTorn) {
  const std::string texts[] = {std::string(1 << 20, 'a'), std::string(1 << 20, 'b')};
  ASSERT_TRUE(user_.write(file_, texts[0], 0));
  std::atomic<bool> done = false;
  const std::jthread writer([&] {
    User other(volume_.volume());
    const Description file = *other.open("f");
    for (int round = 0; round < 1000; ++round) EXPECT_TRUE(other.write(file, texts[round % 2], 0));
    done = true;
  });
  for (bool last = false; !last;) {
    last = done;
    const uint64_t before = changes();
    const std::string ends = user_.read(file_, 1, 0) + user_.read(file_, 1, (1 << 20) - 1);
    const bool still = changes() == before;
    ASSERT_TRUE(still ? ends[0] == ends[1] : !last);
  }
}

}  // namespace
}  // namespace headpond::fs::testing
