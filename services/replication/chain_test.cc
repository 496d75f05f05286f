// Volumes and their chains in one process, over gRPC on loopback. The test plays the part of fail-over.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <list>
#include <thread>

#include "fs/description.h"
#include "fs/file.h"
#include "fs/holder.h"
#include "fs/journal.h"
#include "fs/pool.h"
#include "fs/scoped_session.h"
#include "services/base/testing.h"
#include "services/base/volume_access.h"
#include "services/group/group.h"
#include "services/net/transport.h"
#include "services/replication/replication.h"
#include "services/replication/wire.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kPoolBytes = 32 * kMiB;

bool comes_true(const std::function<bool()>& condition) {
  for (const Deadline end = deadline_in(30s); !condition(); std::this_thread::sleep_for(2ms)) {
    if (std::chrono::steady_clock::now() > end) return false;
  }
  return true;
}

struct Node {
  Node(const std::string& home, const GroupPlan& group_plan, const ReplicationPlan& plan,
       const std::string& pool_path)
      : home(home), plan(plan), group(group_plan, home) {
    std::string error;
    pool = fs::Pool::open({.pool_path = pool_path,
                           .state_path = home + "/state",
                           .size_bytes = kPoolBytes,
                           .replication = fs::Replication::kPessimistic,
                           .base = plan.base},
                          error);
    if (!pool) throw Failure(error);
    restart();
  }

  void restart() { chain.emplace(pool->volume(), plan, home, group); }

  // Reads or writes a file from its start.
  void access(const std::string& name, std::string& bytes, bool writes) const {
    fs::ScopedSession session(pool->volume());
    const Descriptor token(open(pool->volume().state_path(), O_RDONLY | O_CLOEXEC));
    const fs::Holder holder = *fs::create_holder(session, token.get());
    fs::Path path(pool->volume().root(), name);
    const fs::Description file = *fs::open(session, own_credentials(), holder, path, O_RDWR | O_CREAT, 0644);
    const iovec buffer{bytes.data(), bytes.size()};
    bytes.resize(
        *(writes ? fs::write(session, file, {&buffer, 1}, 0) : fs::read(session, file, {&buffer, 1}, 0)));
    fs::release(session, file, holder);
  }
  void write(const std::string& name, std::string bytes) const { access(name, bytes, true); }
  std::string read(const std::string& name) const {
    std::string bytes(16 * kMiB, '\0');
    access(name, bytes, false);
    return bytes;
  }
  fs::Status sync(const std::string& name, const std::string& bytes) const {
    write(name, bytes);
    return fs::wait_for_replicas(pool->volume());
  }

  bool becomes(const std::string& state) const {
    return comes_true([&] { return chain->chain().state == state; });
  }
  std::string members() const {
    std::string names;
    for (const MemberStatus& member : chain->chain().members) names += member.node;
    return names;
  }
  HeldReplica replica_of(const Node& primary) const {
    for (const HeldReplica& replica : chain->held()) {
      if (replica.volume == primary.plan.volume) return replica;
    }
    return {};
  }

  const std::string home;
  const ReplicationPlan plan;
  Group group;
  std::unique_ptr<fs::Pool> pool;
  std::optional<Replication> chain;
};

class Chains : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::vector<std::string> installed = installed_transports();
    if (std::ranges::count(installed, "grpc") == 0)
      GTEST_SKIP() << "gRPC was not found when Headpond was built";
  }

  // Named a, b, c and so on.
  void start(uint32_t count, uint32_t replicas) {
    count_ = count;
    for (uint32_t index = 0; index < count; ++index) {
      const std::string name(1, static_cast<char>('a' + index));
      add(name,
          {.replicas = replicas,
           .sync_timeout_seconds = 3,
           .directory = scratch_ / (name + "/replicas"),
           .volume = index + 1},
          scratch_ / (name + "/pool"));
    }
    for (const Node& node : nodes_) ASSERT_TRUE(node.becomes("whole"));
  }

  Node& add(const std::string& name, const ReplicationPlan& plan, const std::string& pool) {
    mkdir((scratch_ / name).c_str(), 0700);
    const GroupPlan group{.directory = scratch_ / "group",
                          .node = name,
                          .transport = "grpc",
                          .listen = "127.0.0.1",
                          .total = count_,
                          .guest = !plan.host.empty()};
    return nodes_.emplace_back(scratch_ / name, group, plan, pool);
  }

  Node& take_over(Node& holder, const Node& primary, uint64_t epoch) {
    holder.chain->fence(primary.plan.volume, epoch);
    const HeldReplica released = holder.chain->release(primary.plan.volume);
    return add("stand-in-" + std::to_string(epoch), continue_from(released, holder.plan), released.pool);
  }

  Node& node(char name) { return *std::next(nodes_.begin(), name - 'a'); }

  ScratchDirectory scratch_{"/dev/shm"};
  uint32_t count_ = 0;
  std::list<Node> nodes_;
};

