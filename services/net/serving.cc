#include "services/net/endpoint.h"
#include "services/net/spans.h"

namespace headpond::services {
namespace {

using Kind = CallFailure::Kind;

constexpr uint64_t kChunkBytes = kMaxFrameBytes / 2;
constexpr size_t kMaxMessageBytes = 2048;  // Of a failure, which must fit in any link's frame.
constexpr size_t kReplyOverheadBytes = sizeof(FrameHeader) + 4 * sizeof(uint64_t);
constexpr uint64_t kMaxTimeLeftUs = uint64_t{1} << 50;
// A read of a loan that has ended makes libfabric's tcp close the connection, with the other calls on it. So
// a handler that has not heard from its caller for this long asks before it reads.
constexpr auto kStaleAfter = std::chrono::milliseconds(20);

[[noreturn]] void refuse(const std::string& why) { throw CallFailure(Kind::kRefused, why); }

template <typename Spans>
uint64_t checked_size(const Spans& spans, uint64_t offset, uint64_t exposed) {
  const uint64_t size = size_of(spans);
  if (offset > exposed || size > exposed - offset) refuse("a transfer goes beyond what the caller exposed");
  return size;
}

}  // namespace

class Endpoint::Visit final : public Incoming {
 public:
  Visit(Endpoint& endpoint, const RequestFields& request, Deadline deadline, std::string_view riding,
        std::string_view token)
      : endpoint_(endpoint),
        request_(request),
        caller_{std::string(request.sender), std::string(request.sender_address),
                static_cast<int64_t>(request.sender_started_ns)},
        patience_(endpoint.patience(deadline)),
        riding_(riding),
        token_(token) {}

  const Peer& caller() const override { return caller_; }
  Deadline deadline() const override { return patience_.deadline; }
  uint64_t readable_bytes() const override { return request_.readable_bytes; }
  uint64_t writable_bytes() const override { return request_.writable_bytes; }

  void pull(uint64_t offset, const WriteSpans& into) override {
    const uint64_t size = checked_size(into, offset, readable_bytes());
    if (size == 0) return;
    if (riding_.size() == readable_bytes()) return copy_spans({riding_.substr(offset)}, into);
    if (endpoint_.lends()) {
      if (deadline_in({}) > fresh_until_.load(std::memory_order_relaxed)) call_back(kConfirm);
      endpoint_.link_->fetch(caller_.address, token_, offset, into, patience_);
      call_back(kConfirm);
      return;
    }
    for (uint64_t done = 0; done < size; done += kChunkBytes) {
      const uint64_t chunk = std::min(kChunkBytes, size - done);
      const Answer answer = call_back(kRead, offset + done, chunk);
      if (size_of(answer.bulk) != chunk) refuse(describe(Refusal::kMalformed));
      copy_spans(answer.bulk, part_of(into, done, chunk));
    }
  }

  void push(uint64_t offset, const ReadSpans& from) override {
    const uint64_t size = checked_size(from, offset, writable_bytes());
    if (endpoint_.lends() && size > endpoint_.link_->max_frame_bytes() / 2) {
      call_back(kWrite, offset, size, endpoint_.link_->lend(from).token);
      return;
    }
    for (uint64_t done = 0; done < size; done += kChunkBytes) {
      const uint64_t chunk = std::min(kChunkBytes, size - done);
      call_back(kWrite, offset + done, chunk, {}, part_of(from, done, chunk));
    }
  }

  Answer call_back(BackMethod method, uint64_t offset = 0, uint64_t size = 0, std::string_view text = {},
                   ReadSpans bulk = {}) {
    const std::string contents = pack(pack(request_.sequence, offset, size, text));
    Answer answer = endpoint_.send({caller_, request_.session, endpoint_.next_sequence(request_.session),
                                    method, contents, patience_, 0, 0, std::move(bulk)});
    const bool goes_on = answer.outcome == Outcome::kDone;
    fresh_until_.store(goes_on ? deadline_in(kStaleAfter) : Deadline(), std::memory_order_relaxed);
    if (!goes_on) throw CallFailure(Kind::kTimedOut, caller_.name + " has given up");
    return answer;
  }

