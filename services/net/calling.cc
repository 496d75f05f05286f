#include <random>

#include "services/net/endpoint.h"
#include "services/net/spans.h"

namespace headpond::services {
namespace {

using Kind = CallFailure::Kind;

constexpr int kMaxGreetings = 3;

uint64_t draw_session() {
  std::random_device device("/dev/urandom");
  return (uint64_t{device()} << 32 | device()) | 1;
}

int64_t wall_clock_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

// Exposes a call's memory. Its end waits for those who are using it.
class Endpoint::OpenCall {
 public:
  OpenCall(Endpoint& endpoint, CallId id, const CallOptions& options)
      : endpoint_(endpoint), id_(std::move(id)), exposure_{options} {
    const std::lock_guard lock(endpoint_.mutex_);
    endpoint_.exposures_[id_] = &exposure_;
  }
  OpenCall(const OpenCall&) = delete;
  ~OpenCall() {
    std::unique_lock lock(endpoint_.mutex_);
    endpoint_.exposures_.erase(id_);
    exposure_.is_closed = true;
    endpoint_.released_.wait(lock, [&] { return exposure_.users == 0; });
  }

  std::string take_delivered() {
    const std::lock_guard lock(endpoint_.mutex_);
    return std::move(exposure_.delivered);
  }

 private:
  Endpoint& endpoint_;
  const CallId id_;
  Exposure exposure_;
};

Endpoint::Endpoint(const TransportOptions& options, std::unique_ptr<Link> link)
    : options_(options),
      prover_(options.secret),
      link_(std::move(link)),
      self_{options.name, link_->address(), wall_clock_ns()},
      session_(draw_session()) {
  link_->start([this](const Received& frame) { return receive(frame); });
}

Endpoint::~Endpoint() {
  is_stopping_ = true;
  link_->stop();
}

Patience Endpoint::patience(Deadline deadline, const std::function<bool()>& abandon) const {
  return {deadline, [this, abandon] { return is_stopping_ || (abandon && abandon()); }};
}

uint64_t Endpoint::next_sequence(uint64_t session) {
  const std::lock_guard lock(mutex_);
  return ++sequences_[session];
}

std::string Endpoint::call(const Peer& peer, Method method, std::string_view body,
                           const CallOptions& options) {
  if (body.size() > kMaxBodyBytes || std::max(options.readable.size(), options.writable.size()) > kMaxSpans) {
    throw CallFailure(Kind::kRefused, describe(Refusal::kTooLarge));
  }
  const uint64_t readable_bytes = size_of(options.readable);
  std::string riding;
  if (readable_bytes <= kInlineBytes) append_spans(riding, options.readable);
  // It outlasts the OpenCall, so a fetch that has been confirmed was of this loan.
  const Loan loan = readable_bytes > kInlineBytes ? link_->lend(options.readable) : Loan{};
  const std::string contents = pack(body, riding, loan.token);

  uint64_t session = 0;
  {
    const std::lock_guard lock(mutex_);
    session = sessions_[peer.address];
  }
  // The first call to a daemon is turned away, and so learns its session.
  for (int greeting = 0; greeting < kMaxGreetings; ++greeting) {
    const uint64_t sequence = next_sequence(session);
    OpenCall open(*this, {session, sequence}, options);
    Answer answer =
        send({peer, session, sequence, method, session == 0 ? "" : std::string_view(contents),
              patience(options.deadline, options.abandon), readable_bytes, size_of(options.writable)});
    if (answer.outcome == Outcome::kDone) return std::move(answer.body);
    if (answer.outcome == Outcome::kDelivered) return open.take_delivered();
    const std::lock_guard lock(mutex_);
    session = sessions_[peer.address] = answer.session;
  }
  throw CallFailure(Kind::kUnreachable, "its daemon keeps starting again");
}

// Returns only kDone, kDelivered or kOtherSession.
Endpoint::Answer Endpoint::send(const Outgoing& outgoing) {
  const auto time_left = outgoing.patience.deadline - std::chrono::steady_clock::now();
  if (time_left.count() <= 0 || is_stopping_) fail_for_time();
  RequestFields request{
      outgoing.method,
      session_,
      outgoing.sequence,
      outgoing.session,
      outgoing.peer.name,
      self_.name,
      self_.address,
      static_cast<uint64_t>(self_.started_ns),
      static_cast<uint64_t>(std::chrono::ceil<std::chrono::microseconds>(time_left).count()),
      outgoing.readable_bytes,
      outgoing.writable_bytes,
      0,
      outgoing.contents};
  const auto packed = [&] { return request.visit([](const auto&... fields) { return pack(fields...); }); };
  std::string fields = packed();
  Loan loan;
  if (sizeof(FrameHeader) + fields.size() > link_->max_frame_bytes()) {
    loan = link_->lend({outgoing.contents});
    const std::string stand_in = pack(loan.token, view_of(prover_.digest(outgoing.contents)));
    request.lent_bytes = outgoing.contents.size();
    request.contents = stand_in;
    fields = packed();
  }
  std::string frame = prover_.seal(fields, outgoing.bulk, std::nullopt);
  const Digest proof = Prover::proof_of(frame);

  Received received = link_->exchange(outgoing.peer.address, std::move(frame), outgoing.patience);
  OpenedFrame opened = prover_.open(received.pieces, proof);
  if (opened.refusal != Refusal::kNone) throw CallFailure(Kind::kRefused, describe(opened.refusal));
  uint64_t outcome = 0, session = 0, exit_status = 0;
  std::string_view body;
  unpack(opened.fields, outcome, session, exit_status, body);
  Answer answer{static_cast<Outcome>(outcome), session, std::string(body), std::move(received),
                std::move(opened.bulk)};
  switch (answer.outcome) {
    case Outcome::kDone:
    case Outcome::kDelivered:
    case Outcome::kOtherSession: return answer;
    case Outcome::kOtherName: throw CallFailure(Kind::kUnreachable, answer.body + " has that address now");
    case Outcome::kNoMethod: throw CallFailure(Kind::kNoMethod, answer.body);
    case Outcome::kFailed: throw CallFailure(Kind::kFailed, answer.body, static_cast<int>(exit_status));
    default: throw CallFailure(Kind::kRefused, answer.body);
  }
}

std::string Endpoint::answer_handler(const RequestFields& request, std::string_view body,
                                     const OpenedFrame& frame) {
  uint64_t sequence = 0, offset = 0, size = 0;
  std::string_view text;
  unpack(body, sequence, offset, size, text);

  std::unique_lock lock(mutex_);
  const auto found = exposures_.find({request.session, sequence});
  if (found == exposures_.end()) return reply(frame, Outcome::kOtherSession);
  Exposure& exposure = *found->second;
  if (request.method == kDeliver) exposure.delivered = text;
  ++exposure.users;
  lock.unlock();
  const std::shared_ptr<void> use(nullptr, [&](void*) {
    const std::lock_guard again(mutex_);
    if (--exposure.users == 0 && exposure.is_closed) released_.notify_all();
  });

  const CallOptions& options = exposure.options;
  if (request.method == kRead) {
    return reply(frame, Outcome::kDone, {},
                 part_of(options.readable, offset, std::min(size, link_->max_frame_bytes() / 2)));
  }
  if (request.method == kWrite) {
    const WriteSpans into = part_of(options.writable, offset, size);
    if (text.empty()) {
      copy_spans(frame.bulk, into);
    } else {
      link_->fetch(std::string(request.sender_address), text, 0, into,
                   patience(options.deadline, [&] { return exposure.is_closed.load(); }));
    }
  }
  return reply(frame, Outcome::kDone);
}

}  // namespace headpond::services
