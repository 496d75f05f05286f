#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/falloc.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <random>

#include "fs/check.h"
#include "fs/lending.h"
#include "fs/sharing.h"
#include "fs/testing/settings.h"
#include "fs/testing/spilling.h"
#include "fs/whole_file.h"

namespace headpond::fs::testing {
namespace {

using ::testing::HasSubstr;

constexpr size_t kMiB = 1 << 20;
constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

// While it lasts, no file grows past a size. So it stands for a directory that is full.
class FileLimit {
 public:
  explicit FileLimit(uint64_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileLimit(const FileLimit&) = delete;
  ~FileLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

const std::string& noise() {
  static const std::string bytes = pattern(40 * kMiB);
  return bytes;
}
std::string_view noise(size_t length, size_t first = 0) {
  return std::string_view(noise()).substr(first, length);
}

Extent::Kind kind_at(User& user, const std::string& path, uint64_t offset) {
  const Volume& volume = user.session.volume();
  return find_span(volume, *Handle(volume, *user.find(path)).inode, offset).extent.kind();
}

void let_time_pass() { std::this_thread::sleep_for(std::chrono::milliseconds(25)); }

class Spilling : public ::testing::Test {
 protected:
  void TearDown() override {
    user_.empty_out();
    test_.tier->collect(user_.session);
    EXPECT_EQ(test_.faults(), "");
    EXPECT_EQ(test_.bytes_on_disk(), 0U);
    EXPECT_EQ(cooling_of(test_.volume()).spilled_bytes(), 0U);
  }

  char* map(Description file, uint64_t offset, uint64_t length) {
    char* first = nullptr;
    const Status error = map_range(user_.session, file, offset, length, [&](const MappedRun& run) {
      if (first == nullptr) first = test_.volume().pool_base() + run.pool_offset;
      return 0;
    });
    return error == 0 ? first : nullptr;
  }

  SpillingVolume test_;
  User user_{test_.volume()};
};

TEST_F(Spilling, OneWriteMayBeLargerThanThePool) {
  ASSERT_EQ(user_.put("file", noise()), 0);
  EXPECT_EQ(user_.stat("file").st_blocks * 512, noise().size());
  EXPECT_TRUE(user_.get("file") == noise());
}

TEST_F(Spilling, TheLeastRecentlyUsedGoesFirst) {
  for (const char* name : {"read again", "old", "written again", "new"}) {
    user_.put(name, noise(2 * kMiB));
    let_time_pass();
  }
  user_.get("read again");
  const Description file = *user_.open("written again");
  ASSERT_TRUE(user_.write(file, "x", 5));
  user_.close(file);
  for (const char* name : {"old", "new"}) {
    ASSERT_EQ(kind_at(user_, name, 0), Extent::kLocal);
    ASSERT_EQ(test_.tier->move_out(user_.session), 0);
    EXPECT_EQ(kind_at(user_, name, 0), Extent::kSpilled) << name;
  }
}

TEST_F(Spilling, WhatIsOverwrittenAsAWholeIsNotReadFirst) {
  user_.put("file", noise(24 * kMiB));
  const Description file = *user_.open("file");
  ASSERT_EQ(*user_.write(file, noise(4 * kMiB, 1)), 4 * kMiB);
  for (size_t at = 4 * kMiB; at < 24 * kMiB; at += kMiB)
    ASSERT_EQ(*user_.write(file, noise(kMiB, at + 1)), kMiB);
  EXPECT_EQ(cooling_of(test_.volume()).bytes_in.get(), 0U);
  EXPECT_TRUE(user_.get("file") == noise(24 * kMiB, 1));
  user_.close(file);
}

TEST_F(Spilling, WhatHasOnlyBeenReadIsNotWrittenAgain) {
  user_.put("file", noise(24 * kMiB));
  test_.spill_all(user_.session);
  EXPECT_TRUE(user_.get("file") == noise(24 * kMiB));
  test_.tier->collect(user_.session);
  EXPECT_TRUE(user_.get("file") == noise(24 * kMiB));
  EXPECT_EQ(cooling_of(test_.volume()).bytes_out.get(), 24 * kMiB);
}

TEST_F(Spilling, CopiesMakeWayInAFullDirectory) {
  const FileLimit limit(8 * kMiB + kBlockBytes);
  user_.put("read", noise(8 * kMiB));
  test_.spill_all(user_.session);
  user_.put("written", noise(4 * kMiB));
  let_time_pass();
  user_.get("read");
  EXPECT_EQ(user_.put("more", noise(8 * kMiB)), 0);
  EXPECT_TRUE(user_.get("read") == noise(8 * kMiB));
}

TEST_F(Spilling, AnAppendEndsThoughThePoolCannotHoldAllOfIt) {
  const Description held = *user_.open("held"), file = *user_.open("file", O_RDWR | O_CREAT | O_APPEND);
  ASSERT_EQ(pin(user_.session, held, user_.holder), 0);
  ASSERT_NE(map(held, 0, 15 * kMiB), nullptr);
  EXPECT_EQ(*user_.write(file, noise(3 * kMiB)), 3 * kMiB);
  EXPECT_TRUE(user_.get("file") == noise(3 * kMiB));
  unpin(user_.session, held, user_.holder);
  user_.close(held);
  user_.close(file);
}

TEST_F(Spilling, TheLeaseFileStays) {
  const std::string name(kLeaseFileName);
  ASSERT_EQ(user_.put(name, noise(kMiB)), 0);
  test_.spill_all(user_.session);
  EXPECT_EQ(kind_at(user_, name, 0), Extent::kLocal);
  EXPECT_EQ(user_.unlink(name), 0);
}

TEST_F(Spilling, MappedBlocksStayWhileTheRestOfTheirFileGoes) {
  user_.put("file", noise(6 * kMiB));
  test_.spill_all(user_.session);
  const Description file = *user_.open("file");
  ASSERT_EQ(pin(user_.session, file, user_.holder), 0);
  char* mapped = map(file, 2 * kMiB, kBlockBytes);
  ASSERT_EQ(std::string_view(mapped, kBlockBytes), noise(kBlockBytes, 2 * kMiB));
  user_.get("file");
  test_.spill_all(user_.session);
  EXPECT_EQ(kind_at(user_, "file", 0), Extent::kSpilled);
  EXPECT_EQ(kind_at(user_, "file", 2 * kMiB), Extent::kLocal);
  mapped[0] = 0;
  unpin(user_.session, file, user_.holder);
  test_.spill_all(user_.session);
  EXPECT_EQ(kind_at(user_, "file", 2 * kMiB), Extent::kSpilled);
  EXPECT_EQ(user_.read(file, 1, 2 * kMiB), std::string(1, '\0'));
  user_.close(file);
}

TEST_F(Spilling, AFileLargerThanThePoolCanBeMappedOnePartAfterAnother) {
  user_.put("file", noise(24 * kMiB));
  const Description file = *user_.open("file");
  for (uint64_t at = 0; at < 24 * kMiB; at += 4 * kMiB) {
    ASSERT_EQ(pin(user_.session, file, user_.holder), 0);
    const char* mapped = map(file, at, 4 * kMiB);
    ASSERT_NE(mapped, nullptr) << at;
    EXPECT_EQ(std::string_view(mapped, kBlockBytes), noise(kBlockBytes, at));
    unpin(user_.session, file, user_.holder);
  }
  user_.close(file);
}

TEST_F(Spilling, LentBlocksStayAndSpilledOnesAreNotLent) {
  user_.put("file", noise(4 * kMiB));
  const Description file = *user_.open("file");
  const auto take = [](const MappedRun&) { return 0; };
  ASSERT_EQ(pin(user_.session, file, user_.holder), 0);
  ASSERT_EQ(lend_to_read(user_.session, file, 0, kMiB, take), 0);
  test_.spill_all(user_.session);
  EXPECT_EQ(kind_at(user_, "file", 0), Extent::kLocal);
  EXPECT_EQ(lend_to_read(user_.session, file, 2 * kMiB, kMiB, take), ENOTSUP);
  EXPECT_EQ(lend_to_write(user_.session, file, 2 * kMiB, kMiB, take), ENOTSUP);
  unpin(user_.session, file, user_.holder);
  user_.close(file);
}

TEST_F(Spilling, NamesPushDataOutOfAFullPool) {
  user_.put("file", noise(20 * kMiB));
  for (unsigned index = 0; index < 12'000; ++index)
    ASSERT_EQ(user_.make_directory(std::string(200, 'n') + std::to_string(index)), 0) << index;
  EXPECT_TRUE(user_.get("file") == noise(20 * kMiB));
}

TEST_F(Spilling, AllocatingBeyondThePoolSetsRoomAsideAndReadsAsZeros) {
  const Description file = *user_.open("file");
  ASSERT_EQ(allocate(user_.session, file, 0, 0, 40 * kMiB), 0);
  EXPECT_EQ(user_.stat("file").st_blocks * 512, 40 * kMiB);
  EXPECT_GE(test_.bytes_on_disk(), 24 * kMiB);
  EXPECT_EQ(cooling_of(test_.volume()).bytes_out.get(), 0U);
  EXPECT_EQ(seek(user_.session, file, 0, SEEK_DATA).error(), ENXIO);
  EXPECT_EQ(user_.read(file, 100, kMiB), std::string(100, '\0'));
  EXPECT_EQ(allocate(user_.session, file, 0, 0, int64_t{1} << 60), ENOSPC);

  const FileLimit limit(test_.bytes_on_disk() + kBlockBytes);
  ASSERT_EQ(*user_.write(file, noise(), 0), noise().size());
  EXPECT_TRUE(user_.get("file") == noise());
  user_.close(file);
}

TEST_F(Spilling, WithBothTiersFullWritesAreRefusedAndAllElseWorks) {
  const FileLimit limit(8 * kMiB + kBlockBytes);
  user_.put("small", noise(20'000));
  let_time_pass();
  const Description file = *user_.open("file");
  const size_t written = *user_.write(file, noise());
  EXPECT_GT(written, 20 * kMiB);
  EXPECT_EQ(user_.write(file, noise(kMiB)).error(), ENOSPC);
  EXPECT_TRUE(user_.get("file") == noise(written));

  std::string small(kMaxWholeFileBytes, '?');
  Path path(test_.volume().root(), "small");
  ASSERT_EQ(kind_at(user_, "small", 0), Extent::kSpilled);
  EXPECT_EQ(small.substr(0, *get_file(user_.session, user_.who, path, small)), noise(20'000));

  ASSERT_EQ(kind_at(user_, "file", 0), Extent::kSpilled);
  ASSERT_EQ(allocate(user_.session, file, kPunch, 0, 4 * kMiB), 0);
  EXPECT_EQ(*user_.write(file, noise(2 * kMiB)), 2 * kMiB);
  ASSERT_EQ(truncate(user_.session, file, 4 * kMiB + 5), 0);
  EXPECT_EQ(user_.read(file, 100, 4 * kMiB), noise(5, 4 * kMiB));
  user_.close(file);
}

// A file, and what it must hold.
class Modelled {
 public:
  Modelled(User& user, const std::string& name) : user_(user), file_(*user.open(name)) {}
  Modelled(const Modelled&) = delete;
  ~Modelled() { user_.close(file_); }

  void step(std::mt19937& random) {
    const auto up_to = [&](size_t most) {
      const size_t value = random() % (1 + (most >> random() % 3 * 4));
      return random() % 2 == 0 ? value : round_down(value, kBlockBytes << random() % 10);
    };
    const size_t first = random() % 4 == 0 ? std::min(bytes_.size(), 9 * kMiB) : up_to(9 * kMiB);
    const size_t length = 1 + up_to(3 * kMiB), inside = std::min(first, bytes_.size());
    switch (random() % 10) {
      case 0: ASSERT_EQ(truncate(user_.session, file_, first), 0); return bytes_.resize(first);
      case 1:
        ASSERT_EQ(allocate(user_.session, file_, kPunch, first, length), 0);
        return void(std::fill_n(&bytes_[inside], std::min(length, bytes_.size() - inside), 0));
      case 2:
        ASSERT_EQ(allocate(user_.session, file_, 0, first, length), 0);
        return bytes_.resize(std::max(bytes_.size(), first + length));
      case 3: ASSERT_EQ(allocate(user_.session, file_, FALLOC_FL_KEEP_SIZE, first, length), 0); return;
      case 4: return look_through_mapping(round_down(inside, kBlockBytes));
      case 5: ASSERT_TRUE(user_.read(file_, length, first) == bytes_.substr(inside, length)); return;
      default:
        const std::string_view fresh = noise(length, random() % kMiB);
        ASSERT_EQ(*user_.write(file_, fresh, first), length);
        bytes_.resize(std::max(bytes_.size(), first + length));
        bytes_.replace(first, length, fresh);
    }
  }

  void verify() {
    const size_t first_data = bytes_.find_first_not_of('\0');
    if (first_data != std::string::npos) {
      ASSERT_EQ(*seek(user_.session, file_, first_data, SEEK_DATA), first_data);
    }
    ASSERT_TRUE(user_.read(file_, bytes_.size() + 1, 0) == bytes_);
  }

 private:
  void look_through_mapping(size_t first) {
    constexpr size_t kBytes = 16 * kBlockBytes;
    std::string seen, expected = bytes_.substr(first, kBytes);
    expected.resize(kBytes);
    ASSERT_EQ(pin(user_.session, file_, user_.holder), 0);
    const Status error = map_range(user_.session, file_, first, kBytes, [&](const MappedRun& run) {
      seen.append(user_.session.volume().pool_base() + run.pool_offset, run.length);
      return 0;
    });
    unpin(user_.session, file_, user_.holder);
    ASSERT_EQ(error, 0);
    ASSERT_TRUE(seen == expected);
  }

  User& user_;
  const Description file_;
  std::string bytes_;
};

TEST_F(Spilling, SeededCallsBesideAMoverMatchAModel) {
  const std::jthread mover([&](const std::stop_token& stop) {
    User daemon(test_.volume());
    for (unsigned round = 0; !stop.stop_requested(); ++round) {
      test_.tier->move_out(daemon.session, round % 7 == 0 ? ColdTier::Urge::kFirm : ColdTier::Urge::kNeeded);
      if (round % 3 == 0) test_.tier->collect(daemon.session);
      test_.max_level = 1 + round % 3;
      std::this_thread::sleep_for(std::chrono::microseconds(round % 16 * 200));
    }
  });
  for (unsigned seed = 0; seed < rounds(3, 300); seed += 3) {
    std::vector<std::jthread> threads;
    for (const unsigned own : {seed, seed + 1, seed + 2}) {
      threads.emplace_back([&, own] {
        User user(test_.volume());
        Modelled file(user, std::to_string(own));
        user.unlink(std::to_string(own));
        std::mt19937 random(own);
        for (unsigned step = 1; step <= 400 && !HasFailure(); ++step) {
          SCOPED_TRACE("seed " + std::to_string(own) + ", step " + std::to_string(step));
          file.step(random);
          if (step % 25 == 0) file.verify();
        }
      });
    }
  }
  EXPECT_GT(cooling_of(test_.volume()).bytes_in.get(), kMinPoolBytes);
}

class SpilledPool : public ::testing::Test {
 protected:
  void SetUp() override {
    {
      User user(test_.volume());
      user.put("one", noise(2 * kMiB));
      user.put("two", noise(kBlockBytes, 7));
      test_.spill_all(user.session);
      user.put("warm", noise(kMiB));
    }
    test_.options.spills = false;
  }

  void stop() {
    if (User daemon(test_.volume()); test_.tier != nullptr) test_.tier->close(daemon.session);
    test_.stop_daemon();
    test_.close();
  }
  std::string start(const std::string& directory = "") {
    test_.reopen();
    return test_.start_daemon(directory);
  }
  Shared<Extent>& root_of(const std::string& path) {
    return test_.volume().inode(id_at(test_.volume(), path)).data;
  }

  SpillingVolume test_;
  const std::string file_ = test_.tier->path();
  const std::string pool_ = test_.options.pool_path;
};

TEST_F(SpilledPool, OpensWholeAlsoWhenItsFileHasBeenMoved) {
  stop();
  EXPECT_EQ(check(pool_, false).spilled_bytes, 2 * kMiB + kBlockBytes);
  ASSERT_EQ(start(), "");
  EXPECT_EQ(User(test_.volume()).get("two"), noise(kBlockBytes, 7));
  stop();
  std::filesystem::rename(file_, test_.scratch / "spill");
  ASSERT_EQ(start(test_.scratch / "."), "");
  EXPECT_TRUE(User(test_.volume()).get("one") == noise(2 * kMiB));
}

TEST_F(SpilledPool, IsAPlainPoolAgainOnceNothingIsSpilled) {
  User(test_.volume()).tree();
  stop();
  EXPECT_FALSE(std::filesystem::exists(file_));
  ASSERT_EQ(start(), "");
  EXPECT_EQ(test_.volume().superblock().added_features.get(), 0U);
}

TEST_F(SpilledPool, RefusesEveryFileButItsOwnAndLeavesItUntouched) {
  const std::string earlier = read_file(file_);
  stop();
  const std::string own = read_file(file_);
  const auto changed = [&](size_t at) {
    return std::string(own).replace(at, 1, 1, static_cast<char>(own[at] + 1));
  };
  for (const auto& [bytes, reason] :
       std::map<std::string, std::string>{{"", "holds something else"},
                                          {changed(offsetof(SpillHeader, magic)), "holds something else"},
                                          {changed(offsetof(SpillHeader, version)), "newer format"},
                                          {changed(offsetof(SpillHeader, uuid)), "another pool"},
                                          {earlier, "earlier or later copy"},
                                          {own.substr(0, own.size() - 1), "cut short"}}) {
    write_file(file_, bytes);
    EXPECT_THAT(check(pool_, false).problems, ::testing::ElementsAre(HasSubstr(reason)));
    EXPECT_THAT(start(test_.cold / "."), HasSubstr(reason));
    EXPECT_TRUE(read_file(file_) == bytes);
    test_.close();
  }
}

TEST_F(SpilledPool, GivesEioForWhatARepairHasGivenUp) {
  stop();
  std::filesystem::remove(file_);
  EXPECT_THAT(start(), HasSubstr("No such file"));
  test_.close();
  ASSERT_TRUE(check(pool_, true).repaired);
  for (const std::string& directory : {std::string(), test_.cold / "."}) {
    ASSERT_EQ(start(directory), "");
    User user(test_.volume());
    if (test_.tier != nullptr) test_.spill_all(user.session);
    EXPECT_THROW(user.get("one"), std::runtime_error);
    EXPECT_EQ(user.write(*user.open("two"), "x", 1).error(), EIO);
    EXPECT_TRUE(user.get("warm") == noise(kMiB));
  }
}

TEST_F(SpilledPool, HasItsDamageFoundAndMended) {
  const Extent one = root_of("one").get(), two = root_of("two").get();
  const auto damages = std::map<std::string, std::function<void()>>{
      {"used twice",
       [&] {
         root_of("two").set({Extent::kSpilled, 0, one.offset() + kBlockBytes});
       }},
      {"malformed, out",
       [&] {
         root_of("two").set({Extent::kReserved, 0, Offset::kNone});
       }},
      {"out of range",
       [&] {
         root_of("two").set({Extent::kSpilled, 4, two.offset()});
       }},
      {"does not say so", [&] { test_.volume().superblock().added_features.set(0); }},
      {"record of the spill", [&] { test_.volume().at<SpillRecord>(kSpillRecordOffset).lost_end.set(5); }}};
  for (const auto& [finding, damage] : damages) {
    damage();
    test_.stop_daemon();
    test_.close();
    const CheckReport report = check(pool_, true);
    EXPECT_THAT(report.problems, ::testing::Contains(HasSubstr(finding)));
    EXPECT_TRUE(report.repaired) << finding;
    ASSERT_EQ(start(), "");
  }
  EXPECT_TRUE(User(test_.volume()).get("one") == noise(2 * kMiB));
}

}  // namespace
}  // namespace headpond::fs::testing
