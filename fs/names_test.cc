#include <gtest/gtest.h>

#include <set>

#include "fs/holder.h"
#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {
namespace {

class Names : public ::testing::Test {
 protected:
  std::string name_of(Description description) {
    char buffer[kMaxPathBytes];
    const Result<FoundPath> found = path_of(user_.session, description, buffer);
    return std::string(found->text) + (found->deleted ? " (deleted)" : "");
  }

  TestVolume volume_{64 << 20};
  User user_{volume_.volume()};
};

TEST_F(Names, ALargeDirectoryFindsAndListsEveryNameAndGivesItsSpaceBack) {
  const uint64_t pool_bytes = volume_.volume().used_bytes();
  const uint64_t heap_bytes = volume_.heap_bytes();
  std::set<std::string> names;
  ASSERT_EQ(user_.make_directory("d"), 0);
  for (int index = 0; index < 30'000; ++index) {
    const std::string name = std::string(index % 97 == 0 ? index % 250 : 0, 'x') + std::to_string(index);
    ASSERT_EQ(user_.put("d/" + name, ""), 0);
    names.insert(name);
  }
  for (const std::string& name : names) ASSERT_TRUE(user_.find("d/" + name)) << name;
  EXPECT_EQ(user_.find("d/30000").error(), ENOENT);
  EXPECT_TRUE(std::ranges::equal(user_.list("d"), names));
  EXPECT_EQ(user_.remove_directory("d"), ENOTEMPTY);
  EXPECT_EQ(volume_.faults(), "");
  user_.empty_out();
  EXPECT_EQ(volume_.volume().used_bytes(), pool_bytes);
  EXPECT_EQ(volume_.heap_bytes(), heap_bytes);
}

TEST_F(Names, AListingSeesEachLastingNameOnceWhileOthersComeAndGo) {
  for (int index = 0; index < 200; ++index) user_.put("old" + std::to_string(index), "");
  std::multiset<std::string> seen;
  uint64_t position = 0;
  for (int step = 0, taken = 1; taken != 0; ++step) {
    taken = 0;
    position =
        *read_directory(user_.session, volume_.volume().root(), position, [&](const DirectoryEntry& entry) {
          if (taken == 3) return false;
          if (entry.name.starts_with("old")) seen.emplace(entry.name);
          ++taken;
          return true;
        });
    for (int extra = 0; step < 50 && extra < 40; ++extra)
      user_.put("new" + std::to_string(step * 40 + extra), "");
    user_.unlink("new" + std::to_string(step));
  }
  EXPECT_EQ(seen.size(), 200U);
  EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), 200U);
}

TEST_F(Names, RenameOverOpenFileKeepsOldContents) {
  user_.put("old", "old bytes");
  user_.put("new", "new bytes");
  const Description file = *user_.open("old");
  ASSERT_EQ(user_.rename("new", "old"), 0);
  EXPECT_EQ(user_.read(file, 99), "old bytes");
  EXPECT_EQ(user_.get("old"), "new bytes");
  user_.close(file);
  EXPECT_EQ(volume_.faults(), "");
}

TEST_F(Names, ADirectoryCannotMoveIntoItself) {
  user_.make_directory("a");
  user_.make_directory("a/b");
  EXPECT_EQ(user_.rename("a", "a/b/c"), EINVAL);
  EXPECT_EQ(user_.rename("a/b", "a"), ENOTEMPTY);
  EXPECT_EQ(user_.rename("a/b", "a", RENAME_EXCHANGE), EINVAL);
}

TEST_F(Names, AWalkThatLeavesTheVolumeSaysWhatIsLeft) {
  user_.make_directory("d");
  user_.symlink("/outside", "d/absolute");
  user_.symlink("../../beside", "d/relative");
  user_.symlink("loop", "loop");
  for (const auto& [text, left] :
       {std::pair{"d/absolute/x", "/outside/x"}, {"d/relative/x", "../beside/x"}, {"d/../..", ".."}}) {
    Path path(volume_.volume().root(), text);
    EXPECT_EQ(resolve(user_.session, user_.who, path, Follow::kYes).error(), kLeftVolume);
    EXPECT_EQ(path.text, left);
  }
  EXPECT_EQ(user_.find("loop", Follow::kYes).error(), ELOOP);
}

TEST_F(Names, ALinksTargetAndTheRestOfThePathMayBeLongTogether) {
  std::string dots;
  while (dots.size() < 4000) dots += "./";
  user_.make_directory("d");
  user_.put("d/f", "found");
  user_.symlink(dots + "d", "far");
  user_.symlink("growing/" + dots, "growing");
  EXPECT_EQ(user_.get("far/" + dots + "f"), "found");
  EXPECT_EQ(user_.find("growing/f").error(), ELOOP);
}

