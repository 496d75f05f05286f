// Calls between the buffers that share a tree, by Seat, wherever that is served now.
#pragma once

#include "fs/sharing.h"
#include "services/group/group.h"

namespace headpond::services {

using fs::GlobalId;
using fs::Seat;

// The seat was declared lost or has left, and nothing stands in for it. That never changes again.
class SeatLost : public Failure {
 public:
  using Failure::Failure;
};

// Any thread may use it.
class Seats {
 public:
  struct Counts {
    uint64_t sent = 0, received = 0;  // Calls, since the daemon started.
  };

  virtual ~Seats() = default;

  // Waits until the group's members are known, and throws at the deadline. The first member has seat 1.
  virtual Seat wait_for_own(Deadline deadline) = 0;
  virtual Seat own() const = 0;                  // kNone until then.
  virtual std::vector<Seat> all() const = 0;     // One for each member, as it is now, without the lost.
  virtual std::vector<Seat> living() const = 0;  // Also spares, and stand-ins of recovered nodes. In order.

  // How long a program's call may wait for a silent node before it gets EIO.
  virtual std::chrono::nanoseconds patience() const = 0;
  virtual bool is_lost(Seat seat) const = 0;
  virtual bool is_stopping() const = 0;  // The buffer ends, or is fenced: give up waiting.
  virtual Counts counts() const = 0;

  // Tries until the deadline, through restarts and takeovers, so a handler may see one call several times.
  // Throws SeatLost, or a CallFailure. A call to the own seat runs the handler here, and is not counted.
  virtual std::string call_bytes(Seat seat, Method method, std::string_view body,
                                 const CallOptions& options) = 0;
  template <typename Reply, typename Request>
  Reply call(Seat seat, Method method, const Request& request, const CallOptions& options) {
    return parse_message<Reply>(call_bytes(seat, method, request.SerializeAsString(), options));
  }

  // Lost seats are refused before a handler sees them, and own() is known by then.
  using SeatHandler = std::function<std::string(std::string_view body, Seat caller, Incoming& incoming)>;
  [[nodiscard]] virtual Service serve_bytes(Method method, SeatHandler handler) = 0;
  // `handler` takes (const Request&, Seat, Incoming&), and returns a message.
  template <typename Request, typename Function>
  [[nodiscard]] Service serve(Method method, Function handler) {
    return serve_bytes(
        method, [handler = std::move(handler)](std::string_view body, Seat caller, Incoming& incoming) {
          return handler(parse_message<Request>(body), caller, incoming).SerializeAsString();
        });
  }

  // Runs `visit` for each, several at once. Waits for all, and then throws the first failure but a SeatLost.
  static void for_each(const std::vector<Seat>& seats, const std::function<void(Seat)>& visit);
};

}  // namespace headpond::services
