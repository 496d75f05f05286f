#include "services/staging/copy_routes.h"

#include <gtest/gtest.h>

#include <functional>
#include <thread>

#include "services/base/system.h"
#include "services/base/testing.h"
#include "services/staging/host_store.h"

namespace headpond::services {
namespace {

// The kernel's file systems, with faults. `fault` gets the call's name, and returns an error or 0.
class FaultyStore : public HostStore {
 public:
  FaultyStore() : HostStore("/no/mount") {}

  Status list(Handle directory, std::vector<Entry>& entries) override {
    const Status status = fault("list");
    return status != 0 ? status : HostStore::list(directory, entries);
  }
  Result<size_t> read(Handle file, std::span<char> buffer, uint64_t offset) override {
    if (const Status status = fault("read")) return fs::Error{status};
    return fault("end early") != 0
               ? 0
               : HostStore::read(file, buffer.first(std::min<size_t>(buffer.size(), 5)), offset);
  }
  Result<size_t> write(Handle file, std::span<const char> bytes, uint64_t offset) override {
    if (const Status status = fault("write")) return fs::Error{status};
    if (fault("garble") != 0) bytes = std::string_view("?");
    return HostStore::write(file, bytes.first(std::min<size_t>(bytes.size(), 3)), offset);
  }
  Status get_attribute(Handle handle, const std::string& key, std::string& value) override {
    return fault("attributes") != 0 ? ENOTSUP : HostStore::get_attribute(handle, key, value);
  }
  Status set_attribute(Handle handle, const Attribute& attribute) override {
    return fault("attributes") != 0 ? ENOTSUP : HostStore::set_attribute(handle, attribute);
  }
  void drop_cache(Handle file) override {
    if (fault("rot") != 0) std::ignore = HostStore::write(file, std::string_view("?"), 0);
  }
  Status sync(Handle /*handle*/) override { return fault("sync"); }
  Status sync_all(Handle /*handle*/) override { return fault("sync"); }
  Status close(Handle handle) override { return HostStore::close(handle) | fault("close"); }
  Status rename(Handle directory, const std::string& from, const std::string& to, unsigned flags) override {
    const Status status = fault(flags == 0 ? "rename" : "rename with flags");
    return status != 0 ? status : HostStore::rename(directory, from, to, flags);
  }

  std::function<Status(std::string_view)> fault = [](std::string_view) { return 0; };
};

// One buffer's part in a transfer.
struct Node {
  Node(Store& store, const std::string& name = "")
      : job{"job", name, file_clock_ns()}, context{store, store, tally, ledger, throttle, "out", name} {
    if (!name.empty()) context.job = &job;
  }
  bool copy(const Route& route) { return copy_routes(context, {route}).empty(); }

  Tally tally;
  Ledger ledger{true};
  Throttle throttle{0};
  JobNode job;
  TransferContext context;
};

class Transfers : public testing::Test {
 protected:
  Transfers() {
    scratch.write("from/file", "the new contents");
    std::filesystem::create_hard_link(scratch / "from/file", scratch / "from/link");
    scratch.write("to/file", "old");
    scratch.write("to/link", "old");
  }

  void expect_destination(const std::string& contents) {
    EXPECT_EQ(read_file(scratch / "to/file"), contents);
    EXPECT_EQ(read_file(scratch / "to/link"), contents);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch / "to"), {}), 2);
  }

  ScratchDirectory scratch;
  FaultyStore store;
  Node node{store};
  const Route route{scratch / "from", scratch / "to"};
};

TEST_F(Transfers, ShortReadsAndWritesAndAPlainRenameAreEnough) {
  store.fault = [](std::string_view call) { return call == "rename with flags" ? EINVAL : 0; };
  EXPECT_TRUE(node.copy(route));
  expect_destination("the new contents");
  EXPECT_TRUE(std::filesystem::equivalent(scratch / "to/file", scratch / "to/link"));
}

TEST_F(Transfers, AnyFaultIsReportedAndLeavesTheOldCopyAndNoDraft) {
  for (const std::string_view faulty :
       {"list", "read", "end early", "write", "garble", "rot", "sync", "close", "rename"}) {
    SCOPED_TRACE(faulty);
    store.fault = [&](std::string_view call) { return call == faulty ? EIO : 0; };
    Node fresh(store);
    fresh.context.verify = faulty == "rot";
    EXPECT_FALSE(fresh.copy(route));
    EXPECT_FALSE(fresh.tally.failures().empty());
    expect_destination("old");
  }
}

TEST_F(Transfers, CancellingInTheMiddleOfAFileLeavesTheOldCopy) {
  store.fault = [&](std::string_view call) {
    if (call == "write") node.tally.cancelled = true;
    return 0;
  };
  EXPECT_FALSE(node.copy(route));
  EXPECT_GT(node.tally.bytes, 0U);
  expect_destination("old");
}

