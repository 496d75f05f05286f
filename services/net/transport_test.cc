// One suite for every back end. The peer is another process, since a process has only one Margo.
#include "services/net/transport.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/net/spans.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using Kind = CallFailure::Kind;

constexpr const char* kSecret = "0123456789abcdef0123456789abcdef";
constexpr int kAddressPipe = 9;

enum TestMethod : uint8_t {
  kEcho = kSpreadMethods,
  kMirror,
  kRelay,
  kThrow,
  kLate,
  kReport,
  kMeet,
  kOverrun,
  kLend,
  kAbsent
};

std::string pattern(size_t size) {
  std::string bytes(size, '\0');
  uint32_t state = 1;
  for (char *at = bytes.data(), *end = at + size; at != end; ++at)
    *at = static_cast<char>((state = state * 69069 + 1) >> 24);
  return bytes;
}

// In uneven pieces, the first of them empty.
template <typename Spans>
Spans pieces(std::string& bytes, size_t count) {
  Spans spans;
  for (size_t i = 0, start = 0; i < count; ++i) {
    const size_t end = i + 1 == count ? bytes.size() : bytes.size() * i * i / (count * count);
    spans.emplace_back(bytes.data() + start, end - start);
    start = end;
  }
  return spans;
}

template <typename Call>
std::optional<Kind> kind_of(const Call& call) {
  try {
    call();
  } catch (const CallFailure& failure) {
    return failure.kind();
  }
  return std::nullopt;
}

void serve_all(Transport& transport) {
  static std::atomic<int> met = 0;
  static std::promise<void> may_go_on;
  static std::promise<std::string> report;
  transport.serve(kEcho, [](std::string_view body, Incoming&) { return std::string(body); });
  transport.serve(kMirror, [](std::string_view, Incoming& incoming) {
    std::string bytes(incoming.readable_bytes(), '\0');
    const auto spans = pieces<WriteSpans>(bytes, 5);
    const size_t third = bytes.size() / 3;
    incoming.pull(third, part_of(spans, third, bytes.size()));
    incoming.pull(0, part_of(spans, 0, third));
    incoming.push(third, part_of(pieces<ReadSpans>(bytes, 7), third, bytes.size()));
    incoming.push(0, {std::string_view(bytes).substr(0, third)});
    return incoming.caller().name;
  });
  transport.serve(kRelay, [&](std::string_view body, Incoming& incoming) {
    if (body.empty()) return transport.self().name;
    return transport.self().name +
           transport.call(incoming.caller(), kRelay, body.substr(1), {incoming.deadline()});
  });
  transport.serve(kThrow,
                  [](std::string_view, Incoming&) -> std::string { throw Failure("no room", kExitStaging); });
  transport.serve(kLate, [&](std::string_view, Incoming& incoming) {
    transport.call(incoming.caller(), kEcho, "", {incoming.deadline()});
    may_go_on.get_future().wait();
    std::this_thread::sleep_for(50ms);
    std::string bytes(incoming.readable_bytes(), 'x');
    bool pulled = !kind_of([&] { incoming.pull(0, {bytes}); });
    const bool pushed = !kind_of([&] { incoming.push(0, {bytes}); });
    pulled = pulled || !kind_of([&] { incoming.pull(0, {bytes}); });
    report.set_value(std::string(pushed ? "pushed" : "") + (pulled ? "pulled" : ""));
    return "";
  });
  transport.serve(kReport, [](std::string_view, Incoming&) {
    may_go_on.set_value();
    return report.get_future().get();
  });
  transport.serve(kMeet, [](std::string_view count, Incoming&) {
    for (++met; met < std::stoi(std::string(count));) std::this_thread::sleep_for(5ms);
    return "";
  });
  transport.serve(kLend, [&](std::string_view, Incoming& incoming) {
    const std::string bytes(8 << 20, 'x');
    transport.call(incoming.caller(), kEcho, "", {.deadline = deadline_in(4s), .readable = {bytes}});
    return "";
  });
  transport.serve(kOverrun, [](std::string_view, Incoming& incoming) {
    std::string bytes(2, 'x');
    const bool is_refused = kind_of([&] { incoming.pull(incoming.readable_bytes() - 1, {bytes}); }) &&
                            kind_of([&] { incoming.push(incoming.writable_bytes() - 1, {bytes}); }) &&
                            kind_of([&] { incoming.push(UINT64_MAX, {bytes}); });
    return is_refused ? "refused" : "allowed";
  });
}

