// Calls whose replies may be longer than one message, such as a large directory's names.
#pragma once

#include <map>

#include "services/sharing/lease_terms.h"

namespace headpond::services {

class LongCalls {
 public:
  explicit LongCalls(Seats& seats) : seats_(seats) {}

  template <typename Reply, typename Request>
  Reply call(Seat seat, Method method, const Request& request, Deadline deadline) {
    return parse_message<Reply>(gather(seat, method, request.SerializeAsString(), deadline));
  }

  // `handler` takes (const Request&, Seat, Deadline), and returns a message.
  template <typename Request, typename Function>
  [[nodiscard]] Service serve(Method method, Function handler) {
    return seats_.serve<Request>(
        method, [this, handler](const Request& request, Seat caller, Incoming& call) {
          return first_part(handler(request, caller, call.deadline()).SerializeAsString());
        });
  }
  [[nodiscard]] Service serve_parts();

 private:
  struct Rest {
    std::string whole;
    Deadline expiry;
  };

  std::string gather(Seat seat, Method method, std::string_view body, Deadline deadline);
  leases::Part first_part(std::string whole);
  leases::Part next_part(const leases::Part& wanted);

  Seats& seats_;
  std::mutex mutex_;
  std::map<uint64_t, Rest> rests_;
};

}  // namespace headpond::services
