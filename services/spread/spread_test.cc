// A member of the job that sends what no daemon would, to one that has a real volume.
#include "services/spread/spread.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <random>

#include "fs/pool.h"
#include "services/base/system.h"
#include "services/base/testing.h"
#include "services/base/volume_access.h"
#include "services/net/transport.h"
#include "services/spread/exporter.h"
#include "services/spread/links.h"
#include "services/spread/packer.h"
#include "services/spread/remote_store.h"
#include "services/staging/copy_routes.h"
#include "services/staging/host_store.h"
#include "services/staging/scan.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

// It is never closed, since this thread's session outlasts the tests.
Store& the_volume() {
  static Store* const store = [] {
    const ScratchDirectory scratch;
    std::string error;
    fs::Pool* pool = fs::Pool::open({scratch / "pool", scratch / "state", 64 << 20}, error).release();
    if (pool == nullptr) throw Failure(error);
    static const auto* const holder = new OwnHolder(pool->volume());
    return make_volume_store(pool->volume(), holder->get(), "/no/mount").release();
  }();
  return *store;
}

// A volume with in/file, and in/out, a link to a directory of the host that holds `secret`.
class Buffers : public testing::Test {
 protected:
  Buffers() {
    scratch.write("host/secret", "of the host");
    scratch.write("source/file", "of the buffer");
    std::filesystem::create_symlink(scratch / "host", scratch / "source/out");
    std::filesystem::create_symlink("../../../../../../.." + scratch / "host", scratch / "source/up");
    EXPECT_TRUE(copy_routes(inward, {{scratch / "source", "in"}}).empty());
  }
  ~Buffers() override {
    EXPECT_EQ(read_file(scratch / "host/secret"), "of the host");
    EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(scratch / "host")), 1);
  }

  std::vector<std::string> ways_out(const std::string& name) const {
    return {"",
            "..",
            "../" + name,
            "in/../../" + name,
            scratch / "host/" + name,
            "in/out/" + name,
            "in/up/" + name,
            "in/file\0/"s + name,
            "in//" + name,
            std::string(5000, 'x')};
  }

  std::vector<std::string> contents() {
    std::vector<std::string> paths;
    scan(inward.between(volume, volume), {{".", "."}, {.st_mode = S_IFDIR}},
         [&](const ScannedItem& item) { paths.push_back(item.path); });
    std::ranges::sort(paths);
    return paths;
  }

  ScratchDirectory scratch;
  Store& volume = the_volume();
  HostStore host{"/no/mount"};
  Tally tally;
  Ledger ledger{true};
  Throttle throttle{0};
  const TransferContext inward{host, volume, tally, ledger, throttle, "in", "test"};
};

TEST_F(Buffers, LentBlocksShowOnlyOnceFilledAndAreNotUsedAgainMeanwhile) {
  constexpr uint64_t kBytes = (1 << 20) + 5;
  const Opened root(volume, *volume.open_path(".", false));
  const auto make = [&](const char* name) {
    return Opened(volume, *volume.open(*root, name, O_RDWR | O_CREAT, 0600));
  };
  const auto holds = [&](const Opened& file, char byte) {
    std::string bytes(kBytes, '?');
    return read_exactly(volume, *file, bytes, 0) == 0 && bytes == std::string(kBytes, byte);
  };
  const Opened file = make("lent");
  const auto borrow = [&](char byte, const std::function<Status()>& first) {
    return volume.lend(*file, {0, kBytes}, Store::Loan::kToWrite, [&](Store::Memory memory) {
      const Status status = first();
      for (const std::span<char> run : memory) std::ranges::fill(run, byte);
      return status;
    });
  };
  ASSERT_EQ(volume.truncate(*file, kBytes), 0);
  EXPECT_EQ(borrow('a', [] { return EIO; }), EIO);
  EXPECT_TRUE(holds(file, 0));
  EXPECT_EQ(borrow('b', [] { return 0; }), 0);
  EXPECT_TRUE(holds(file, 'b'));

  const Opened other = make("other");
  const auto take_blocks = [&] {
    volume.truncate(*file, 0);
    return volume.write(*other, std::string(kBytes, 'd'), 0).error();
  };
  EXPECT_EQ(borrow('c', take_blocks), 0);
  EXPECT_TRUE(holds(other, 'd'));
}

class RemoteSource : public Buffers {
 protected:
  bool copy(const Route& route, const std::function<void(wire::Answer&)>& meddle) {
    const auto remote = make_remote_store("n1", [&](const wire::Query& query, Store::Memory) {
      wire::Answer answer = answer_query(volume, query, [](Store::Memory) { return EIO; });
      meddle(answer);
      return answer;
    });
    return copy_routes(inward.between(*remote, volume), {route}).empty();
  }
};

