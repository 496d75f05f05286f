// A volume with a journal, a Cutter and Replicas, with no network between them.
#include "fs/replica.h"

#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <random>
#include <thread>

#include "fs/cutter.h"
#include "fs/inode.h"
#include "fs/testing/scenarios.h"

namespace headpond::fs::testing {
namespace {

using namespace std::chrono_literals;

class Replicas : public ::testing::Test {
 protected:
  Replicas() {
    test_.options.replication = Replication::kPessimistic;
    test_.reopen();
    user_.emplace(test_.volume());
    cutter_.emplace(test_.volume());
    replica_ = open("replica");
  }

  std::unique_ptr<Replica> open(const std::string& name) {
    std::string error;
    std::unique_ptr<Replica> replica = Replica::open(test_.scratch / name, kMinPoolBytes, error);
    EXPECT_EQ(error, "");
    return replica;
  }

  // Of the last cut. Returns the bytes sent.
  uint64_t send(Replica& replica, const BatchHead& head, bool commit = true) {
    uint64_t bytes = 0;
    EXPECT_EQ(replica.begin(head), 0);
    for (const Piece& piece : cutter_->pieces()) {
      const Result<std::span<char>> place = replica.place(piece.offset, piece.bytes.size());
      if (!place) throw std::runtime_error("a piece was refused");
      std::ranges::copy(piece.bytes, place->begin());
      bytes += piece.bytes.size();
      cutter_->release(piece);
    }
    cutter_->release_pieces();
    if (commit) replica.commit();
    return bytes;
  }
  uint64_t update(Replica& replica) { return send(replica, cutter_->cut(replica.position(), 10s).value()); }

  // What a takeover would serve. Opening refuses a volume with any fault.
  Tree tree_of(const std::string& name = "replica") {
    TestVolume copy;
    copy.pool.reset();
    const os::File from((test_.scratch / name).c_str(), O_RDONLY),
        to(copy.options.pool_path.c_str(), O_WRONLY | O_TRUNC);
    EXPECT_EQ(ftruncate(to.descriptor(), kMinPoolBytes), 0);
    for (off_t at = 0, end = 0; (at = end = lseek(from.descriptor(), end, SEEK_DATA)) >= 0;)
      copy_file_range(from.descriptor(), &at, to.descriptor(), &end, kChunkBytes, 0);
    copy.reopen();
    return User(copy.volume()).tree();
  }