TEST_F(Chains, OnlyADeclaredLossReplacesAMember) {
  start(4, 2);
  const std::string data(3 * kMiB, 'x');
  ASSERT_EQ(node('a').sync("early", data), 0);
  node('b').chain.reset();
  EXPECT_EQ(node('a').sync("late", "1"), EIO);
  EXPECT_EQ(node('a').members(), "bc");

  const Losses losses = {{"b", {1}}};
  node('a').chain->note_losses(losses);
  EXPECT_EQ(node('a').sync("late", "2"), 0);
  ASSERT_TRUE(node('a').becomes("whole"));
  EXPECT_EQ(node('a').members(), "cd");
  node('b').restart();
  EXPECT_FALSE(node('b').replica_of(node('a')).is_current(losses));
  EXPECT_TRUE(node('d').replica_of(node('a')).is_current(losses));

  const Node& stand_in = take_over(node('d'), node('a'), 2);
  EXPECT_TRUE(stand_in.read("early") == data);
  EXPECT_EQ(stand_in.read("late"), "2");
}

TEST_F(Chains, AMemberThatReturnsGetsOnlyWhatChanged) {
  start(3, 2);
  Node& primary = node('a');
  ASSERT_EQ(primary.sync("early", std::string(12 * kMiB, 'x')), 0);
  primary.chain->note_losses({{"b", {1}}});
  ASSERT_EQ(primary.sync("late", std::string(kMiB, 'y')), 0);
  EXPECT_EQ(primary.chain->chain().state, "short");
  const uint64_t before = node('b').replica_of(primary).received_bytes;

  const Losses losses = {{"b", {1, true}}};
  EXPECT_FALSE(node('b').replica_of(primary).is_current(losses));
  primary.chain->note_losses(losses);
  ASSERT_TRUE(primary.becomes("whole"));
  EXPECT_TRUE(node('b').replica_of(primary).is_current(losses));
  EXPECT_LT(node('b').replica_of(primary).received_bytes - before, kMiB + kMiB / 8);
  EXPECT_TRUE(take_over(node('b'), primary, 2).read("late") == std::string(kMiB, 'y'));
}

TEST_F(Chains, AFenceOutlastsDaemonsAndStopsThePrimaryForGood) {
  start(3, 2);
  Node& primary = node('a');
  ASSERT_EQ(primary.sync("file", "1"), 0);
  const fs::Position position =
      node('b').chain->fence(primary.plan.volume, 1, "c").value_or(HeldReplica()).position;
  node('c').restart();
  EXPECT_EQ(primary.sync("file", "2"), EIO);
  EXPECT_TRUE(primary.becomes("fenced"));
  primary.restart();
  primary.chain->note_losses({{"c", {2}}});
  EXPECT_EQ(primary.sync("file", "3"), EIO);
  primary.chain->finish();
  EXPECT_EQ(node('c').replica_of(primary).position, position);
  EXPECT_EQ(take_over(node('c'), primary, 1).read("file"), "1");
}

TEST_F(Chains, ANewPrimaryGoesOnWithTheOldChain) {
  start(4, 2);
  node('a').chain->set_note("routes");
  ASSERT_EQ(node('a').sync("early", std::string(8 * kMiB, 'x')), 0);
  EXPECT_EQ(node('a').chain->held("c").size(), 2U);
  EXPECT_EQ(node('c').replica_of(node('a')).note, "routes");
  const uint64_t before = node('c').replica_of(node('a')).received_bytes;

  Node& stand_in = take_over(node('b'), node('a'), 1);
  EXPECT_EQ(stand_in.sync("late", "1"), 0);
  ASSERT_TRUE(stand_in.becomes("whole"));
  EXPECT_EQ(stand_in.members(), "cd");
  const HeldReplica replica = node('c').replica_of(stand_in);
  EXPECT_EQ(replica.origin + replica.primary, "ab");
  EXPECT_LT(replica.received_bytes - before, kMiB / 8);
  EXPECT_EQ(node('a').sync("late", "2"), EIO);

  stand_in.chain->finish();
  EXPECT_EQ(node('c').replica_of(stand_in).volume, 0U);
  EXPECT_NE(::access(replica.pool.c_str(), F_OK), 0);
}

// Its last batch reaches b alone, so c cannot go on from where a new primary on b starts.
class ChainsWithALaggard : public Chains {
 protected:
  Node& take_over_with_laggard() {
    start(3, 2);
    EXPECT_EQ(node('a').sync("file", data_), 0);
    node('c').chain->fence(node('a').plan.volume, 1);
    EXPECT_EQ(node('a').sync("unacknowledged", "1"), EIO);
    EXPECT_NE(node('b').replica_of(node('a')).position, node('c').replica_of(node('a')).position);
    Node& stand_in = take_over(node('b'), node('a'), 1);
    stand_in.chain->note_losses({{"a", {1}}});
    return stand_in;
  }