TEST(TransportPeer, DISABLED_Serves) {
  const std::vector<std::string> words = split(variable("HEADPOND_TEST_PEER").value_or(""), " ");
  if (words.at(0) == "margo:na+sm") {  // What a killed process with this id would have left.
    const std::string traces = "/tmp/na_sm-" + std::to_string(getpid()) + "-0";
    mkdir(traces.c_str(), 0700);
    mknod((traces + "/sock").c_str(), S_IFSOCK | 0600, 0);
  }
  const auto transport =
      open_transport({.transport = words.at(0), .name = "b", .secret = words.at(1), .host = "127.0.0.1"});
  serve_all(*transport);
  dprintf(kAddressPipe, "%s", transport->self().address.c_str());
  close(kAddressPipe);
  pause();
}

class Transports : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (std::ranges::count(installed_transports(), split(GetParam(), ":")[0]) == 0) {
      GTEST_SKIP() << GetParam() << " was not found when Headpond was built";
    }
    start_peer(kSecret);
    // The peer is no proxy, so a transport that heeded these would reach nobody.
    const std::string proxy = "http" + peer_.address.substr(peer_.address.find("://"));
    for (const char* name : {"http_proxy", "https_proxy", "grpc_proxy"}) setenv(name, proxy.c_str(), 1);
    for (const char* name : {"no_proxy", "no_grpc_proxy"}) unsetenv(name);
    own_ = open_transport({.transport = GetParam(), .name = "a", .secret = kSecret, .host = "127.0.0.1"});
    serve_all(*own_);
  }

  void TearDown() override {
    own_.reset();
    kill_peer();
  }

  void start_peer(const std::string& secret) {
    setenv("HEADPOND_TEST_PEER", (GetParam() + (" " + secret)).c_str(), 1);
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
      fcntl(dup2(ends[1], kAddressPipe), F_SETFD, 0);
      execl("/proc/self/exe", "peer", "--gtest_also_run_disabled_tests", "--gtest_filter=TransportPeer.*",
            nullptr);
      _exit(1);
    }
    close(ends[1]);
    std::array<char, 512> address{};
    ASSERT_GT(read(ends[0], address.data(), address.size() - 1), 0);
    close(ends[0]);
    peer_ = {"b", address.data()};
  }

  void kill_peer() {
    if (pid_ <= 0) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    remove_traces_of(peer_.address);
    pid_ = 0;
  }

  void freeze_peer() const {
    kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }

  // On ofi+tcp the reads that were on their way may cost the connection, and a call that is on it.
  void thaw_peer() {
    kill(pid_, SIGCONT);
    const bool may_lose_calls = std::string_view(GetParam()) == "margo:ofi+tcp";
    for (const Deadline end = deadline_in(30s); may_lose_calls && deadline_in(0s) < end;) {
      if (!kind_of([&] { EXPECT_EQ(call(kEcho, "back", {deadline_in(2s)}), "back"); })) return;
    }
    EXPECT_EQ(call(kEcho, "back"), "back");
  }

  std::string call(Method method, std::string_view body = "", CallOptions options = {}) {
    if (options.deadline == Deadline()) options.deadline = deadline_in(30s);
    return own_->call(peer_, method, body, options);
  }

  void expect_mirrored(size_t size, size_t spans) {
    std::string sent = pattern(size), returned(size, '\0');
    EXPECT_EQ(
        call(kMirror, "",
             {.readable = pieces<ReadSpans>(sent, spans), .writable = pieces<WriteSpans>(returned, spans)}),
        "a");
    EXPECT_TRUE(sent == returned) << size << " bytes in " << spans << " spans";
  }

  std::unique_ptr<Transport> own_;
  Peer peer_;
  pid_t pid_ = 0;
};

TEST_P(Transports, BodiesAndBulkDataOfEverySizeArriveWhole) {
  for (const size_t size : {0, 1, 3700, 3900, 4096, 20200, 20400, 100000, 1 << 20}) {
    EXPECT_TRUE(call(kEcho, pattern(size)) == pattern(size)) << size;
  }
  for (const size_t size : {0, 1, 4096, 16384, 16385, 1 << 20, (5 << 20) + 3}) expect_mirrored(size, 3);
  expect_mirrored(3 << 20, kMaxSpans);
  peer_ = own_->self();
  expect_mirrored(100, 2);
  expect_mirrored(2 << 20, 9);
}