 private:
  Endpoint& endpoint_;
  const RequestFields& request_;
  const Peer caller_;
  const Patience patience_;
  const std::string_view riding_;
  const std::string_view token_;
  std::atomic<Deadline> fresh_until_ = deadline_in(kStaleAfter);
};

void Endpoint::serve(Method method, Handler handler) {
  const std::lock_guard lock(mutex_);
  if (method < kGroupMethods ||
      !served_.emplace(method, std::make_shared<Served>(Served{std::move(handler)})).second) {
    throw Failure("method " + std::to_string(method) + " is taken");
  }
}

void Endpoint::withdraw(Method method) {
  std::unique_lock lock(mutex_);
  const auto node = served_.extract(method);
  if (node) released_.wait(lock, [&] { return node.mapped()->running == 0; });
  lock.unlock();
}

std::string Endpoint::receive(const Received& received) {
  const OpenedFrame frame = prover_.open(received.pieces, std::nullopt);
  if (frame.refusal != Refusal::kNone) {
    note_refusal(describe(frame.refusal));
    return Prover::refuse(frame.refusal);
  }
  try {
    RequestFields request;
    request.visit([&](auto&... fields) { unpack(frame.fields, fields...); });
    return admit(request, frame);
  } catch (const std::exception& error) {
    const std::string_view why = std::string_view(error.what()).substr(0, kMaxMessageBytes);
    note_refusal(why);
    return reply(frame, Outcome::kRefused, why);
  }
}

std::string Endpoint::admit(const RequestFields& request, const OpenedFrame& frame) {
  if (!request.recipient.empty() && request.recipient != self_.name) {
    return reply(frame, Outcome::kOtherName, self_.name);
  }
  if (request.recipient_session != session_) return reply(frame, Outcome::kOtherSession);
  {
    const std::lock_guard lock(mutex_);
    if (!windows_[request.session].admit(request.sequence)) refuse("the request has been seen before");
  }
  const Deadline deadline =
      deadline_in(std::chrono::microseconds(std::min(request.time_left_us, kMaxTimeLeftUs)));
  if (request.lent_bytes == 0) return run(request, request.contents, frame, deadline);

  if (request.lent_bytes > kMaxFrameBytes) refuse(describe(Refusal::kTooLarge));
  std::string_view token, digest;
  unpack(request.contents, token, digest);
  std::string contents(request.lent_bytes, '\0');
  link_->fetch(std::string(request.sender_address), token, 0, {contents}, patience(deadline));
  if (view_of(prover_.digest(contents)) != digest) refuse(describe(Refusal::kNoProof));
  return run(request, contents, frame, deadline);
}

std::string Endpoint::run(const RequestFields& request, std::string_view contents, const OpenedFrame& frame,
                          Deadline deadline) {
  std::string_view body, riding, token;
  if (request.method < kGroupMethods) {
    unpack(contents, body);
    return answer_handler(request, body, frame);
  }
  unpack(contents, body, riding, token);
  if (body.size() > kMaxBodyBytes) refuse(describe(Refusal::kTooLarge));
  Visit visit(*this, request, deadline, riding, token);
  if (options_.heard_from) options_.heard_from(visit.caller());

  std::unique_lock lock(mutex_);
  const auto found = served_.find(request.method);
  if (found == served_.end()) {
    return reply(frame, Outcome::kNoMethod,
                 "it does not serve method " + std::to_string(request.method) +
                     "\nStart every node's buffer with the same options.");
  }
  Served& served = *found->second;
  ++served.running;
  lock.unlock();
  const std::shared_ptr<void> use(nullptr, [&](void*) {
    const std::lock_guard again(mutex_);
    if (--served.running == 0) released_.notify_all();
  });

  try {
    const std::string result = served.handler(body, visit);
    if (result.size() > kMaxBodyBytes) throw Failure("the reply is too large");
    if (result.size() + kReplyOverheadBytes <= link_->max_frame_bytes())
      return reply(frame, Outcome::kDone, result);
    visit.call_back(kDeliver, 0, 0, result);
    return reply(frame, Outcome::kDelivered);
  } catch (const std::exception& error) {
    const auto* failure = dynamic_cast<const Failure*>(&error);
    return reply(frame, Outcome::kFailed, std::string_view(error.what()).substr(0, kMaxMessageBytes), {},
                 failure != nullptr ? failure->exit_status() : kExitFailure);
  }
}

std::string Endpoint::reply(const OpenedFrame& request, Outcome outcome, std::string_view body,
                            const ReadSpans& bulk, int exit_status) const {
  return prover_.seal(
      pack(static_cast<uint64_t>(outcome), session_, static_cast<uint64_t>(exit_status), body), bulk,
      request.proof);
}

// Ever more rarely, so that nobody can fill the log.
void Endpoint::note_refusal(std::string_view why) {
  const uint64_t count = refusals_.fetch_add(1, std::memory_order_relaxed) + 1;
  if (options_.log && std::has_single_bit(count)) {
    options_.log("refused a request (" + std::to_string(count) +
                 " so far): " + std::string(why.substr(0, why.find('\n'))));
  }
}

}  // namespace headpond::services
