#include "services/group/group.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "services/base/testing.h"
#include "services/group/host_file.h"
#include "services/group/places.h"
#include "services/net/transport.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

TEST(HostFile, TakesItsOwnFormAndThoseOfLaunchers) {
  const std::vector<Host> hosts = {{"a", "::1", 7, "rack \"1\" #2"}, {"b"}, {"c"}};
  EXPECT_EQ(parse_host_file(format_host_file(hosts), "hosts"), hosts);
  EXPECT_EQ(parse_host_file("\xef\xbb\xbf# nodes\r\n a\tPORT=7 address=[::1] domain=\"rack \"\"1\"\" "
                            "#2\"\r\n\r\nb slots=4 #\rc:2\nb",
                            "hosts"),
            hosts);
}

TEST(HostFile, NamesTheLineThatIsWrong) {
  for (const std::string line :
       {"b rack", "b port=65536", "b address=x:1", "a port=1", "../b", "b,c", "b domain=\""}) {
    EXPECT_TRUE(failure_of([&] { parse_host_file("a\r\n" + line, "hosts"); }).starts_with("hosts, line 2: "))
        << line;
  }
  EXPECT_NE(failure_of([] { parse_host_file("# none\n", "hosts"); }), "");
}

TEST(Listen, TakesAHostAndPortsInEveryForm) {
  EXPECT_EQ(parse_listen("ib0").value_or(Listen{}).host, "ib0");
  EXPECT_EQ(parse_listen("fd00::1").value_or(Listen{}).host, "fd00::1");
  EXPECT_EQ(parse_listen("[::1]:70").value_or(Listen{}).high_port, 70);
  EXPECT_EQ(parse_listen(":70-79").value_or(Listen{}).high_port, 79);
  for (const char* text : {":", ":0", ":9-8", "a:b", "[::1", "[::1]x", ":70-"})
    EXPECT_FALSE(parse_listen(text)) << text;
}

class Groups : public testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(installed_transports(), "grpc") == 0) GTEST_SKIP() << "gRPC was not found";
  }

  std::unique_ptr<Group> join(const std::string& node, uint32_t total, bool guest = false) {
    const std::string home = scratch_ / ("home-" + std::to_string(++homes_));
    std::filesystem::create_directory(home);
    return std::make_unique<Group>(GroupPlan{.directory = scratch_ / "group",
                                             .node = node,
                                             .domain = "rack of " + node,
                                             .transport = "grpc",
                                             .listen = "127.0.0.1",
                                             .total = total,
                                             .guest = guest},
                                   home);
  }

  void form(uint32_t total) {
    nodes_.resize(total);
    for (uint32_t i = total; i-- > 0;) nodes_[i] = join("n" + std::to_string(i), total);
    for (const auto& node : nodes_) node->wait_for_all(deadline_in(60s));
  }

  std::optional<std::string> read(size_t asker, const std::string& node) {
    return nodes_[asker]->read(node, "key", deadline_in(60s));
  }

  ScratchDirectory scratch_;
  int homes_ = 0;
  std::vector<std::unique_ptr<Group>> nodes_;
};

TEST_F(Groups, MembersAreInOneOrderAndTheLastToLeaveClearsUp) {
  form(11);
  for (const auto& node : nodes_) {
    ASSERT_EQ(node->members().size(), 11U);
    EXPECT_EQ(node->members()[2].name, "n2");
    EXPECT_EQ(node->members()[10].domain, "rack of n10");
    EXPECT_EQ(node->derive_key("a"), nodes_[0]->derive_key("a"));
    EXPECT_NE(node->derive_key("a"), node->derive_key("b"));
    EXPECT_TRUE(std::filesystem::exists(scratch_ / "group"));
    node->leave();
  }
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "group"));
}

TEST_F(Groups, WaitingInVainSaysWhoHasCome) {
  const auto only = join("only", 2), guest = join("guest", 2, true);
  EXPECT_NE(failure_of([&] { only->wait_for_all(deadline_in(100ms)); }).find("only"), std::string::npos);
  EXPECT_TRUE(only->members().empty());
}

TEST_F(Groups, ANodeIsFoundAgainAtItsNewAddress) {
  form(2);
  nodes_[1]->publish("key", "first");
  EXPECT_EQ(read(0, "n1"), "first");
  EXPECT_EQ(read(0, "n0"), std::nullopt);
  const auto spare = join("n1", 2);
  nodes_[1]->leave();  // Too late to speak for that name.
  nodes_[1].reset();
  spare->publish("key", "second");
  EXPECT_EQ(read(0, "n1"), "second");
  EXPECT_EQ(spare->index_of("n1"), 1U);
  EXPECT_NE(failure_of([&] { read(0, "../secret"); }).find("has not joined"), std::string::npos);
}

TEST_F(Groups, ABarrierWaitsForTheLastButNotForThoseLostOrGone) {
  form(20);
  nodes_[1]->leave();
  for (const size_t gone : {0, 1}) nodes_[gone].reset();
  const auto is_lost = [](const std::string& node) { return node == "n0"; };
  EXPECT_FALSE(nodes_[5]->barrier("alone", deadline_in(50ms), is_lost));

  std::atomic<int> passed = 0;
  std::vector<std::jthread> threads;
  for (size_t i = 2; i < 20; ++i) {
    if (i == 19) {
      std::this_thread::sleep_for(200ms);
      EXPECT_EQ(passed, 0);
    }
    threads.emplace_back([&, i] {
      if (nodes_[i]->barrier("end", deadline_in(30s), is_lost)) ++passed;
      nodes_[i]->leave();
      nodes_[i].reset();
    });
  }
  threads.clear();
  EXPECT_EQ(passed, 18);
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "group"));
}

}  // namespace
}  // namespace headpond::services
