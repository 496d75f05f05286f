#include "services/sharing/seats/calls.h"

#include <fmt/core.h>

#include <cstring>

#include "fs/finally.h"
#include "services/daemon/log.h"
#include "services/net/spans.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using Kind = CallFailure::Kind;

constexpr std::chrono::milliseconds kFirstPause = 2ms, kLongestPause = 200ms;
constexpr auto kSilence = 500ms;  // After which a call has its seat looked into.

struct RequestTrailer {
  uint64_t token;
  uint64_t intended_token;  // 0 if it is not known.
  uint32_t epoch;
  Seat caller;
  Seat intended;
};

enum class Verdict : uint64_t {
  kDone,
  kNotHere,
  kIntendedIsLost,  // Another buffer has its number, since no witness of the first was left.
  kCallerIsLost,
};

struct ReplyTrailer {
  uint64_t token;
  Verdict verdict;
};

template <typename Trailer>
std::string with_trailer(std::string bytes, const Trailer& trailer) {
  bytes.append(reinterpret_cast<const char*>(&trailer), sizeof trailer);
  return bytes;
}

template <typename Trailer>
Trailer take_trailer(std::string_view& bytes) {
  Trailer trailer;
  if (bytes.size() < sizeof trailer)
    throw CallFailure(Kind::kRefused, "a message between nodes is malformed");
  bytes.remove_suffix(sizeof trailer);
  std::memcpy(&trailer, bytes.data() + bytes.size(), sizeof trailer);
  return trailer;
}

class OwnCall final : public Incoming {
 public:
  explicit OwnCall(const CallOptions& options) : options_(options) {}

  const Peer& caller() const override { return self_; }
  Deadline deadline() const override { return options_.deadline; }
  uint64_t readable_bytes() const override { return size_of(options_.readable); }
  uint64_t writable_bytes() const override { return size_of(options_.writable); }

  void pull(uint64_t offset, const WriteSpans& into) override {
    copy_spans(exposed(options_.readable, offset, size_of(into)), into);
  }
  void push(uint64_t offset, const ReadSpans& from) override {
    copy_spans(from, exposed(options_.writable, offset, size_of(from)));
  }

 private:
  template <typename Spans>
  static Spans exposed(const Spans& spans, uint64_t offset, uint64_t size) {
    Spans part = part_of(spans, offset, size);
    if (size_of(part) != size) throw CallFailure(Kind::kRefused, "a transfer exceeds what the call exposes");
    return part;
  }

  const CallOptions& options_;
  const Peer self_;
};

}  // namespace

void SeatCalls::join(Group* group) {
  const Lock lock(offering_);
  group_ = group;
  for (auto& [method, served] : served_) served.service = offer(method, served);
}

void SeatCalls::stop() {
  is_stopping_ = true;
  wake();
  join(nullptr);
}

void SeatCalls::fence() {
  if (!is_fenced_.exchange(true)) write_log("this buffer has no part in the shared tree any more");
  wake();
}

void SeatCalls::wake() {
  const Lock lock(mutex_);
  changed_.notify_all();
}

void SeatCalls::wait_for_fence() {
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return is_stopping(); });
}

void SeatCalls::refuse_if_stopping() const {
  if (!is_stopping()) return;
  throw CallFailure(Kind::kUnreachable,
                    is_fenced_ ? "this node has been declared lost" : "the buffer is ending");
}

Seat SeatCalls::wait_for_own(Deadline deadline) {
  if (registry_.own() == Seat::kNone) {
    Lock lock(mutex_);
    changed_.wait_until(lock, deadline, [this] { return registry_.own() != Seat::kNone || is_stopping(); });
  }
  if (registry_.own() != Seat::kNone) return registry_.own();
  refuse_if_stopping();
  throw CallFailure(Kind::kTimedOut, registry_.why_unseated());
}

// Requires `offering_`.
Service SeatCalls::offer(Method method, const Served& served) {
  if (group_ == nullptr) return nullptr;
  return group_->serve_bytes(method, [this, &served](std::string_view request, Incoming& incoming) {
    return answer(served, request, incoming);
  });
}

Service SeatCalls::serve(Method method, Seats::SeatHandler handler) {
  const Lock offering(offering_);
  Lock lock(mutex_);
  const auto [served, is_new] = served_.try_emplace(method, Served{std::move(handler)});
  if (!is_new) throw Failure(fmt::format("method {} is served twice", method));
  changed_.notify_all();
  lock.unlock();
  served->second.service = offer(method, served->second);
  return {this, [method](SeatCalls* calls) { calls->withdraw(method); }};
}

void SeatCalls::withdraw(Method method) {
  const Lock offering(offering_);
  Served& served = served_.at(method);
  served.service.reset();
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return served.running_here == 0; });
  served_.erase(method);
}

