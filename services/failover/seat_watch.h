// Losses in a group that has a shared tree and no replicas. Nothing takes over, but the others must know when
// to stop waiting. See docs/failover.md.
#pragma once

#include <condition_variable>
#include <map>
#include <thread>

#include "services/buffer/home.h"
#include "services/failover/arbiter.h"
#include "services/sharing/seats/seating.h"

namespace headpond::services {

// These two also serve a group that has replicas.
std::unique_ptr<Arbiter> make_arbiter(const FailoverPlan& plan, const Group& group, const Home& home,
                                      std::function<void()> on_change);
void require_known(const Group& group, const std::string& node);

// Any thread may use it. What fails throws a Failure.
class SeatWatch {
 public:
  SeatWatch(const FailoverPlan& plan, const Home& home, Group& group, Seating& seats);
  ~SeatWatch();

  FailoverStatus status() const;
  void declare(const std::vector<std::string>& nodes);
  void close();

 private:
  struct Watched {
    Presence presence = Presence::kUnknown;
    Deadline expected_by = Deadline::max();
  };

  void keep_watch(const std::stop_token& stop);
  void look(bool has_changed);
  std::string entry_of(Seat seat) const;

  const FailoverPlan plan_;
  Group& group_;
  Seating& seats_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool has_changed_ = false;
  const std::unique_ptr<Arbiter> arbiter_;
  std::atomic<bool> is_registered_ = false;
  std::map<Seat, Watched> watched_;
  std::jthread watcher_;
};

}  // namespace headpond::services
