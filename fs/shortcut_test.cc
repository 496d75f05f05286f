// The ways round a full walk or a description: each must give what the long way gives.
#include <gtest/gtest.h>

#include <random>

#include "fs/testing/interrupt.h"
#include "fs/whole_file.h"

namespace headpond::fs::testing {
namespace {

class Shortcuts : public ::testing::Test {
 protected:
  Status put(const std::string& name, std::string_view bytes) {
    Path path(test_.volume().root(), name);
    return put_file(user_.session, user_.who, path, 0640, bytes);
  }

  Result<uint64_t> get(const std::string& name, std::string& room) {
    Path path(test_.volume().root(), name);
    return get_file(user_.session, user_.who, path, room);
  }

  // With one component at a time, which nothing remembers.
  Node find_slowly(const std::string& text) {
    Node at = test_.volume().root();
    for (size_t start = 0; start < text.size(); start += 2) {
      Path path(at, std::string_view(text).substr(start, 1));
      const Result<Node> next = resolve(user_.session, user_.who, path, Follow::kNo);
      if (!next) return Node::kNone;
      at = *next;
    }
    return at;
  }

  TestVolume test_;
  User user_{test_.volume()};
};

TEST_F(Shortcuts, PutAndGetAgreeWithReadAndWriteAtEverySize) {
  const uint64_t empty_bytes = test_.volume().used_bytes();
  for (const size_t size : {0, 1, 64, 2048, 2049, 4096, 4097, 20'000, 28'672, 28'673, 32'768}) {
    const std::string bytes = pattern(size, size);
    ASSERT_EQ(put("file", bytes), 0);
    EXPECT_EQ(user_.get("file"), bytes) << size;
    EXPECT_EQ(user_.stat("file").st_blocks * 512, round_up(size, kBlockBytes));
    std::string room(size / 2, '\0');
    EXPECT_EQ(*get("file", room), size);
    EXPECT_EQ(room, bytes.substr(0, size / 2));
    EXPECT_EQ(test_.faults(), "");
  }
  EXPECT_EQ(put("file", pattern(32'769)), EFBIG);
  user_.empty_out();
  EXPECT_EQ(test_.volume().used_bytes(), empty_bytes);
}

TEST_F(Shortcuts, PutLeavesAnOpenFileItsOldBytesAndRefusesWhatRenameWould) {
  user_.put("file", "old");
  const Description old = *user_.open("file");
  ASSERT_EQ(put("file", "new"), 0);
  EXPECT_EQ(user_.read(old, 10) + user_.get("file"), "oldnew");
  user_.close(old);
  user_.make_directory("closed", 0755);
  EXPECT_EQ(put("closed", "x"), EISDIR);
  EXPECT_EQ(put("none/file", "x"), ENOENT);
  user_.who = {4242, 4242};
  EXPECT_EQ(put("closed/file", "x"), EACCES);
  std::string room(8, '\0');
  EXPECT_EQ(get("file", room).error(), EACCES);
  EXPECT_EQ(get("closed", room).error(), EISDIR);
  EXPECT_EQ(test_.faults(), "");
}

TEST_F(Shortcuts, CachedPathsStayRightUnderRenamesRemovalsAndChangesOfMode) {
  ASSERT_EQ(test_.volume().paths().resize(256), 0);
  User changer(test_.volume());
  user_.who = {4242, 4242};
  std::mt19937 random(7);
  const auto any_path = [&](unsigned depth) {
    std::string text(1, static_cast<char>('a' + random() % 2));
    while (--depth > 0) text += {'/', static_cast<char>('a' + random() % 2)};
    return text;
  };
  unsigned found = 0;
  for (int round = 0; round < 2000; ++round) {
    const std::string path = any_path(1 + random() % 4);
    if (const unsigned choice = random() % 16; choice < 2) {
      changer.rename(path, any_path(1 + random() % 4), choice == 0 ? RENAME_EXCHANGE : 0);
    } else if (choice < 5) {
      changer.remove_directory(path);
    } else if (const Result<Node> node = changer.find(path)) {
      set_mode(changer.session, changer.who, *node, choice == 5 ? 0700 : 0755);
    } else {
      changer.make_directory(path);
    }
    for (int lookup = 0; lookup < 16; ++lookup) {
      const std::string text = any_path(4);
      const Node node = *user_.find(text);
      ASSERT_EQ(node, find_slowly(text)) << "round " << round << ": " << text;
      found += node != Node::kNone ? 1 : 0;
    }
  }
  EXPECT_GT(found, 3000U);
}

TEST_F(Shortcuts, ALookupInOrderSeesRenamesAndRemovalsAhead) {
  user_.make_directory("other");
  for (const char* name : {"0", "1", "2", "3", "4", "5", "6", "7", "8"}) user_.put(name, name);
  const Description open = *user_.open("7");
  const auto after_two = [&](const char* first, const char* second, const char* name) {
    user_.get(first), user_.get(second);
    EXPECT_TRUE(user_.session.trail().in_order);
    return user_.find(name) ? user_.get(name) : "absent";
  };
  EXPECT_EQ(after_two("0", "1", "2"), "2");
  user_.unlink("7");
  EXPECT_EQ(after_two("5", "6", "7"), "absent");
  user_.rename("6", "other/6");
  EXPECT_EQ(after_two("4", "5", "6"), "absent");
  user_.rename("8", "5");
  EXPECT_EQ(after_two("3", "4", "5"), "8");
  user_.rename("0", "4", RENAME_EXCHANGE);
  EXPECT_EQ(after_two("2", "3", "4"), "0");
  user_.close(open);
}

// A short name changes in place, a word at a time, so on the way its entry spells names that never existed.
TEST_F(Shortcuts, ALookupInOrderNeverBelievesAHalfChangedName) {
  const std::string before = "oldoldoldoldoldoldold", after = "newnewnewnewnewnewnew";
  const std::string mixed = after.substr(0, 6) + before.substr(6);
  const std::string first = std::string(before.size(), '0'), second = std::string(before.size(), '1');
  for (const std::string& name : {first, second, before}) user_.put(name, "");
  (void)user_.find(first), (void)user_.find(second);
  const EntryTrail trail = user_.session.trail();
  uint64_t steps = 0;
  for (bool paused = true; paused; ++steps) {
    Status status = ENOENT;
    const auto look = [&] {
      User reader(test_.volume());
      reader.session.trail() = trail;
      status = reader.find(mixed).error();
    };
    const auto rename = [&] { user_.rename(before, after); };
    paused = interleave(steps, rename, look);
    ASSERT_EQ(status, ENOENT) << "paused at step " << steps;
    ASSERT_EQ(user_.rename(after, before), 0);
  }
  EXPECT_GT(steps, 20U);
}

}  // namespace
}  // namespace headpond::fs::testing