TEST_F(RemoteSource, SmallFilesCostNoMessageOfTheirOwn) {
  for (int i = 0; i < 3000; ++i) scratch.write("many/" + std::to_string(i), std::string(1000, 'x'));
  ASSERT_TRUE(copy_routes(inward, {{scratch / "many", "many"}}).empty());
  std::atomic<int> messages = 0;
  tally.bytes = 0;
  EXPECT_TRUE(copy({"many", "again"}, [&](wire::Answer&) { ++messages; }));
  EXPECT_EQ(tally.bytes, 3000 * 1000);
  EXPECT_LT(messages, 50);
}

TEST_F(RemoteSource, ListingCannotNameAnotherPlace) {
  for (const std::string& name : {"../escaped"s, "out/escaped"s, "a\0b"s, ""s}) {
    EXPECT_FALSE(copy({"in", "listed"}, [&](wire::Answer& answer) {
      for (wire::Entry& entry : *answer.mutable_entries()) entry.set_name(name);
    }));
  }
  EXPECT_EQ(std::ranges::count_if(contents(), [](const auto& path) { return path.ends_with("escaped"); }), 0);
}

class RoguePeer : public Buffers {
 protected:
  void SetUp() override {
    if (std::ranges::count(installed_transports(), "grpc") == 0) GTEST_SKIP() << "gRPC was not found";
    for (const std::string name : {"n0", "n1"}) {
      std::filesystem::create_directory(scratch / name);
      (name == "n0" ? victim : rogue)
          .emplace(GroupPlan{.directory = scratch / "group",
                             .node = name,
                             .transport = "grpc",
                             .listen = "127.0.0.1",
                             .total = 2},
                   scratch / name);
    }
    rogue->wait_for_all(deadline_in(30s));
    const auto run = [this](const Order& order, const Spread::Work& work, const Spread::Watcher&) {
      Tally own;
      const bool drains = !order.stage_out.empty();
      work({drains ? volume : host, drains ? host : volume, own, ledger, throttle, "in", "test"});
    };
    spread = make_spread(*victim, {host, volume, ledger, "test", job, run}, [] {});
    before = contents();
  }
  void TearDown() override {
    if (!spread) return;
    EXPECT_EQ(read("in/file", 13), "of the buffer");
    spread->close();
    EXPECT_EQ(contents(), before);
  }

  template <typename Reply, typename Request>
  Reply call(Method method, const Request& request, CallOptions options = {}) {
    options.deadline = deadline_in(30s);
    return rogue->call<Reply>("n0", method, request, options);
  }

  // Empty if it is refused.
  std::string read(const std::string& path, uint64_t length, uint64_t offset = 0) {
    wire::Query query;
    query.set_kind(wire::Query::READ);
    query.set_path(path);
    query.set_offset(offset);
    query.set_length(length);
    std::string bytes(13, '\0');
    return call<wire::Answer>(kQueryMethod, query, {.writable = {bytes}}).error() == 0 ? bytes : "";
  }

  static void add_step(wire::Steps& steps, wire::Step::Kind kind, const std::string& path, mode_t type = 0) {
    wire::Step& step = *steps.add_steps();
    step.set_kind(kind);
    step.set_path(path);
    step.mutable_facts()->set_mode(type | 0700);
  }

  // Returns how many failures the node tells of.
  uint64_t broadcast(const wire::Steps& steps, uint64_t sequence = 0) {
    wire::Parcel parcel;
    parcel.set_token(++token);
    parcel.set_sequence(sequence);
    parcel.set_steps(steps.SerializeAsString());
    call<wire::Report>(kParcelMethod, parcel);
    parcel.set_kind(wire::Parcel::END);
    parcel.set_sequence(sequence + 1);
    return call<wire::Report>(kParcelMethod, parcel).failures();
  }

  uint64_t order(wire::Task::Kind kind, const std::string& source, const std::string& destination) {
    wire::Errand errand;
    errand.set_token(++token);
    errand.mutable_task()->set_kind(kind);
    errand.mutable_task()->set_node(kind == wire::Task::COPY ? "n0" : "n1");
    wire::Way& way = *errand.mutable_task()->add_ways();
    way.set_source(source);
    way.set_destination(destination);
    for (;;) {
      const auto report = call<wire::Report>(kErrandMethod, errand);
      if (!report.finished().empty()) return report.failures();
    }
  }

  const JobNode job{"job", "node", 0};
  std::optional<Group> victim;
  std::optional<Group> rogue;
  std::unique_ptr<Spread> spread;
  std::vector<std::string> before;
  uint64_t token = 0;
};

TEST_F(RoguePeer, CannotReadOutsideTheBuffer) {
  for (const std::string& path : ways_out("secret")) {
    EXPECT_EQ(read(path, 11), "") << path;
    for (const auto kind :
         {wire::Query::RESOLVE, wire::Query::LOOK, wire::Query::LIST, wire::Query::FIND_DATA}) {
      wire::Query query;
      query.set_kind(kind);
      query.set_path(path);
      EXPECT_NE(call<wire::Answer>(kQueryMethod, query).error(), 0) << path;
    }
    EXPECT_GT(order(wire::Task::COPY, path, "stolen"), 0) << path;
    EXPECT_GT(order(wire::Task::DRAIN, path, scratch / "stolen"), 0) << path;
  }
  EXPECT_FALSE(std::filesystem::exists(scratch / "stolen"));
}

