#include "services/staging/transfer.h"

#include <gtest/gtest.h>

#include <functional>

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
    return HostStore::write(file, bytes.first(std::min<size_t>(bytes.size(), 3)), offset);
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
  const Route route{scratch / "from", scratch / "to"};
};

TEST_F(Transfers, ShortReadsAndWritesAndAPlainRenameAreEnough) {
  store.fault = [](std::string_view call) { return call == "rename with flags" ? EINVAL : 0; };
  EXPECT_TRUE(Transfer(store, store, route, "").run());
  expect_destination("the new contents");
  EXPECT_TRUE(std::filesystem::equivalent(scratch / "to/file", scratch / "to/link"));
}

TEST_F(Transfers, AnyFaultIsReportedAndLeavesTheOldCopyAndNoDraft) {
  for (const char* faulty : {"list", "read", "end early", "write", "sync", "close", "rename"}) {
    SCOPED_TRACE(faulty);
    store.fault = [&](std::string_view call) { return call == faulty ? EIO : 0; };
    Transfer transfer(store, store, route, "");
    EXPECT_FALSE(transfer.run());
    EXPECT_FALSE(transfer.failures().empty());
    expect_destination("old");
  }
}

TEST_F(Transfers, CancellingInTheMiddleOfAFileLeavesTheOldCopy) {
  Transfer transfer(store, store, route, "");
  store.fault = [&](std::string_view call) {
    if (call == "write") transfer.cancel();
    return 0;
  };
  EXPECT_FALSE(transfer.run());
  EXPECT_GT(transfer.totals().bytes, 0U);
  expect_destination("old");
}

TEST_F(Transfers, AllFailuresAreCountedAndAFewAreKept) {
  for (int number = 0; number < 100; ++number) scratch.write("from/" + std::to_string(number), "text");
  store.fault = [](std::string_view call) { return call == "write" ? EDQUOT : 0; };
  Transfer transfer(store, store, route, "");
  EXPECT_FALSE(transfer.run());
  EXPECT_EQ(transfer.totals().failed, 102U);
  EXPECT_EQ(transfer.failures().size(), TransferContext::kMaxReportedFailures);
}

}  // namespace
}  // namespace headpond::services