  TestVolume test_;
  std::optional<User> user_;
  std::optional<Cutter> cutter_;
  std::unique_ptr<Replica> replica_;
};

TEST_F(Replicas, EveryKindOfCallReachesAReplicaWholeOrNotAtAll) {
  test_.volume().header().replication = Replication::kOptimistic;  // Some of the calls sync.
  const std::unique_ptr<Replica> late = open("late");
  std::mt19937 random(5);
  for (const Scenario& one : scenarios()) {
    user_->empty_out();
    populate(*user_);
    update(*replica_);
    const Tree before = user_->tree();
    // A caller that is killed leaves what its repair makes of the call.
    thread_dies_after(test_.volume(), random() % 2 == 0 ? kNever : random() % 100, one.call);
    reclaim(user_->session);
    const bool interrupted = random() % 8 == 0;
    send(*replica_, cutter_->cut(replica_->position(), 10s).value(), !interrupted);
    if (interrupted) {
      ASSERT_EQ(tree_of(), before) << one.name;
      update(*replica_);
    }
    ASSERT_EQ(tree_of(), user_->tree()) << one.name;
    if (random() % 16 != 0) continue;
    update(*late);
    ASSERT_EQ(tree_of("late"), user_->tree()) << one.name;
  }
}

TEST_F(Replicas, WhatIsMadeAndRemovedBetweenTwoCutsIsNeverSent) {
  user_->put("first", "x");
  update(*replica_);
  user_->put("large", pattern(3 << 20));
  user_->put("tiny", "a secret");
  user_->unlink("large"), user_->unlink("tiny");
  const BatchHead head = cutter_->cut(replica_->position(), 10s).value();
  for (const Piece& piece : cutter_->pieces())
    EXPECT_EQ(std::string_view(piece.bytes.data(), piece.bytes.size()).find("a secret"), std::string::npos);
  EXPECT_LT(send(*replica_, head), 2048U);
  EXPECT_EQ(tree_of(), user_->tree());
}

TEST_F(Replicas, OneThatWasAwayGetsOnlyWhatChanged) {
  user_->put("large", pattern(3 << 20));
  const std::unique_ptr<Replica> away = open("away");
  EXPECT_GT(update(*away), 3U << 20);
  for (const char* name : {"a", "b", "c"}) {
    user_->put(name, pattern(10'000));
    update(*replica_);
  }
  cutter_.emplace(test_.volume());
  EXPECT_LT(update(*away), 80'000U);
  EXPECT_EQ(tree_of("away"), user_->tree());
  user_->put("d", "x");
  update(*replica_);
  EXPECT_EQ(away->begin(cutter_->cut(replica_->position(), 10s).value()), ESTALE);
}

TEST_F(Replicas, AfterATakeoverAPeerGetsOnlyWhatFollows) {
  user_->put("large", pattern(3 << 20));
  const std::unique_ptr<Replica> peer = open("peer");
  const BatchHead head = cutter_->cut({}, 10s).value();
  ASSERT_EQ(peer->begin(head), 0);
  for (const Piece& piece : cutter_->pieces())
    std::ranges::copy(piece.bytes, peer->place(piece.offset, piece.bytes.size())->begin());
  peer->commit();
  send(*replica_, head);

  cutter_.reset(), user_.reset();
  test_.options.pool_path = test_.scratch / "replica";
  test_.options.base = Replica::release(std::move(replica_));
  test_.reopen();
  user_.emplace(test_.volume()), cutter_.emplace(test_.volume());
  user_->put("after", "the takeover");
  EXPECT_LT(update(*peer), 80'000U);
  EXPECT_EQ(tree_of("peer"), user_->tree());
  EXPECT_TRUE(user_->get("large") == pattern(3 << 20));
}

TEST_F(Replicas, AFrozenPieceIsNeitherOverwrittenNorFreedUntilItIsSent) {
  const std::string next = pattern(1 << 20, 2);
  const Call calls[] = {[&](User& user) { (void)user.write(*user.open("file"), next, 0); },
                        [&](User& user) { user.unlink("file"), user.put("other", next); }};
  for (const Call& call : calls) {
    reclaim(user_->session);
    user_->put("file", pattern(1 << 20));
    const Tree at_cut = user_->tree();
    const BatchHead head = cutter_->cut(replica_->position(), 10s).value();
    auto writer = std::async(std::launch::async, [&] { thread_dies_after(test_.volume(), kNever, call); });
    EXPECT_EQ(writer.wait_for(50ms), std::future_status::timeout);
    send(*replica_, head);
    writer.get();
    EXPECT_EQ(tree_of(), at_cut);
  }
}

TEST_F(Replicas, ARoughBatchHoldsNoWriterUpAndTheNextMakesAVolume) {
  user_->put("file", pattern(1 << 20));
  const BatchHead head = cutter_->cut({}, 10s, true).value();
  user_->put("file", pattern(500'000, 2));
  send(*replica_, head);
  EXPECT_FALSE(replica_->is_volume());
  update(*replica_);
  EXPECT_TRUE(replica_->is_volume());
  EXPECT_EQ(tree_of(), user_->tree());
}

TEST_F(Replicas, ACutNeverFallsInsideACall) {
  user_->put("file", std::string(300'000, 'a'));
  std::jthread writer([this](const std::stop_token& stop) {
    User user(test_.volume());
    const Description file = *user.open("file");
    for (unsigned round = 0; !stop.stop_requested(); ++round) {
      (void)user.write(file, std::string(300'000, static_cast<char>('a' + round % 26)), 0);
      user.put("made", pattern(9000, round)), user.rename("made", "moved");
    }
  });
  for (int round = 0; round < 20; ++round) {
    update(*replica_);
    TestVolume copy;
    copy.pool.reset();
    std::filesystem::copy(test_.scratch / "replica", copy.options.pool_path,
                          std::filesystem::copy_options::overwrite_existing);
    copy.reopen();
    const std::string bytes = User(copy.volume()).get("file");
    ASSERT_EQ(bytes.find_first_not_of(bytes[0]), std::string::npos);
  }
}

TEST_F(Replicas, ACutGivesWayToAStoppedProcessAndRepairsADeadOne) {
  const Call call = [](User& user) { user.make_directory("directory"); };
  Child stopped(test_.volume(), 30, SIGSTOP, call);
  ASSERT_EQ(stopped.wait(), SIGSTOP);
  EXPECT_FALSE(cutter_->cut({}, 10ms));
  EXPECT_EQ(stopped.resume_and_wait(), 0);
  ASSERT_EQ(Child(test_.volume(), 30, SIGKILL, [](User& user) { user.make_directory("other"); }).wait(),
            SIGKILL);
  update(*replica_);
  EXPECT_EQ(tree_of(), user_->tree());
}

TEST_F(Replicas, ASyncWaitsForItsOwnCutAndFailsOnceFenced) {
  const auto sync = [this] {
    return std::async(std::launch::async, [this] { return test_.volume().sync(); });
  };
  const auto await_sync = [this] {
    while (!cutter_->is_awaited()) cutter_->wait(1s);
  };
  update(*replica_);
  const Position older = replica_->position();
  user_->put("file", "x");
  std::future<Status> waiting = sync();
  await_sync();
  cutter_->acknowledge(older);
  EXPECT_EQ(waiting.wait_for(20ms), std::future_status::timeout);
  cutter_->fail_waiting();
  EXPECT_EQ(waiting.get(), EIO);

  waiting = sync();
  await_sync();
  update(*replica_);
  cutter_->acknowledge(replica_->position());
  EXPECT_EQ(waiting.get(), 0);
  EXPECT_EQ(test_.volume().sync(), 0);
  cutter_->fence();
  EXPECT_EQ(test_.volume().sync(), EIO);
}

TEST_F(Replicas, AFullBacklogHoldsWritersUntilACutOrTheCuttersEnd) {
  cutter_->bound_backlog(0, 1 << 20);
  for (const bool cuts : {true, false}) {
    auto writer = std::async(std::launch::async, [this, cuts] {
      User user(test_.volume());
      user.put(cuts ? "one" : "two", pattern(1 << 20));
      user.make_directory(cuts ? "after one" : "after two");
    });
    while (cutter_->backlog_bytes() < 1 << 20) std::this_thread::yield();
    EXPECT_EQ(writer.wait_for(50ms), std::future_status::timeout);
    cuts ? void(update(*replica_)) : cutter_.reset();
    writer.get();
  }
  EXPECT_EQ(test_.volume().sync(), EIO);
}

TEST_F(Replicas, BadPiecesAndForeignOrNewerFilesAreRefused) {
  EXPECT_EQ(replica_->place(0, 64).error(), EINVAL);
  ASSERT_EQ(replica_->begin(cutter_->cut({}, 10s).value()), 0);
  const uint64_t end = kMinPoolBytes + use_map_bytes(kMinPoolBytes);
  for (const auto& [offset, length] :
       {std::pair(end, 1UL), {end - 1, 2}, {kChunkBytes - 1, 2}, {64, UINT64_MAX}, {UINT64_MAX, 2}, {0, 0}})
    EXPECT_EQ(replica_->place(offset, length).error(), EINVAL) << offset;

  const auto refusal = [this](const char* name, uint64_t bytes = kMinPoolBytes) {
    std::string error;
    EXPECT_EQ(Replica::open(test_.scratch / name, bytes, error), nullptr);
    return error;
  };
  EXPECT_NE(refusal("replica").find("is in use"), std::string::npos);
  EXPECT_NE(refusal("pool").find("is not a replica"), std::string::npos);
  replica_.reset();
  EXPECT_NE(refusal("replica", 2 * kMinPoolBytes).find("another size"), std::string::npos);
  std::string ledger = read_file(test_.scratch / "replica.ledger");
  ++ledger[8];
  write_file(test_.scratch / "replica.ledger", ledger);
  EXPECT_NE(refusal("replica").find("newer format"), std::string::npos);
  EXPECT_TRUE(read_file(test_.scratch / "replica.ledger") == ledger);
}

TEST_F(Replicas, OneThatIsKilledInACommitOpensBeforeOrAfterIt) {
  for (uint64_t stores = 0; stores < 2; ++stores) {
    user_->put("file", pattern(5000, stores));
    update(*replica_);
    const Tree before = user_->tree();
    user_->rename("file", "moved" + std::to_string(stores));
    send(*replica_, cutter_->cut(replica_->position(), 10s).value(), false);
    // Of the child's copy of the object; the files are shared.
    const Call commit = [&](User&) {
      static uint64_t left;
      left = stores;
      before_shared_store = [](const void*) {
        if (left-- == 0) raise(SIGKILL);
      };
      replica_->commit();
    };
    ASSERT_EQ(Child(test_.volume(), kNever, SIGKILL, commit).wait(), SIGKILL);
    replica_.reset();
    replica_ = open("replica");
    EXPECT_EQ(replica_->position() == cutter_->position(), stores == 1);
    EXPECT_EQ(tree_of(), stores == 1 ? user_->tree() : before);
  }
}

}  // namespace
}  // namespace headpond::fs::testing
