// Calls by Seat. Each request and reply has a trailer, which says who is meant and who speaks.
#pragma once

#include "services/sharing/seats/registry.h"

namespace headpond::services {

// Any thread may use it.
class SeatCalls {
 public:
  SeatCalls(Places& places, Registry& registry) : places_(places), registry_(registry) {}

  void join(Group* group);
  void stop();
  void fence();
  void wake();            // After news.
  void wait_for_fence();  // Or for stop().

  bool is_fenced() const { return is_fenced_; }
  bool is_stopping() const { return is_stopping_ || is_fenced_; }
  Seats::Counts counts() const { return {sent_, received_}; }

  // As in Seats.
  Seat wait_for_own(Deadline deadline);
  std::string call(Seat seat, Method method, std::string_view body, const CallOptions& options);
  Service serve(Method method, Seats::SeatHandler handler);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Served {
    Seats::SeatHandler handler;
    Service service;
    size_t running_here = 0;
  };

  Service offer(Method method, const Served& served);
  void withdraw(Method method);
  std::string answer(const Served& served, std::string_view request, Incoming& incoming);
  std::string call_here(Method method, std::string_view body, const CallOptions& options);
  std::string call_once(Seat seat, Method method, std::string_view body, CallOptions options);
  void refuse_if_stopping() const;

  Places& places_;
  Registry& registry_;
  std::atomic<bool> is_stopping_ = false, is_fenced_ = false;
  std::atomic<uint64_t> sent_ = 0, received_ = 0;

  std::mutex offering_;  // For `group_`, and each `service`.
  Group* group_ = nullptr;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Method, Served> served_;  // Changes under both.
};

}  // namespace headpond::services
