// The primary's side: one thread that keeps the chain in order, sends it the volume's batches, and answers
// syncs.
#pragma once

#include <condition_variable>

#include "fs/cutter.h"
#include "services/group/group.h"
#include "services/replication/link.h"
#include "services/replication/pace.h"
#include "services/replication/roster.h"

namespace headpond::services {

// Any thread may use it.
class Shipper {
 public:
  Shipper(fs::Volume& volume, ReplicationPlan plan, const std::string& home, Group& group);
  ~Shipper();

  ChainStatus status() const;
  void note_losses(const Losses& losses);
  Losses losses() const;
  void set_note(const std::string& note);
  void fence();
  bool is_fenced() const;
  bool has_no_replica() const;
  void finish();

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  void stop();
  void wake();
  void run();
  void rest(Lock& lock, bool is_ready);

  // The thread's own, with mutex_. Those that take the lock let go of it while they wait.
  void step(Lock& lock);
  void seat_members();
  void tend(Lock& lock, const Roster::Seat& seat, Link& link);
  void greet(const std::string& node, Link& link);
  void fill(Lock& lock, const std::string& node, Link& link);
  void conclude_errand(const Roster::Seat& seat, Link& link);
  void note_failure(const chain::Answer& answer);
  bool knows_counted_members() const;
  void acknowledge();
  void ship(Lock& lock);
  std::optional<fs::BatchHead> cut(Lock& lock, fs::Position since, bool rough);
  void judge_waiting_syncs();

  std::string why_stalled() const;

  fs::Volume& volume_;
  const ReplicationPlan plan_;
  Group& group_;
  const std::string host_;

  std::mutex wake_mutex_;
  std::condition_variable woken_;
  bool is_woken_ = false;
  fs::Cutter* cutter_ = nullptr;  // The thread sets it, with both mutexes.
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> disturbed_ = false;  // The batch that is being sent has lost its chain.

  mutable std::mutex mutex_;
  Roster roster_;
  std::optional<Placement> placement_;
  std::map<std::string, Link> links_;
  Pace pace_;
  Backoff backoff_;  // Of batches.
  std::string error_;
  uint64_t part_bytes_ = kMaxPartBytes;
  std::optional<Clock::time_point> behind_since_, awaited_since_;
  uint64_t acknowledged_cut_ = 0;
  uint64_t unacknowledged_bytes_ = 0;
  uint64_t sent_bytes_ = 0;
  uint64_t batches_ = 0;

  Service leave_service_;
  std::once_flag joined_;
  std::thread thread_;
};

Placement placement_of(const Group& group);

}  // namespace headpond::services