TEST_P(Transports, HandlersMayBlockAndCallTheirCallers) {
  EXPECT_EQ(call(kRelay, "......"), "bababab");
  std::vector<std::jthread> callers(100);
  for (std::jthread& caller : callers) caller = std::jthread([&] { EXPECT_NO_THROW(call(kMeet, "100")); });
}

TEST_P(Transports, FailuresAndRefusalsReachTheCallerAndHarmNothing) {
  try {
    call(kThrow);
    ADD_FAILURE();
  } catch (const CallFailure& failure) {
    EXPECT_EQ(failure.kind(), Kind::kFailed);
    EXPECT_STREQ(failure.what(), "no room");
    EXPECT_EQ(failure.exit_status(), kExitStaging);
  }
  EXPECT_EQ(kind_of([&] { call(kAbsent); }), Kind::kNoMethod);
  EXPECT_EQ(kind_of([&] { call(kEcho, pattern(kMaxBodyBytes + 1)); }), Kind::kRefused);
  EXPECT_EQ(kind_of([&] {
              own_->call({"c", peer_.address}, kEcho, "", {deadline_in(30s)});
            }),
            Kind::kUnreachable);
  std::string bytes(1 << 16, '\0');
  EXPECT_EQ(call(kOverrun, "", {.readable = {bytes}, .writable = {bytes}}), "refused");
  EXPECT_EQ(bytes.find('x'), std::string::npos);

  kill_peer();
  start_peer("the-secret-of-another-job");
  EXPECT_EQ(kind_of([&] { call(kEcho); }), Kind::kRefused);
}

TEST_P(Transports, MemoryIsOutOfReachOnceItsCallHasEnded) {
  std::atomic<bool> has_begun = false;
  own_->withdraw(kEcho);
  own_->serve(kEcho, [&](std::string_view, Incoming&) {
    has_begun = true;
    return "";
  });
  std::string bytes(1 << 20, '\0');
  // Its handler still has time left.
  const CallOptions options{
      .readable = {bytes}, .writable = {bytes}, .abandon = [&] { return has_begun.load(); }};
  EXPECT_EQ(kind_of([&] { call(kLate, "", options); }), Kind::kTimedOut);
  EXPECT_EQ(call(kReport), "");  // The handler's attempts cost this call nothing.
  EXPECT_EQ(bytes.find('x'), std::string::npos);
  expect_mirrored(1 << 20, 2);
}

TEST_P(Transports, APullFromACallerThatFreezesStoresNothingAfterItHasEnded) {
  std::string bytes(8 << 20, '\0');
  std::promise<std::optional<Kind>> pulled;
  own_->withdraw(kEcho);
  own_->serve(kEcho, [&](std::string_view, Incoming& incoming) {
    freeze_peer();
    pulled.set_value(kind_of([&] { incoming.pull(0, {bytes}); }));
    return "";
  });
  std::jthread lender([&](const std::stop_token& stop) {
    kind_of([&] { call(kLend, "", {.abandon = [&] { return stop.stop_requested(); }}); });
  });
  EXPECT_EQ(pulled.get_future().get(), Kind::kTimedOut);
  bytes.assign(bytes.size(), '\0');
  lender = {};
  thaw_peer();
  expect_mirrored(1 << 20, 2);
  EXPECT_EQ(bytes.find('x'), std::string::npos);
}

TEST_P(Transports, CallsToAFrozenOrDeadPeerEnd) {
  call(kEcho);
  freeze_peer();
  EXPECT_EQ(kind_of([&] { call(kEcho, pattern(1 << 20), {deadline_in(100ms)}); }), Kind::kTimedOut);
  thaw_peer();
  kill_peer();
  for (int i = 0; i < 2; ++i) EXPECT_EQ(kind_of([&] { call(kEcho); }), Kind::kUnreachable);
}

INSTANTIATE_TEST_SUITE_P(All, Transports, testing::Values("grpc", "margo:na+sm", "margo:ofi+tcp"),
                         [](const auto& info) {
                           std::string name = info.param;
                           std::ranges::replace_if(
                               name, [](char c) { return std::isalpha(c) == 0; }, '_');
                           return name;
                         });

}  // namespace
}  // namespace headpond::services
