// Threads that get in each other's way.
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <thread>

#include "fs/testing/settings.h"
#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {
namespace {

constexpr unsigned kThreads = 4;

// The thread sanitizer is slow, and needs no luck in timing to see a race.
#ifdef HEADPOND_THREAD_SANITIZER
const unsigned fewer = soaking() ? 1 : 25;
#else
const unsigned fewer = 1;
#endif

// Every call that reads an inode without a lock or a reference. The inode may be gone.
void look_at(User& user, Node node) {
  struct stat status;
  if (stat(user.session, node, status) == 0) {
    EXPECT_TRUE(S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode));
  }
  char target[16];
  if (const Result<size_t> length = read_link(user.session, node, target)) {
    EXPECT_EQ(std::string_view(target, *length), "target");
  }
  access(user.session, user.who, node, X_OK);
  EXPECT_NE(truncate(user.session, user.who, node, 0), 0);
  (void)read_directory(user.session, node, 0, [](const DirectoryEntry&) { return true; });
  Path within(node, "./within");
  EXPECT_NE(unlink(user.session, user.who, within), 0);
}

class Races : public ::testing::Test {
 protected:
  // Runs step(user, thread, round, random) that many times in each thread.
  template <typename Step>
  void race(unsigned rounds, Step step) {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (unsigned thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        User user(volume_.volume());
        std::mt19937 random(thread);
        for (unsigned round = 0; round < rounds && !HasFailure(); ++round) step(user, thread, round, random);
      });
    }
    threads.clear();
    EXPECT_EQ(volume_.faults(), "");
  }

  TestVolume volume_{128 << 20};
  User main_{volume_.volume()};
};

TEST_F(Races, RenamesAndRemovalsOfDirectoriesKeepOneTree) {
  race(150'000 / fewer, [](User& user, unsigned, unsigned, std::mt19937& random) {
    const auto any_path = [&] {
      std::string path(1, static_cast<char>('a' + random() % 3));
      while (random() % 2 == 0) path += {'/', static_cast<char>('a' + random() % 3)};
      return path;
    };
    switch (random() % 6) {
      case 0: user.make_directory(any_path()); break;
      case 1: user.remove_directory(any_path()); break;
      case 2: user.put(any_path(), "x"); break;
      case 3: user.unlink(any_path()); break;
      default: user.rename(any_path(), any_path(), random() % 2 == 0 ? 0 : RENAME_EXCHANGE);
    }
  });
  EXPECT_GT(volume_.volume().activity().renames, 10'000U / fewer);
}

TEST_F(Races, AFileThatIsRenamedOverIsAlwaysThereAndWhole) {
  main_.put("current", std::string(3000, 'a'));
  race(40'000 / fewer, [](User& user, unsigned thread, unsigned round, std::mt19937&) {
    if (thread < 2) {
      const std::string own = std::to_string(thread);
      user.put(own, std::string(3000, static_cast<char>('a' + round % 26)));
      EXPECT_EQ(user.rename(own, "current"), 0);
    } else {
      const std::string bytes = user.get("current");
      EXPECT_EQ(bytes, std::string(3000, bytes[0]));
    }
  });
}

TEST_F(Races, NoLookupMissesANameWhileBucketsSplit) {
  race(30'000 / fewer, [](User& user, unsigned thread, unsigned round, std::mt19937& random) {
    const std::string prefix = std::to_string(thread) + "-";
    EXPECT_EQ(user.put(prefix + std::to_string(round), ""), 0);
    for (int probe = 0; probe < 4; ++probe)
      EXPECT_TRUE(user.find(prefix + std::to_string(random() % (round + 1))));
  });
  EXPECT_EQ(main_.list("").size(), kThreads * 30'000 / fewer);
}

