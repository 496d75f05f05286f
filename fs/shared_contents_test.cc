#include <gtest/gtest.h>

#include <bitset>
#include <random>

#include "fs/journal.h"
#include "fs/lock.h"
#include "fs/open_file.h"
#include "fs/shared_contents_ranges.h"
#include "fs/testing/interrupt.h"

namespace headpond::fs::testing {
namespace {

constexpr size_t kBytes = 2000;
using Bytes = std::bitset<kBytes>;

class RangeListTest : public ::testing::Test {
 protected:
  // An open file lends the list two words of auxiliary state, and a lock.
  void change(User& by, const std::function<void(RangeList&)>& step) {
    const ChangeScope scope(by.session);
    const LockScope locked(by.session, shadow.lock);
    RangeList list(by.session, shadow.file_locks, &shadow.lock_changes);
    step(list);
  }

  Bytes held() {
    Bytes bytes;
    change(user, [&](RangeList& list) {
      uint64_t count = 0, end = 0;
      for (ByteRange range = list.next(0); range != ByteRange{}; range = list.next(range.end), ++count) {
        EXPECT_TRUE(range.first < range.end && (count == 0 || range.first > end));
        EXPECT_EQ(list.reach_unlocked(range.end - 1), range.end);
        EXPECT_EQ(list.reach_unlocked(range.end), range.end);
        set(bytes, range, true);
        end = range.end;
      }
      EXPECT_EQ(list.count(), count);
      EXPECT_EQ(list.end(), end);
    });
    return bytes;
  }

  static void set(Bytes& bytes, ByteRange range, bool value) {
    for (uint64_t at = range.first; at < range.end; ++at) bytes[at] = value;
  }

  void clear() {
    change(user, [](RangeList& list) { list.clear(); });
  }

  TestVolume pond;
  User user{pond.volume()};
  Shadow& shadow = *Opened(pond.volume(), *user.open("f")).file.shadow;
};

TEST_F(RangeListTest, HoldsExactlyWhatWasAddedAndNotRemoved) {
  const uint64_t heap_bytes = pond.heap_bytes();
  std::mt19937 random(1);
  Bytes expected;
  for (int step = 0; step < 1500; ++step) {
    const uint64_t first = random() % (kBytes - 100);
    const ByteRange range{first, first + 1 + random() % (step % 20 == 0 ? 100 : 4)};
    const bool adds = random() % 2 == 0;
    change(user, [&](RangeList& list) { adds ? void(list.add(range)) : list.remove(range); });
    set(expected, range, adds);
    ASSERT_EQ(held(), expected) << step;
  }
  clear();
  EXPECT_EQ(pond.heap_bytes(), heap_bytes);
}

TEST_F(RangeListTest, LosesNothingWhenAThreadDiesWhileItAdds) {
  for (const ByteRange added : {ByteRange{13, 14}, ByteRange{8, 45}}) {
    for (uint64_t stores = 0, died = 1; died != 0; ++stores) {
      change(user, [](RangeList& list) {
        for (uint64_t at = 0; at < 80; at += 10) list.add({at, at + 2});
      });
      const Bytes before = held();
      Bytes after = before;
      set(after, added, true);
      const auto add = [&](User& by) { change(by, [&](RangeList& list) { list.add(added); }); };
      died = thread_dies_after(pond.volume(), stores, add) ? 1 : 0;
      const Bytes left = held();
      ASSERT_EQ(left | before, left) << stores;
      ASSERT_EQ(left | after, died != 0 ? after : left) << stores;
      clear();
    }
  }
}

}  // namespace
}  // namespace headpond::fs::testing
