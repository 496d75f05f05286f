#include "fs/spill_places.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

namespace headpond::fs {
namespace {

TEST(SpillPlaces, ASearchKeepsACopyThatIsUsedMeanwhile) {
  SpillPlaces places(kBlockBytes, 3 * kBlockBytes);
  places.keep_copy(Offset{kChunkBytes}, {kBlockBytes, 2 * kBlockBytes});
  const std::vector<Place> unmet = places.begin_search();
  ASSERT_TRUE(places.use_copy(Offset{kChunkBytes}));
  bool some_were_busy = false;
  EXPECT_THAT(places.end_search(unmet, some_were_busy),
              ::testing::ElementsAre(Place{2 * kBlockBytes, 3 * kBlockBytes}));
}

TEST(SpillPlaces, NeverOverlapAndLargeOnesAreAligned) {
  SpillPlaces places(kBlockBytes, 0);
  std::mt19937 random(1);
  std::vector<Place> held;
  uint64_t held_bytes = 0;
  for (int turn = 0; turn < 3000; ++turn) {
    if (!held.empty() && random() % 5 < 2) {
      std::swap(held[random() % held.size()], held.back());
      places.leave({held.back()}, {held.back()});
      held_bytes -= held.back().bytes();
      held.pop_back();
    } else {
      const unsigned level = random() % (kMaxRunLevel + 1);
      const Place place = places.take({level}).at(0);
      ASSERT_EQ(place.bytes(), level_bytes(level));
      ASSERT_GE(place.first, kBlockBytes);
      ASSERT_TRUE(place.bytes() < SpillPlaces::kAlignedBytes ||
                  place.first % SpillPlaces::kAlignedBytes == 0);
      ASSERT_TRUE(std::ranges::none_of(held, [&](Place other) { return other.meets(place); }));
      held.push_back(place);
      held_bytes += place.bytes();
    }
    ASSERT_EQ(places.taken_bytes(), held_bytes);
  }
}

}  // namespace
}  // namespace headpond::fs
