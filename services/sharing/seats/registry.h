// How a buffer gets its seat, and how news of seats spreads.
//
// A claim goes to three witnesses, who remember it for whoever starts under that name later. A loss, a
// takeover and a later claim are rare, and are told to everybody. That a buffer has left is told only to the
// members that follow it, and those are asked by whoever finds it silent.
#pragma once

#include <condition_variable>
#include <set>
#include <thread>

#include "services/sharing/seats/places.h"

namespace headpond::services {

struct Record;

// Any thread may use it.
class Registry {
 public:
  // `on_news` is called, with no lock held, when the own seat is known or a place has changed.
  Registry(LeaseLog& log, const Record& record, Places& places, std::function<void()> on_news);
  ~Registry();

  void join(Group* group);
  void stop();

  Group* group() const { return group_; }
  bool is_alone() const { return is_alone_; }
  Seat own() const { return own_; }
  uint64_t token() const { return token_; }
  uint64_t epoch() const { return epoch_; }
  std::string why_unseated() const;
  bool is_replaced() const;  // Others take the own seat for lost, or serve it.

  std::string node_of(Seat seat) const;  // Empty if it is not known.
  // For a user: the member on which it is served.
  std::string host_of(Seat seat) const;

  // Has the seat's fate looked into, in the background.
  void miss(Seat seat);
  void declare_lost(const std::vector<Seat>& seats);
  void leave();

  // The job's last Progress, or 0. No claim is heard from then on: it would be for the next job.
  void set_outcome(uint32_t outcome) { outcome_ = outcome; }
  uint32_t outcome() const { return outcome_; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void run();
  void take_seat();
  bool claim(seats::Place& wanted, bool is_impatient);
  void settle(const seats::Place& place);
  void store_own(const seats::Own& own);
  void announce();
  std::vector<Seat> witnesses(uint32_t column) const;
  size_t tell_followers(uint32_t column, size_t wanted, Deadline deadline);
  void tell(const std::vector<Seat>& seats);
  std::optional<seats::News> exchange(Seat seat, const seats::Place* claim = nullptr);
  seats::News answer(const seats::News& request);
  seats::News news() const;
  void absorb(const seats::News& news);

  LeaseLog& log_;
  Places& places_;
  const std::function<void()> on_news_;
  const std::string name_, origin_, host_;
  const bool has_replicas_;
  uint64_t token_ = 0, epoch_ = 0;

  std::atomic<Group*> group_ = nullptr;
  std::atomic<Seat> own_ = Seat::kNone;
  std::atomic<bool> is_alone_ = false, is_stopping_ = false;
  std::atomic<uint32_t> outcome_ = 0;
  std::mutex claims_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::string trouble_;
  std::set<Seat> missed_;
  std::map<Seat, Deadline> untold_;  // With the time to give up.
  Service service_;
  std::jthread thread_;
};

}  // namespace headpond::services
