#include "services/group/address_book.h"

#include "services/base/text.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Kind = CallFailure::Kind;

constexpr auto kGreetingTime = 1s;
constexpr auto kFirstLook = 200ms;
constexpr int kMaxMoves = 4;

bool is_same_daemon(const Peer& a, const Peer& b) {
  return a.address == b.address && a.started_ns == b.started_ns;
}

}  // namespace

void AddressBook::learn(const Peer& peer) {
  const std::lock_guard lock(mutex_);
  Peer& known = peers_[peer.name];
  if (peer.started_ns >= known.started_ns) known = peer;
}

std::optional<Peer> AddressBook::known(const std::string& node) const {
  const std::lock_guard lock(mutex_);
  const auto found = peers_.find(node);
  return found == peers_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Peer> AddressBook::find(const std::string& node) {
  if (!known(node)) consult(node);
  return known(node);
}

void AddressBook::consult(const std::string& node) {
  if (!rendezvous_.sees_arrivals()) return;
  for (const Peer& peer : rendezvous_.locate(node)) learn(peer);
}

// Finds the node, but not as `silent`, which has just been tried.
Peer AddressBook::search(Transport& transport, const std::string& node, const CallOptions& options,
                         const Peer& silent) {
  consult(node);
  if (const std::optional<Peer> peer = known(node); peer && !is_same_daemon(*peer, silent)) return *peer;
  std::vector<Peer> places;
  try {
    if (!rendezvous_.sees_arrivals()) places = rendezvous_.locate(node);
  } catch (const Failure& failure) {
    throw CallFailure(Kind::kUnreachable, failure.what());
  }
  std::optional<CallFailure> worst;
  for (size_t i = 0; i < places.size(); ++i) {
    // The first place is by far the likeliest, but each must have its turn.
    const Clock::duration left = options.deadline - Clock::now();
    const Clock::duration time =
        i + 1 == places.size() ? left : std::min<Clock::duration>(left / 2, kGreetingTime);
    try {
      const std::string started =
          transport.call(places[i], kGreet, "", {.deadline = deadline_in(time), .abandon = options.abandon});
      places[i].started_ns = std::strtoll(started.c_str(), nullptr, 10);
      const std::lock_guard lock(mutex_);
      return peers_[node] = places[i];
    } catch (const CallFailure& failure) {
      if (!worst || failure.kind() == Kind::kRefused) worst = failure;
    }
  }
  throw worst.value_or(CallFailure(Kind::kUnreachable, "it has not joined the group, or has left it"));
}

// Some transports say nothing of a daemon that has died, so a call that takes long looks for its successor.
std::string AddressBook::call_until_replaced(Transport& transport, const Peer& peer, Method method,
                                             std::string_view body, CallOptions options) {
  const Deadline start = Clock::now();
  Deadline next_look = start + kFirstLook;
  const std::function<bool()> abandon = std::move(options.abandon);
  options.abandon = [&] {
    if (const Deadline now = Clock::now(); now >= next_look) {
      next_look = now + std::min<Clock::duration>(now - start, 5s);
      consult(peer.name);
    }
    return (abandon && abandon()) || !is_same_daemon(known(peer.name).value_or(peer), peer);
  };
  return transport.call(peer, method, body, options);
}

std::string AddressBook::call(Transport& transport, const std::string& node, Method method,
                              std::string_view body, const CallOptions& options) {
  try {
    std::optional<Peer> peer = node == transport.self().name ? transport.self() : known(node);
    if (!peer) peer = search(transport, node, options, {});
    for (int moves = 0;; ++moves) {
      try {
        if (node == transport.self().name) return transport.call(*peer, method, body, options);
        return call_until_replaced(transport, *peer, method, body, options);
      } catch (const CallFailure& failure) {
        if (!failure.is_silence() || moves == kMaxMoves || (options.abandon && options.abandon())) throw;
        const Peer silent = *peer;
        try {
          peer = search(transport, node, options, silent);
        } catch (const CallFailure&) {
          peer = silent;
        }
        if (peer->started_ns == silent.started_ns) throw;
      }
    }
  } catch (const CallFailure& failure) {
    if (failure.kind() == Kind::kFailed) throw;
    const char* verb = failure.is_silence() ? "cannot reach " : "cannot call ";
    throw CallFailure(failure.kind(), verb + shell_quote(node) + ": " + failure.what());
  }
}

}  // namespace headpond::services