TEST_F(Transfers, AllFailuresAreCountedAndAFewAreKept) {
  for (int number = 0; number < 100; ++number) scratch.write("from/" + std::to_string(number), "text");
  store.fault = [](std::string_view call) { return call == "write" ? EDQUOT : 0; };
  EXPECT_FALSE(node.copy(route));
  EXPECT_EQ(node.tally.totals().failed, 102U);
  EXPECT_EQ(node.tally.failures().size(), Tally::kMaxReportedFailures);
}

TEST_F(Transfers, AFileThatChangesDuringItsCopyIsCopiedAgain) {
  for (const std::string contents : {"the NEW contents", "shorter", "longer than it ever was"}) {
    scratch.write("from/file", "the new contents");
    std::once_flag once;
    store.fault = [&](std::string_view call) {
      if (call == "write") std::call_once(once, [&] { scratch.write("from/file", contents); });
      return 0;
    };
    EXPECT_TRUE(node.copy(route));
    expect_destination(contents);
  }
}

TEST_F(Transfers, AnotherFileOfTheSameSizeAndTimeIsNotTakenForTheCopy) {
  scratch.write("twin", "THE NEW CONTENTS");
  std::filesystem::last_write_time(scratch / "twin", std::filesystem::last_write_time(scratch / "from/file"));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_TRUE(node.copy({scratch / "from/file", scratch / "copy"}));
  EXPECT_TRUE(node.copy({scratch / "twin", scratch / "copy"}));
  EXPECT_EQ(read_file(scratch / "copy"), "THE NEW CONTENTS");
}

TEST_F(Transfers, OnlyTheSingleFilesThatFailedAreReturned) {
  const Route bad{scratch / "from/file", scratch / "from"};
  const Route missing{scratch / "missing", scratch / "second"};
  const std::vector<Route> failed =
      copy_routes(node.context, {{scratch / "to/file", scratch / "first"}, missing, bad});
  EXPECT_EQ(failed, (std::vector{missing, bad}));
  EXPECT_EQ(read_file(scratch / "first"), "old");
}

// The parameter is what the destination lacks.
class Peers : public Transfers, public testing::WithParamInterface<std::string_view> {
 protected:
  Peers() {
    store.fault = [](std::string_view call) { return call == GetParam() ? EINVAL : 0; };
    scratch.write("a", "from a");
    scratch.write("b", "from b");
    std::this_thread::sleep_for(std::chrono::milliseconds(30));  // All of that was before the job.
  }
};

TEST_P(Peers, OfTwoThatRaceWithDifferentDataOneWinsAndTheOtherHearsOfIt) {
  for (int round = 0; round < 40; ++round) scratch.write("to/" + std::to_string(round * 2), "old");
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  Node a(store, "a");
  Node b(store, "b");
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  for (int round = 0; round < 80; ++round) {
    const std::string path = scratch / ("to/" + std::to_string(round));
    bool a_won = false;
    std::jthread rival([&] { a_won = a.copy({scratch / "a", path}); });
    const bool b_won = b.copy({scratch / "b", path});
    rival.join();
    ASSERT_NE(a_won, b_won) << round;
    ASSERT_EQ(read_file(path), a_won ? "from a" : "from b");
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch / "to"), {}), 82);
}

TEST_P(Peers, TheSameDataIsNoConflictAndANodeMayReplaceItsOwn) {
  Node a(store, "a");
  Node b(store, "b");
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  const std::string path = scratch / "to/file";
  EXPECT_TRUE(a.copy({scratch / "b", path}) && a.copy({scratch / "a", path}));
  scratch.write("b", "from a");
  EXPECT_TRUE(b.copy({scratch / "b", path}) && b.copy({scratch / "a", path}));
  scratch.write("b", "from b");
  EXPECT_FALSE(b.copy({scratch / "b", path}));
  EXPECT_EQ(read_file(path), "from a");
}

TEST_P(Peers, AnOldFileThatOneNodeFoundRightIsNotReplacedByAnother) {
  const std::string path = scratch / "to/file";
  ASSERT_TRUE(node.copy({scratch / "a", path}));
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  Node a(store, "a");
  Node b(store, "b");
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  EXPECT_TRUE(a.copy({scratch / "a", path}));
  EXPECT_EQ(a.tally.skipped, 1U);
  EXPECT_FALSE(b.copy({scratch / "b", path}));
}

INSTANTIATE_TEST_SUITE_P(Destinations, Peers, testing::Values("nothing", "attributes", "rename with flags"));

TEST(Selector, PatternsMatchNamesOrWholePathsAndAllThatIsBelow) {
  const Selector selects = make_selector({"*.h5", "/logs", "deep/*/x", "all/"}, {"tmp*", "./a/b.h5"});
  for (const char* path : {"b.h5", "c/a/b.h5", "logs/any/thing", "deep/er/x", "c/all/f"}) {
    EXPECT_TRUE(selects(path, false)) << path;
  }
  for (const char* path : {"b.txt", "a/b.h5", "c/tmp.h5", "c/logs/f", "deep/er/still/x", "all"}) {
    EXPECT_FALSE(selects(path, false)) << path;
  }
  EXPECT_TRUE(selects("other", true) && !selects("c/tmp", true));
}

}  // namespace
}  // namespace headpond::services
