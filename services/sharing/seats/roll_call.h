// How far the job's nodes have come, gathered over a tree of the seats so that none hears from more than a
// few. What a subtree has reached goes up, and what all have reached comes down. While every node runs,
// nothing is sent. The tree goes round the seats that are lost or silent.
#pragma once

#include "services/sharing/seats/calls.h"
#include "services/sharing/seats/seating.h"

namespace headpond::services {

// Any thread may use it.
class RollCall {
 public:
  RollCall(LeaseLog& log, const Record& record, Places& places, Registry& registry, SeatCalls& calls);
  ~RollCall();

  void start();
  void stop();
  void wake();  // After news.

  // As in Seating.
  void set_progress(Progress progress);
  Progress progress() const;
  void set_silence(std::chrono::seconds time);
  Outlook ask_around();
  Outlook watch(Deadline deadline, const std::function<bool(const Outlook&)>& is_enough);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Neighbour {
    Deadline heard;  // Or first waited for.
    Deadline next_call;
    std::optional<seats::Report> report;
    std::string told;
    bool is_called = false;
    bool is_silent = false;
  };

  // These require the mutex.
  void arrange();
  seats::Summary summary_below() const;
  seats::Summary summary_of_all() const;
  seats::Report report_for(Seat seat) const;
  void hear(Seat seat, const seats::Report& report);
  bool is_due(Seat seat);
  void note();
  bool is_over() const { return outcome_ != 0; }
  Outlook outlook();
  std::string stamped(seats::Report report);
  // These two let go of it meanwhile.
  void call(Lock& lock, Seat seat, bool is_urgent);
  void ask_parent(Lock& lock);

  void run();

  LeaseLog& log_;
  Places& places_;
  Registry& registry_;
  SeatCalls& calls_;
  const uint64_t buffer_;
  const uint64_t daemon_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Progress progress_ = Progress::kRunning;
  bool has_spoken_ = false;
  std::chrono::seconds silence_;
  uint64_t serial_ = 0;
  uint32_t outcome_ = 0;                  // As the Registry's.
  std::optional<Deadline> farewell_end_;  // Until then the children are told that it is over.
  bool is_stopping_ = false;
  uint64_t arranged_for_ = UINT64_MAX;  // A version of the places.
  Seat parent_ = Seat::kNone;
  std::vector<Seat> children_, passed_over_;
  std::map<Seat, Neighbour> neighbours_;
  Service service_;
  std::jthread thread_;
};

}  // namespace headpond::services