// Emptied slabs of inodes, entries and link targets become a file's blocks under the readers.
TEST_F(Races, ReadersSurviveTheReuseOfWholeSlabs) {
  std::array<std::atomic<Node>, 256> seen{};
  const std::jthread reader([&](const std::stop_token& stop) {
    User user(volume_.volume());
    for (unsigned index = 0; !stop.stop_requested(); index = (index + 1) % seen.size()) {
      look_at(user, seen[index].load(std::memory_order_relaxed));
      (void)user.find(std::to_string(index) + "/within/more");
      (void)user.find(std::to_string(index) + "/../0");
    }
  });
  for (unsigned round = 0; round < 250 / fewer; ++round) {
    for (unsigned index = 0; index < seen.size(); ++index) {
      const std::string name = std::to_string(index);
      ASSERT_EQ(index % 2 == 0 ? main_.make_directory(name) : main_.symlink("target", name), 0);
      seen[index].store(*main_.find(name), std::memory_order_relaxed);
    }
    main_.empty_out();
    const Description file = *main_.open("", O_TMPFILE | O_RDWR);
    for (unsigned block = 0; block < 64; block += 2)
      (void)main_.write(file, pattern(kBlockBytes), block * kBlockBytes);
    main_.close(file);
  }
}

TEST_F(Races, AReaderNeverSeesAnotherFilesBytes) {
  main_.put("read", "");
  race(4000 / fewer, [](User& user, unsigned thread, unsigned, std::mt19937& random) {
    if (thread < 2) {
      user.put(thread == 0 ? "read" : "other", std::string(random() % 200'000, thread == 0 ? 'r' : 'o'));
    } else {
      EXPECT_EQ(user.get("read").find_first_not_of('r'), std::string::npos);
    }
  });
}

TEST_F(Races, AppendsOfEverySizeStayWhole) {
  race(1000 / fewer, [](User& user, unsigned thread, unsigned, std::mt19937& random) {
    const Description log = *user.open("log", O_WRONLY | O_CREAT | O_APPEND);
    EXPECT_TRUE(user.write(
        log, std::string(1 + random() % (random() % 2 == 0 ? 100 : 50'000), static_cast<char>('a' + thread)) +
                 "\n"));
    user.close(log);
  });
  std::istringstream log(main_.get("log"));
  unsigned lines = 0;
  for (std::string line; std::getline(log, line); ++lines)
    ASSERT_EQ(line.find_first_not_of(line[0]), std::string::npos);
  EXPECT_EQ(lines, kThreads * 1000 / fewer);
}

TEST_F(Races, WritersThatShareAnOffsetEachMoveIt) {
  constexpr unsigned kRounds = 5000;
  const std::string block(3000, 'w');
  main_.put("f", std::string(block.size() * kThreads * kRounds, 'o'));
  const Description file = *main_.open("f");
  for (unsigned pass = 0; pass <= 20 / fewer; ++pass) {
    set_offset(main_.session, file, 0);
    race(kRounds,
         [&](User& user, unsigned, unsigned, std::mt19937&) { EXPECT_TRUE(user.write(file, block)); });
    ASSERT_EQ(offset_of(main_.session, file), block.size() * kThreads * kRounds);
  }
}

TEST_F(Races, StridedWritersOfOneGrowingFileLoseNoByte) {
  for (const size_t stride : {700, 5000, 70'000}) {
    const unsigned rounds = 15'000'000 / fewer / stride;
    const std::string whole = pattern(stride * kThreads * rounds);
    main_.put("shared", "");
    race(rounds, [&](User& user, unsigned thread, unsigned round, std::mt19937&) {
      const size_t offset = (round * kThreads + thread) * stride;
      const Description file = *user.open("shared");
      EXPECT_EQ(*user.write(file, std::string_view(whole).substr(offset, stride), offset), stride);
      user.close(file);
    });
    EXPECT_TRUE(main_.get("shared") == whole) << stride;
  }
}

TEST_F(Races, AWriteNeverLandsInBlocksThatTruncateHasFreed) {
  race(3000 / fewer, [](User& user, unsigned thread, unsigned, std::mt19937& random) {
    if (thread == 0) {
      const std::string bytes(100'000, 'b');
      user.put("bystander", bytes);
      EXPECT_TRUE(user.get("bystander") == bytes);
      return;
    }
    const Description file = *user.open("fought-over");
    if (thread == 1) {
      truncate(user.session, file, random() % 100'000);
    } else {
      EXPECT_TRUE(user.write(file, std::string(100'000, 'w'), random() % 100'000));
    }
    user.close(file);
  });
  EXPECT_EQ(main_.get("fought-over").find_first_not_of(std::string("w\0", 2)), std::string::npos);
}

}  // namespace
}  // namespace headpond::fs::testing
