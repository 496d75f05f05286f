// The Transport, over any Link. calling.cc has the caller's half, and serving.cc the handler's.
//
// Memory that a call exposes is reached only through that call's Exposure, by calls in the other direction.
// Where the link lends, a pull reads it directly, and then asks whether the call was still under way.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

#include "services/net/wire.h"

namespace headpond::services {

class Endpoint final : public Transport {
 public:
  Endpoint(const TransportOptions& options, std::unique_ptr<Link> link);
  ~Endpoint() override;

  const Peer& self() const override { return self_; }
  std::string address_of(const std::string& host, uint16_t port) const override {
    return link_->address_of(host, port);
  }
  std::string call(const Peer& peer, Method method, std::string_view body,
                   const CallOptions& options) override;
  void serve(Method method, Handler handler) override;
  void withdraw(Method method) override;
  std::string derive_key(std::string_view purpose) const override {
    return std::string(view_of(prover_.key_for(purpose)));
  }
  uint64_t refusals() const override { return refusals_.load(std::memory_order_relaxed); }

 private:
  // From a handler to its caller. Their bodies are the call's sequence number, an offset, a size and a
  // string.
  enum BackMethod : uint8_t {
    kRead = 1,  // The reply has the bulk data.
    kWrite,     // From the bulk data, or from the loan whose token is the string.
    kConfirm,   // Fails if the call has ended.
    kDeliver,   // The string is the reply's body.
  };

  // A call of ours that is under way.
  struct Exposure {
    const CallOptions& options;
    std::atomic<bool> is_closed = false;
    int users = 0;  // Under the mutex.
    std::string delivered;
  };
  using CallId = std::pair<uint64_t, uint64_t>;  // The recipient's session, and the sequence number.
  class OpenCall;

  struct Outgoing {
    const Peer& peer;
    uint64_t session;
    uint64_t sequence;
    Method method;
    std::string_view contents;
    Patience patience;
    uint64_t readable_bytes = 0;
    uint64_t writable_bytes = 0;
    ReadSpans bulk;
  };

  struct Answer {
    Outcome outcome = Outcome::kDone;
    uint64_t session = 0;
    std::string body;
    Received frame;
    ReadSpans bulk;  // In the frame.
  };

  struct Served {
    Handler handler;
    int running = 0;
  };
  class Visit;

  bool lends() const { return link_->max_frame_bytes() < kMaxFrameBytes; }
  Patience patience(Deadline deadline, const std::function<bool()>& abandon = {}) const;

  uint64_t next_sequence(uint64_t session);
  Answer send(const Outgoing& outgoing);
  std::string answer_handler(const RequestFields& request, std::string_view body, const OpenedFrame& frame);

  std::string receive(const Received& received);
  std::string admit(const RequestFields& request, const OpenedFrame& frame);
  std::string run(const RequestFields& request, std::string_view contents, const OpenedFrame& frame,
                  Deadline deadline);
  std::string reply(const OpenedFrame& request, Outcome outcome, std::string_view body = {},
                    const ReadSpans& bulk = {}, int exit_status = 0) const;
  void note_refusal(std::string_view why);

  const TransportOptions options_;
  const Prover prover_;
  const std::unique_ptr<Link> link_;
  const Peer self_;
  const uint64_t session_;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<uint64_t> refusals_ = 0;

  std::mutex mutex_;
  std::condition_variable released_;
  std::map<std::string, uint64_t> sessions_;  // By address.
  std::map<uint64_t, uint64_t> sequences_;    // By the recipient's session.
  std::map<uint64_t, ReplayWindow> windows_;  // By the sender's.
  std::map<CallId, Exposure*> exposures_;
  std::map<uint64_t, std::shared_ptr<Served>> served_;
};

}  // namespace headpond::services
