// What an Endpoint makes of frames that have been changed, repeated or sent elsewhere.
#include <gtest/gtest.h>

#include "services/net/endpoint.h"
#include "services/net/spans.h"

namespace headpond::services {
namespace {

// Hands each frame straight to its recipient, and remembers the last.
class DirectLink final : public Link {
 public:
  void start(Receiver given) override { receiver = std::move(given); }
  void stop() override {}
  std::string address() const override { return "here"; }
  std::string address_of(const std::string&, uint16_t) const override { return ""; }
  size_t max_frame_bytes() const override { return kMaxFrameBytes; }
  Received exchange(const std::string&, std::string frame, const Patience&) override {
    request = std::move(frame);
    if (!repeats_reply) reply = deliver(request);
    return {{reply}};
  }
  std::string deliver(const std::string& frame) const { return receiver({{frame}}); }

  Receiver receiver;
  std::string request, reply;
  bool repeats_reply = false;
};

struct Daemon {
  explicit Daemon(const std::string& secret = "one job's secret")
      : link(new DirectLink), endpoint({.name = "a", .secret = secret}, std::unique_ptr<Link>(link)) {
    endpoint.serve(kSpreadMethods, [this](std::string_view, Incoming&) { return std::to_string(++runs); });
  }
  std::string call() {
    return endpoint.call(endpoint.self(), kSpreadMethods, "body",
                         {deadline_in(std::chrono::minutes(1)), {"riding"}});
  }

  DirectLink* link;
  Endpoint endpoint;
  int runs = 0;
};

Refusal refusal_in(const std::string& reply) { return Prover("").open({reply}, Digest{}).refusal; }

TEST(Wire, ARequestRunsOnceHoweverOftenAndWhereverItIsSent) {
  Daemon daemon, successor, stranger("another job's secret");
  EXPECT_EQ(daemon.call(), "1");
  for (const Daemon* one : {&daemon, &successor, &stranger}) one->link->deliver(daemon.link->request);
  EXPECT_EQ(daemon.runs + successor.runs + stranger.runs, 1);
  EXPECT_EQ(daemon.endpoint.refusals(), 1U);
  EXPECT_EQ(stranger.endpoint.refusals(), 1U);
  EXPECT_EQ(daemon.call(), "2");
}

TEST(Wire, ARequestThatIsChangedOrCutAnywhereIsRefused) {
  Daemon daemon;
  daemon.call();
  daemon.link->repeats_reply = true;  // So the next is not delivered, and its reply is an old one.
  EXPECT_THROW(daemon.call(), CallFailure);
  const std::string request = daemon.link->request;
  for (size_t at = 0; at < request.size(); ++at) {
    std::string changed = request;
    changed[at] ^= 1;
    EXPECT_EQ(daemon.link->deliver(changed).size(), sizeof(FrameHeader)) << at;
    EXPECT_EQ(refusal_in(daemon.link->deliver(request.substr(0, at))), Refusal::kMalformed) << at;
  }
  std::string later = request;
  ++later[offsetof(FrameHeader, version)];
  EXPECT_EQ(refusal_in(daemon.link->deliver(later)), Refusal::kVersion);
  EXPECT_EQ(refusal_in(daemon.link->deliver(request + std::string(kMaxFrameBytes, 'x'))), Refusal::kTooLarge);
  EXPECT_EQ(daemon.runs, 1);
  daemon.link->deliver(request);
  EXPECT_EQ(daemon.runs, 2);
}

TEST(Wire, FieldsThatEndTooSoonAreRefusedThoughTheyHaveProof) {
  Daemon daemon;
  daemon.call();
  const Prover prover("one job's secret");
  const std::string fields = prover.open({daemon.link->request}, std::nullopt).fields;
  for (size_t size = 0; size < fields.size(); ++size)
    daemon.link->deliver(prover.seal(fields.substr(0, size), {}, {}));
  EXPECT_EQ(daemon.endpoint.refusals(), fields.size());
  EXPECT_EQ(daemon.runs, 1);
}

TEST(Wire, ReplayWindowAdmitsEachNumberOnceInAnyOrder) {
  ReplayWindow window;
  for (const uint64_t sequence : {5, 3, 4, 100}) EXPECT_TRUE(window.admit(sequence));
  for (const uint64_t sequence : {5, 3, 4, 100}) EXPECT_FALSE(window.admit(sequence));
  EXPECT_TRUE(window.admit(ReplayWindow::kSize + 50));
  EXPECT_TRUE(window.admit(ReplayWindow::kSize + 5));
  EXPECT_FALSE(window.admit(100));
  EXPECT_FALSE(window.admit(6));
}

}  // namespace
}  // namespace headpond::services
