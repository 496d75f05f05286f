// What a back end does: it carries frames, and may let a peer read memory. It knows nothing of proof,
// methods or names, which an Endpoint adds in the same way to each.
#pragma once

#include "services/net/transport.h"

namespace headpond::services {

inline constexpr size_t kMaxFrameBytes = 2 << 20;
inline constexpr size_t kMaxHandlerThreads = 1024;

// How long to wait for a peer.
struct Patience {
  Deadline deadline;
  std::function<bool()> abandon;

  bool has_ended() const { return std::chrono::steady_clock::now() >= deadline || (abandon && abandon()); }
  Deadline next_look() const { return std::min(deadline, deadline_in(std::chrono::milliseconds(50))); }
};

[[noreturn]] inline void fail_for_time() {
  throw CallFailure(CallFailure::Kind::kTimedOut, "it did not answer in time");
}

// A frame as it has arrived.
struct Received {
  ReadSpans pieces;
  std::shared_ptr<void> owner;
};

// Memory that a peer can fetch with the token, for as long as this lasts.
struct Loan {
  std::string token;
  std::shared_ptr<void> registration;
};

// Any thread may use it. What fails throws a CallFailure.
class Link {
 public:
  // From a request's frame to the reply's. It may block, and does not throw.
  using Receiver = std::function<std::string(const Received&)>;

  virtual ~Link() = default;

  virtual void start(Receiver receiver) = 0;
  virtual void stop() = 0;  // Waits for the receivers that are running.

  virtual std::string address() const = 0;
  virtual std::string address_of(const std::string& host, uint16_t port) const = 0;

  // Either kMaxFrameBytes, and then bulk data goes in frames, or less, and then the link lends.
  virtual size_t max_frame_bytes() const = 0;
  virtual Received exchange(const std::string& address, std::string frame, const Patience& patience) = 0;

  // A peer only ever reads: a store that is on its way could not be called back.
  virtual Loan lend(const ReadSpans& /*spans*/) { return {}; }
  // Stores nothing once it has ended.
  virtual void fetch(const std::string& /*address*/, std::string_view /*token*/, uint64_t /*offset*/,
                     const WriteSpans& /*into*/, const Patience& /*patience*/) {}
};

// Each module has one. Nothing if the port cannot be had.
std::unique_ptr<Link> open_link(const TransportOptions& options, uint16_t port);

inline std::string host_and_port(const std::string& host, uint16_t port) {
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + std::to_string(port);
}

}  // namespace headpond::services