TEST_F(RoguePeer, CannotWriteOutsideTheBuffer) {
  for (const std::string& path : ways_out("made")) {
    EXPECT_GT(order(wire::Task::COPY, "in/file", path), 0) << path;
    wire::Steps tree;
    add_step(tree, wire::Step::TREE, path, S_IFDIR);
    EXPECT_GT(broadcast(tree), 0) << path;
  }
  for (const char* path : {"..", "../made", "/made", "out", "up"}) {
    wire::Steps steps;
    add_step(steps, wire::Step::TREE, "in", S_IFDIR);
    add_step(steps, wire::Step::DIRECTORY, path, S_IFDIR);
    add_step(steps, wire::Step::FILE, path + "/made"s, S_IFREG);
    add_step(steps, wire::Step::WHOLE, "");
    EXPECT_GT(broadcast(steps), 0) << path;
  }
  wire::Steps steps;
  add_step(steps, wire::Step::TREE, "in", S_IFDIR);
  add_step(steps, wire::Step::LINK, "made", S_IFREG);
  steps.mutable_steps(1)->mutable_facts()->set_target("out/secret");
  EXPECT_GT(broadcast(steps), 0);
}

TEST_F(RoguePeer, CannotDealPathsThatLeadAway) {
  wire::Share share;
  const Service dealer = rogue->serve<wire::ShareQuery>(
      kShareMethod,
      [&](const wire::ShareQuery& query, Incoming&) { return query.first() == 0 ? share : wire::Share(); });
  wire::Share::Item& item = *share.add_items();
  item.mutable_way()->set_source(scratch / "source");
  item.mutable_way()->set_destination("dealt");
  for (const std::string& path : {"../host/secret"s, scratch / "host/secret", "file\0"s}) {
    item.set_path(path);
    EXPECT_GT(order(wire::Task::SHARE, scratch / "source", "dealt"), 0) << path;
  }
}

TEST_F(RoguePeer, SizesAndNumbersOutOfBoundsAreRefused) {
  EXPECT_EQ(read("in/file", kMaxReadBytes + 1), "");
  EXPECT_EQ(read("in/file", UINT64_MAX), "");
  EXPECT_EQ(read("in/file", 13, UINT64_MAX - 5), "");
  const auto refuses = [&](const std::function<void(wire::Parcel&)>& spoil) {
    wire::Parcel parcel;
    spoil(parcel);
    return !failure_of([&] { call<wire::Report>(kParcelMethod, parcel, {.readable = {"data"}}); }).empty();
  };
  EXPECT_FALSE(refuses([](wire::Parcel&) {}));
  for (const uint64_t bytes : {uint64_t{4}, uint64_t{5}, kMaxParcelBytes + 1, UINT64_MAX})
    EXPECT_TRUE(refuses([&](wire::Parcel& parcel) { parcel.set_data_bytes(bytes); })) << bytes;
  for (const uint32_t node : {0U, 2U, UINT32_MAX})
    EXPECT_TRUE(refuses([&](wire::Parcel& parcel) { parcel.add_below(node); })) << node;
  EXPECT_TRUE(refuses([](wire::Parcel& parcel) { parcel.set_steps(std::string(kMaxBodyBytes, 'x')); }));

  wire::Steps steps;
  add_step(steps, wire::Step::PLACE, "made");
  add_step(steps, wire::Step::FILE, "", S_IFREG);
  EXPECT_GT(broadcast(steps, 1000), 0);
  add_step(steps, wire::Step::DATA, "");
  steps.mutable_steps(2)->set_length(100);
  add_step(steps, wire::Step::WHOLE, "");
  EXPECT_GT(broadcast(steps), 0);
}

TEST_F(RoguePeer, BroadcastForTheStartReplacesNothingLater) {
  wire::Steps steps;
  add_step(steps, wire::Step::PLACE, "in/file");
  add_step(steps, wire::Step::FILE, "", S_IFREG);
  add_step(steps, wire::Step::WHOLE, "");
  wire::Parcel parcel;
  parcel.set_is_at_start(true);
  parcel.set_steps(steps.SerializeAsString());
  call<wire::Report>(kParcelMethod, parcel);
  EXPECT_EQ(read("in/file", 13), "of the buffer");
}

TEST_F(RoguePeer, NoiseHarmsNothing) {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    std::string body(random() % 12, '\0');
    for (char& byte : body) byte = static_cast<char>(random() % 4 == 0 ? random() % 8 * 8 : random() % 20);
    const auto send = [&] { rogue->call_bytes("n0", kSpreadMethods + round % 5, body, {deadline_in(30s)}); };
    refused += failure_of(send).empty() ? 0 : 1;
  }
  EXPECT_GT(refused, 250);
}

}  // namespace
}  // namespace headpond::services