std::string SeatCalls::answer(const Served& served, std::string_view request, Incoming& incoming) {
  const auto trailer = take_trailer<RequestTrailer>(request);
  const auto reply = [&](Verdict verdict, std::string body = "") {
    return with_trailer(std::move(body), ReplyTrailer{registry_.token(), verdict});
  };
  try {
    if (wait_for_own(incoming.deadline()) != trailer.intended || is_stopping() || registry_.is_alone())
      return reply(Verdict::kNotHere);
    if (trailer.intended_token != 0 && trailer.intended_token != registry_.token())
      return reply(Verdict::kIntendedIsLost);
    const seats::Place caller = places_.get(trailer.caller);
    if (caller.lost() || caller.epoch() > trailer.epoch || !places_.recognize(trailer.caller, trailer.token))
      return reply(Verdict::kCallerIsLost);
    // A stand-in or a spare may call before its news has come, and must be found when it is called back.
    if (caller.epoch() < trailer.epoch || (caller.token() == 0 && caller.seat() > places_.members())) {
      seats::Place moved = caller;
      moved.set_epoch(trailer.epoch);
      moved.set_node(incoming.caller().name);
      moved.set_started_ns(1);  // Its own word, when that comes, is later.
      if (places_.merge(moved)) wake();
    }
    ++received_;
    return reply(Verdict::kDone, served.handler(request, trailer.caller, incoming));
  } catch (const Failure&) {
    if (is_stopping()) return reply(Verdict::kNotHere);  // Its successor may do better.
    throw;
  }
}

std::string SeatCalls::call_here(Method method, std::string_view body, const CallOptions& options) {
  Lock lock(mutex_);
  changed_.wait_until(lock, options.deadline, [&] { return served_.contains(method) || is_stopping(); });
  refuse_if_stopping();
  const auto found = served_.find(method);
  if (found == served_.end()) throw CallFailure(Kind::kNoMethod, "the shared tree is not served yet");
  Served& served = found->second;
  ++served.running_here;
  lock.unlock();
  const fs::Finally end{[&] {
    lock.lock();
    if (--served.running_here == 0) changed_.notify_all();
  }};
  OwnCall incoming(options);
  try {
    return served.handler(body, registry_.own(), incoming);
  } catch (const Failure& failure) {
    throw CallFailure(Kind::kFailed, failure.what(), failure.exit_status());  // As from any other seat.
  }
}

std::string SeatCalls::call_once(Seat seat, Method method, std::string_view body, CallOptions options) {
  const uint64_t version = places_.version();
  const seats::Place place = places_.get(seat);
  const std::string node = registry_.node_of(seat);
  if (node.empty() || registry_.group() == nullptr)
    throw CallFailure(Kind::kUnreachable, registry_.why_unseated());
  const std::function<bool()> abandon = std::move(options.abandon);
  Deadline next_look = deadline_in(kSilence);
  options.abandon = [&] {
    if (deadline_in({}) >= next_look) {
      next_look = deadline_in(2 * kSilence);
      registry_.miss(seat);
    }
    return is_stopping() || (abandon && abandon()) ||
           (places_.version() != version &&
            (places_.is_lost(seat) || places_.get(seat).epoch() != place.epoch()));
  };
  const RequestTrailer request{registry_.token(), place.token(), static_cast<uint32_t>(registry_.epoch()),
                               registry_.own(), seat};
  ++sent_;
  std::string reply =
      registry_.group()->call_bytes(node, method, with_trailer(std::string(body), request), options);
  std::string_view bytes = reply;
  const auto trailer = take_trailer<ReplyTrailer>(bytes);
  if (trailer.verdict == Verdict::kCallerIsLost) fence();
  if (trailer.verdict == Verdict::kIntendedIsLost) places_.lose(seat);
  // What a buffer says after it has been replaced counts for nothing.
  const bool is_current =
      places_.version() == version || (!places_.is_lost(seat) && places_.get(seat).epoch() == place.epoch());
  if (trailer.verdict != Verdict::kDone || !is_current || !places_.recognize(seat, trailer.token))
    throw CallFailure(Kind::kUnreachable, fmt::format("the buffer that was on {} does not answer", node));
  reply.resize(bytes.size());
  return reply;
}

std::string SeatCalls::call(Seat seat, Method method, std::string_view body, const CallOptions& options) {
  if (seat == wait_for_own(options.deadline)) return call_here(method, body, options);
  if (seat == Seat::kNone || body.size() + sizeof(RequestTrailer) > kMaxBodyBytes)
    throw CallFailure(Kind::kRefused, "a call is too large, or is for no seat");
  for (auto pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    refuse_if_stopping();
    const uint64_t version = places_.version();
    if (places_.is_lost(seat)) {
      const std::string node = registry_.node_of(seat);
      throw SeatLost((node.empty() ? "another node" : node) + " has been lost, or its buffer was stopped");
    }
    if (registry_.is_alone()) throw CallFailure(Kind::kUnreachable, "this buffer is in no group");
    try {
      return call_once(seat, method, body, options);
    } catch (const CallFailure& failure) {
      if (failure.kind() == Kind::kFailed) throw;
      registry_.miss(seat);
      Lock lock(mutex_);
      changed_.wait_until(lock, std::min(options.deadline, deadline_in(pause)),
                          [&] { return is_stopping() || places_.version() != version; });
      const bool is_late = deadline_in({}) >= options.deadline;
      lock.unlock();
      if ((is_late || (options.abandon && options.abandon())) && !places_.is_lost(seat)) throw;
    }
  }
}

}  // namespace headpond::services
