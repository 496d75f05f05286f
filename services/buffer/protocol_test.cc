#include "services/buffer/protocol.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include "services/base/descriptor.h"
#include "services/base/testing.h"

namespace headpond::services {
namespace {

TEST(Protocol, PathsOfAnyBytesArriveWholeAndAClosedPeerIsNoError) {
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  Descriptor sender(ends[0]);
  const Descriptor receiver(ends[1]);
  const Request sent{.verb = Verb::kStage, .stage_out = {{"\xff\n\"", "/\xc3("}}};
  ASSERT_TRUE(send_message(sender.get(), encode(sent)));
  const auto received = decode<Request>(receive_message(receiver.get()).value());
  EXPECT_EQ(received.verb, Verb::kStage);
  EXPECT_EQ(received.stage_out, sent.stage_out);

  sender.close();
  EXPECT_EQ(receive_message(receiver.get()), std::nullopt);
  EXPECT_FALSE(send_message(receiver.get(), "late"));
}

TEST(Protocol, EveryTruncationOfAMessageIsRefused) {
  const std::string whole = encode(Request{.stage_in = {{"/a", "b"}}});
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_NE(failure_of([&] { decode<Request>(whole.substr(0, size)); }), "") << size;
  }
}

}  // namespace
}  // namespace headpond::services
