#include "services/sharing/lease_log.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <random>
#include <thread>

#include "fs/description.h"
#include "fs/file.h"
#include "fs/pool.h"
#include "fs/sharing.h"
#include "services/base/testing.h"
#include "services/base/volume_access.h"

namespace headpond::services {
namespace {

using Contents = std::map<std::string, std::string>;

constexpr uint64_t kMiB = 1 << 20;

class LeaseLogs : public ::testing::Test {
 protected:
  // A thread's session is for one volume, and must end before that.
  void with_pool(const std::function<void()>& body) {
    std::string error;
    const std::unique_ptr<fs::Pool> pool = fs::Pool::open(
        {.pool_path = scratch_ / "pool", .state_path = scratch_ / "state", .size_bytes = 32 * kMiB}, error);
    ASSERT_TRUE(pool) << error;
    volume_ = &pool->volume();
    std::jthread([&] {
      const OwnHolder holder(*volume_);
      holder_ = holder.get();
      body();
    }).join();
  }

  Contents reopened(std::string_view prefix = "") {
    Contents contents;
    LeaseLog(*volume_, holder_).for_each(prefix, [&](std::string_view key, std::string_view value) {
      contents.emplace(key, value);
    });
    return contents;
  }

  // Returns the error.
  fs::Status write_file(std::string_view name, std::string bytes, int64_t offset) {
    fs::Session& session = session_of(*volume_);
    session.sees_own_copy() = true;
    fs::Path path(volume_->root(), name);
    const fs::Description file = *fs::open(session, own_credentials(), holder_, path, O_RDWR | O_CREAT, 0600);
    const iovec piece{bytes.data(), bytes.size()};
    const fs::Status status = fs::write(session, file, {&piece, 1}, offset).error();
    fs::release(session, file, holder_);
    return status;
  }

  ScratchDirectory scratch_;
  fs::Volume* volume_ = nullptr;
  fs::Holder holder_{};
};

TEST_F(LeaseLogs, KeepTheLastValueOfEachKeyAndCountAsNoActivity) {
  with_pool([&] {
    const std::string large(200'000, 'x');
    LeaseLog(*volume_, holder_).write({{"a1", "one"}, {"a2", "two"}, {"b", large}});
    LeaseLog(*volume_, holder_).write({{"a1", std::nullopt}, {"a2", ""}, {"a3", "three"}});
    EXPECT_EQ(reopened("a"), (Contents{{"a2", ""}, {"a3", "three"}}));
    EXPECT_EQ(reopened("b"), (Contents{{"b", large}}));
    EXPECT_EQ(volume_->activity().writes + volume_->activity().creates, 0U);
  });
}

TEST_F(LeaseLogs, GiveBackTheRoomOfWhatWasErased) {
  with_pool([&] {
    LeaseLog log(*volume_, holder_);
    const uint64_t before = volume_->used_bytes();
    for (int key = 0; key < 4000; ++key) log.write({{std::to_string(key), std::string(1000, 'x')}});
    EXPECT_GT(volume_->used_bytes(), before + 3 * kMiB);
    for (int key = 1; key < 4000; ++key) log.write({{std::to_string(key), std::nullopt}});
    for (int turn = 0; turn < 8000; ++turn) log.write({{"busy", std::string(1000, 'y')}});
    EXPECT_LT(volume_->used_bytes(), before + kMiB);
    EXPECT_EQ(reopened(), (Contents{{"0", std::string(1000, 'x')}, {"busy", std::string(1000, 'y')}}));
  });
}

TEST_F(LeaseLogs, WorkInAFullPoolAndCanAlwaysBeEmptied) {
  with_pool([&] {
    LeaseLog log(*volume_, holder_);
    for (int64_t offset = 0; write_file("filler", std::string(4096, 'f'), offset) == 0;) offset += 4096;
    for (int turn = 0; turn < 5000; ++turn) log.write({{"busy", std::string(1000, 'y')}});
    int count = 0;
    const std::string failure = failure_of([&] {
      for (;; ++count) log.write({{std::to_string(count), std::string(100, 'x')}});
    });
    EXPECT_NE(failure.find("No space"), std::string::npos) << failure;
    EXPECT_GT(count, 1000);
    EXPECT_EQ(reopened().size(), count + 1U);
    while (count > 0) log.write({{std::to_string(--count), std::nullopt}});
    log.write({{"busy", "again"}});
    EXPECT_EQ(reopened(), (Contents{{"busy", "again"}}));
  });
}

TEST_F(LeaseLogs, ThatAreFullLetEveryLeaseBeLoweredInAnyOrder) {
  with_pool([&] {
    LeaseLog log(*volume_, holder_);
    for (int64_t offset = 0; write_file("filler", std::string(4096, 'f'), offset) == 0;) offset += 4096;
    std::mt19937 random(1);
    for (int round = 0; round < 10; ++round) {
      std::vector<std::string> keys;
      for (int attempt = 0; attempt < 3000; ++attempt) {
        const std::string key = std::to_string(attempt) + std::string(200 + random() % 80, 'k');
        if (failure_of([&] { log.write({{key, "held"}}); }).empty()) keys.push_back(key);
      }
      ASSERT_TRUE(keys.size() > 100 && keys.size() < 3000) << keys.size();
      std::ranges::shuffle(keys, random);
      for (const std::string& key : keys)
        ASSERT_EQ(failure_of([&] { log.write({{key, std::nullopt}, {key, "read"}}); }), "") << round;
      ASSERT_EQ(reopened().size(), keys.size());
      for (const std::string& key : keys) log.write({{key, std::nullopt}});
    }
  });
}

TEST_F(LeaseLogs, HoldWholeWritesAfterAKillAtAnyMoment) {
  with_pool([&] {
    auto* written = static_cast<std::atomic<int>*>(
        mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    LeaseLog(*volume_, holder_).write({{"old", std::string(100'000, 'o')}});
    for (int round = 0; round < 40; ++round) {
      const int goal = *written + 1 + round;
      const pid_t child = fork();
      if (child == 0) {
        session_of(*volume_).forget();
        const OwnHolder holder(*volume_);
        for (LeaseLog log(*volume_, holder.get());; ++*written) {
          const std::string value = std::to_string(*written + 1) + std::string(20'000, ' ');
          log.write({{"left", value}, {"right", value}});
        }
      }
      while (*written < goal) ASSERT_EQ(waitpid(child, nullptr, WNOHANG), 0);
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
      Contents contents = reopened();
      ASSERT_EQ(contents["old"].size(), 100'000U);
      ASSERT_EQ(contents["left"], contents["right"]);
      ASSERT_GE(std::stoi(contents["left"]), *written);
    }
  });
}

TEST_F(LeaseLogs, OfANewerVersionAreRefusedUntouched) {
  with_pool([&] {
    LeaseLog(*volume_, holder_).write({{"a", "kept"}});
    write_file(fs::kLeaseFileName, "\2", 8);
    EXPECT_NE(failure_of([&] { reopened(); }).find("has version 2"), std::string::npos);
    write_file(fs::kLeaseFileName, "\1", 8);
    EXPECT_EQ(reopened(), (Contents{{"a", "kept"}}));
  });
}

}  // namespace
}  // namespace headpond::services
