// Pauses a call before each of its loads and stores in turn, and lets a rival call run there. What the two
// report, and the tree that they leave, must be as if one had run after the other.
#include <gtest/gtest.h>

#include <set>

#include "fs/testing/interrupt.h"

namespace headpond::fs::testing {
namespace {

using Rival = std::function<std::string(User&)>;

// Which error a loser gets depends on how far it had walked, as in Linux.
std::string said(Status status) { return status == 0 ? "done" : "refused"; }

Rival renaming(const char* from, const char* to, unsigned flags = 0) {
  return [=](User& user) { return said(user.rename(from, to, flags)); };
}

Rival creating(const char* path) {
  return [=](User& user) {
    const Result<Description> file = user.open(path, O_RDWR | O_CREAT | O_EXCL);
    if (file) user.close(*file);
    return said(file.error());
  };
}

Rival removing(const char* path) {
  return [=](User& user) { return said(user.unlink(path) == 0 ? 0 : user.remove_directory(path)); };
}

// Frees a file's entry, inode and bytes, and gives them all to one in another directory.
std::string recycle_file(User& user) {
  user.unlink("p/file");
  return said(user.put("q/next", std::string(5000, 'n')));
}

class Interleavings : public ::testing::Test {
 protected:
  void expect_serial(const Rival& first, const Rival& second) {
    const std::set<Tree> serial{in_turn(first, second, false), in_turn(first, second, true)};
    for (const bool swapped : {false, true}) {
      uint64_t steps = 0;
      for (;; ++steps) {
        start_again();
        std::string results[2];
        const auto run = [&](bool is_second, User& user) {
          results[is_second] = (is_second ? second : first)(user);
        };
        const auto rival = [&] {
          std::list<User> users;  // A neighbour reuses at once what it frees.
          run(!swapped, add_neighbour(users, test_.volume()));
        };
        if (!interleave(
                steps, [&] { run(swapped, user_); }, rival))
          break;
        ASSERT_EQ(test_.faults(), "") << "call " << swapped << " paused at step " << steps;
        ASSERT_TRUE(serial.contains(outcome(results[0], results[1])))
            << "call " << swapped << " paused at step " << steps << ": " << results[0].substr(0, 60) << ", "
            << results[1];
      }
      EXPECT_GT(steps, 10U);
    }
  }

 private:
  void start_again() {
    user_.empty_out();
    for (const char* path : {"p", "p/x", "p/x/in", "q", "q/y", "q/y/in", "full"}) user_.make_directory(path);
    user_.put("p/file", std::string(4500, 'f'));
    user_.symlink("where", "p/link");
    for (unsigned index = 0; index < Bucket::kItems; ++index)
      user_.link("p/link", "full/" + std::to_string(index));
    user_.symlink("there", "q/link");
  }

  Tree outcome(const std::string& first, const std::string& second) {
    Tree tree = user_.tree();
    tree["results"] = first + ", " + second;
    return tree;
  }

  Tree in_turn(const Rival& first, const Rival& second, bool swapped) {
    start_again();
    const std::string earlier = (swapped ? second : first)(user_);
    const std::string later = (swapped ? first : second)(user_);
    return swapped ? outcome(later, earlier) : outcome(earlier, later);
  }

  TestVolume test_;
  User user_{test_.volume()};
};

// The two share no directory and no inode, so only the tree lock keeps them apart.
TEST_F(Interleavings, RenamesAcrossDirectoriesMakeNoCycle) {
  expect_serial(renaming("p/x", "q/y/in/x"), renaming("q/y", "p/x/in/y"));
}

TEST_F(Interleavings, AnExchangeAndARenameMakeNoCycle) {
  expect_serial(renaming("p/file", "q/y", RENAME_EXCHANGE), renaming("p", "q/y/in/p"));
}

TEST_F(Interleavings, ALookupNeverFollowsAnEntryThatWasFreed) {
  const auto size_of_file = [](User& user) -> std::string {
    const Result<Node> node = user.find("p/file");
    struct stat status;
    return node && stat(user.session, *node, status) == 0 ? std::to_string(status.st_size) : "absent";
  };
  expect_serial(size_of_file, recycle_file);
}

TEST_F(Interleavings, AListingNeverShowsAnEntryThatWasFreed) {
  expect_serial([](User& user) { return ::testing::PrintToString(user.list("p")); }, recycle_file);
}

TEST_F(Interleavings, ALinkIsNeverReadFromStorageThatWasFreed) {
  const auto read_target = [](User& user) -> std::string {
    char target[16];
    const Result<size_t> length = read_link(user.session, *user.find("q/link"), target);
    return {target, *length};
  };
  expect_serial(read_target, [](User& user) {
    user.unlink("q/link");
    return said(user.symlink("other", "p/next"));
  });
}

TEST_F(Interleavings, AReadNeverCopiesBlocksThatWereFreed) {
  const auto read_start = [](User& user) {
    const Description file = *user.open("p/file");
    std::string bytes = user.read(file, 100, 0);
    user.close(file);
    return bytes;
  };
  expect_serial(read_start, [](User& user) {
    user.put("p/file", "");
    return said(user.put("q/next", std::string(5000, 'n')));
  });
}

TEST_F(Interleavings, TwoCreatorsOfOneNameLeaveOneEntry) {
  expect_serial(creating("p/new"), creating("p/new"));
}

// Several names, since the volume's seed decides which of them move to the new bucket.
TEST_F(Interleavings, ACreateNeverLandsInABucketThatHasSplit) {
  expect_serial(creating("full/one"), creating("full/two"));
  expect_serial(creating("full/three"), creating("full/four"));
  expect_serial(creating("full/five"), creating("full/six"));
}

TEST_F(Interleavings, ARemovalNeverMissesANameThatASplitHasMoved) {
  const auto remove_all = [](User& user) {
    Status status = 0;
    for (unsigned index = 0; index < Bucket::kItems; index += 3)
      status |= user.unlink("full/" + std::to_string(index));
    return said(status);
  };
  expect_serial(remove_all, creating("full/one"));
}

TEST_F(Interleavings, ACreateNeverLandsInARemovedDirectory) {
  expect_serial(creating("p/x/in/new"), removing("p/x/in"));
}

TEST_F(Interleavings, ACreateNeverLandsInADirectoryThatWasRenamedOver) {
  const auto create_in_old = [](User& user) {
    const bool made = creating("p/x/in/new")(user) == "done";
    return std::string(made || creating("p/x/in/new")(user) == "done" ? "done" : "refused");
  };
  expect_serial(create_in_old, renaming("q/y/in", "p/x/in"));
}

TEST_F(Interleavings, ARenameAndAnUnlinkNeverBothTakeOneName) {
  expect_serial(renaming("p/file", "q/link"), removing("p/file"));
}

TEST_F(Interleavings, ALinkNeverRevivesARemovedFile) {
  expect_serial([](User& user) { return said(user.link("p/file", "q/twin")); }, recycle_file);
}

}  // namespace
}  // namespace headpond::fs::testing