TEST_F(Names, ARememberedWayEndsWithAnyChangeToIt) {
  User walker(volume_.volume());
  walker.who = {1000, 1000};
  const auto after = [&](auto change) {
    user_.empty_out();
    user_.make_directory("a", 0700);
    set_owner(user_.session, user_.who, *user_.find("a"), 1000, 1000);
    user_.make_directory("a/b");
    user_.put("a/b/f", "");
    EXPECT_TRUE(walker.find("a/b/f") && walker.find("a/b/f"));
    change();
    return walker.find("a/b/f").error();
  };
  EXPECT_EQ(after([&] { user_.rename("a", "moved"); }), ENOENT);
  EXPECT_EQ(after([&] { user_.put("x", ""), user_.rename("x", "a", RENAME_EXCHANGE); }), ENOTDIR);
  EXPECT_EQ(after([&] { set_mode(user_.session, user_.who, *user_.find("a"), 0600); }), EACCES);
  EXPECT_EQ(after([&] { set_owner(user_.session, user_.who, *user_.find("a"), 7, 7); }), EACCES);
  EXPECT_EQ(after([&] { walker.who.uid = 7; }), EACCES);
  walker.who.uid = 1000;
  EXPECT_EQ(after([&] {
              ASSERT_TRUE(user_.open("a/b", O_RDONLY));
              user_.empty_out("a");
              user_.make_directory("a/b");
              user_.put("a/b/f", "");
            }),
            0);
}

TEST_F(Names, ADescriptionKnowsItsNameThroughRenamesAndRemoval) {
  user_.make_directory("d");
  user_.put("first", "");
  user_.link("first", "d/second");
  const Description file = *user_.open("d/second");
  user_.rename("d", "e");
  user_.rename("e/second", "e/third");
  EXPECT_EQ(name_of(file), "/e/third");
  user_.unlink("first");
  user_.unlink("e/third");
  EXPECT_EQ(name_of(file), "/e/third (deleted)");
}

TEST_F(Names, ANodeOfARemovedFileNeverNamesItsSuccessor) {
  user_.put("f", "");
  const Node stale = *user_.find("f");
  const ino_t number = user_.stat("f").st_ino;
  user_.unlink("f");
  user_.put("g", "");
  ASSERT_EQ(user_.stat("g").st_ino, number);
  struct stat status;
  for (const Node node : {stale, Node::kNone, Node{UINT64_MAX}}) {
    EXPECT_EQ(stat(user_.session, node, status), ENOENT);
    EXPECT_EQ(set_mode(user_.session, user_.who, node, 0), ENOENT);
  }
}

TEST_F(Names, NothingCanBeMadeInARemovedDirectory) {
  user_.make_directory("d");
  const Description directory = *user_.open("d", O_RDONLY);
  ASSERT_EQ(user_.remove_directory("d"), 0);
  Path path(node_of(user_.session, directory), "f");
  EXPECT_EQ(make_node(user_.session, user_.who, path, 0644).error(), ENOENT);
}

TEST_F(Names, ModesAndTheStickyBitHoldForOthers) {
  user_.make_directory("private", 0700);
  user_.make_directory("sticky", 01777);
  user_.put("sticky/roots", "");
  user_.who = {1000, 1000};
  EXPECT_EQ(user_.find("private/f").error(), EACCES);
  EXPECT_EQ(user_.put("f", ""), EACCES);
  EXPECT_EQ(user_.put("sticky/own", ""), 0);
  EXPECT_EQ(user_.unlink("sticky/roots"), EPERM);
  EXPECT_EQ(user_.rename("sticky/own", "sticky/roots"), EPERM);
  EXPECT_EQ(user_.unlink("sticky/own"), 0);
}

TEST_F(Names, ANamelessFileLastsUntilItsLastHolderEnds) {
  const uint64_t empty_bytes = volume_.volume().used_bytes();
  Description file = Description::kNone;
  {
    const User child(volume_.volume());
    file = *user_.open("", O_TMPFILE | O_RDWR);
    ASSERT_TRUE(user_.write(file, pattern(100'000)));
    ASSERT_EQ(retain(user_.session, file, child.holder), 0);
    user_.close(file);
    EXPECT_EQ(reap_holders(user_.session), 0U);
    EXPECT_GT(volume_.volume().used_bytes(), empty_bytes + 100'000);
  }
  EXPECT_EQ(reap_holders(user_.session), 1U);
  EXPECT_EQ(volume_.volume().used_bytes(), empty_bytes);
  for (const Description stale : {file, Description::kNone, Description{UINT64_MAX}}) {
    EXPECT_EQ(retain(user_.session, stale, user_.holder), EBADF);
  }
}

}  // namespace
}  // namespace headpond::fs::testing