  const std::string data_ = std::string(12 * kMiB, 'x');
};

TEST_F(ChainsWithALaggard, ItStaysWholeWhileItIsFilledAfresh) {
  const Node& stand_in = take_over_with_laggard();
  const HeldReplica before = node('c').replica_of(stand_in);
  bool was_always_whole = true;
  ASSERT_TRUE(comes_true([&] {
    const HeldReplica now = node('c').replica_of(stand_in);
    was_always_whole = was_always_whole && now.whole;
    return now.whole && now.position.lineage != before.position.lineage;
  }));
  EXPECT_TRUE(was_always_whole);
  EXPECT_NE(access(before.pool.c_str(), F_OK), 0);
  node('c').restart();
  ASSERT_EQ(stand_in.sync("late", "2"), 0);
  const Node& next = take_over(node('c'), stand_in, 2);
  EXPECT_TRUE(next.read("file") == data_);
  EXPECT_EQ(next.read("late"), "2");
}

TEST_F(ChainsWithALaggard, ASecondLossMeanwhileLosesNothing) {
  Node& stand_in = take_over_with_laggard();
  ASSERT_TRUE(
      comes_true([&] { return node('c').replica_of(stand_in).received_bytes > data_.size() + kMiB; }));
  EXPECT_TRUE(take_over(node('c'), stand_in, 2).read("file") == data_);
}

TEST_F(Chains, AMemberThatIsStartingAgainStillHearsOfTheEnd) {
  start(2, 1);
  node('b').chain.reset();
  std::jthread ending([&] { node('a').chain->finish(); });
  ASSERT_TRUE(node('a').becomes("finished"));
  std::this_thread::sleep_for(50ms);
  node('b').restart();
  ending.join();
  EXPECT_EQ(node('b').replica_of(node('a')).volume, 0U);
}

TEST_F(Chains, ASlowMemberSlowsWriters) {
  start(2, 1);
  Node& primary = node('a');
  node('b').chain.reset();
  const Service greetings = node('b').group.serve<chain::Greeting>(kGreetMethod, [&](const auto&, Incoming&) {
    chain::Answer answer;
    store(primary.chain->chain().position, *answer.mutable_position());
    answer.set_current(true);
    return answer;
  });
  const Service parts = node('b').group.serve<chain::Part>(kPartMethod, [](const auto&, Incoming&) {
    std::this_thread::sleep_for(100ms);
    return chain::Answer();
  });
  ASSERT_EQ(primary.sync("first", "1"), 0);
  for (int file = 0; file < 24; ++file) {
    primary.write(std::to_string(file), std::string(kMiB, 'x'));
    ASSERT_LE(primary.pool->volume().header().journal.backlog_blocks.get() * fs::kBlockBytes,
              kPoolBytes / 4 + 2 * kMiB);
  }
}

TEST_F(Chains, MalformedAndLatePartsChangeNothing) {
  start(2, 1);
  ASSERT_EQ(node('a').sync("file", "kept"), 0);
  node('a').chain.reset();
  const fs::Position position = node('b').replica_of(node('a')).position;
  uint64_t cut = position.cut;
  const auto send = [&](const std::function<void(chain::Part&)>& spoil) {
    chain::Part part;
    part.set_volume(node('a').plan.volume);
    part.add_route("b");
    store(position, *part.mutable_since());
    store({position.lineage, ++cut}, *part.mutable_reached());
    part.set_commits(true);
    part.mutable_enclosed()->add_offsets(0);
    part.mutable_enclosed()->add_lengths(64);
    part.set_data(std::string(64, 'x'));
    spoil(part);
    return ask(node('a').group, "b", kPartMethod, part.SerializeAsString(), {.deadline = deadline_in(10s)})
        .verdict();
  };
  using Part = chain::Part;
  EXPECT_EQ(send([](Part& part) { part.set_data("short"); }), chain::REFUSED);
  EXPECT_EQ(send([](Part& part) { part.mutable_enclosed()->add_offsets(64); }), chain::REFUSED);
  EXPECT_EQ(send([](Part& part) { part.mutable_enclosed()->set_offsets(0, UINT64_MAX - 8); }),
            chain::REFUSED);
  EXPECT_EQ(send([](Part& part) { part.add_route("b"); }), chain::REFUSED);
  EXPECT_EQ(send([](Part& part) { part.set_index(1); }), chain::STALE);
  EXPECT_EQ(send([](Part& part) { part.set_epoch(5); }), chain::STALE);
  EXPECT_EQ(send([](Part& part) { part.set_volume(77); }), chain::STALE);
  EXPECT_EQ(send([](Part& part) {
              part.clear_since();
              part.mutable_reached()->set_cut(1);
            }),
            chain::STALE);
  EXPECT_EQ(node('b').replica_of(node('a')).position, position);
  EXPECT_EQ(take_over(node('b'), node('a'), 1).read("file"), "kept");
}

}  // namespace
}  // namespace headpond::services
