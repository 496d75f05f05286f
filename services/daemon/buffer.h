// A running buffer, from its mount to its removal: what the daemon does for each request.
#pragma once

#include <latch>
#include <shared_mutex>

#include "services/base/volume_access.h"
#include "services/buffer/home.h"
#include "services/daemon/housekeeper.h"
#include "services/daemon/receptionist.h"
#include "services/daemon/stager.h"
#include "services/failover/failover.h"
#include "services/fuse/mount.h"
#include "services/group/group.h"
#include "services/monitor/metrics.h"
#include "services/replication/replication.h"
#include "services/sharing/sharing.h"
#include "services/spill/spill.h"

namespace headpond::services {

class Departure;
class SeatWatch;

// Closes the pool, and removes all that the buffer has put on this machine. Returns what went wrong, if
// anything.
std::string remove_buffer(const Home& home, const Record& record, fs::Pool* pool);

// Any thread may use it. After a reply that says `stopped`, the process should exit: other calls never
// return.
class Buffer {
 public:
  // Mounts the volume. Adds what the user should know to `notes`.
  Buffer(Home home, Record record, fs::Pool& pool, bool is_new, std::string& notes);

  Reply handle(const Request& request, const Caller& caller);
  const std::string& mount_path() const { return mount_path_; }

  // Waits until the buffer should end because its users have gone, and stops it.
  Reply stop_when_unused();
  Reply stop_unless_used();
  // Waits until a buffer that is kept for the shared tree may take its next step, and takes that.
  Reply stop_after_others();

 private:
  using Exclusive = std::unique_lock<std::shared_mutex>;

  void start_answering();
  void stop_answering();
  void join_group(bool is_new);
  void start_services(bool is_new, std::string& notes);
  void serve_metrics(bool is_new, std::string& notes);
  void mount(std::string& notes);
  BufferStatus own_status() const;  // Without its transfers, its group and its chain.
  BufferStatus status() const;
  Reply prepare(const Request& request, const Caller& caller);
  Reply stage(const Request& request, const Caller& caller);
  Reply stop(Exclusive lock, bool discard, const Caller& caller = {}, Reply reply = {});
  Reply fail_over(const FailoverRequest& request, const Caller& caller);
  Reply commit();
  Reply advised(Reply reply, bool is_ending = false) const;
  Reply keep(const std::vector<Route>& failed, Reply reply);
  bool note_staged_out(const std::function<bool(const Route&)>& saved);
  bool holds_nothing_new(const Record& record, const std::vector<Route>& failed);
  Reply remove(Exclusive lock, Reply reply);
  std::vector<Route> stage_out_at_end(bool with_shared, const Caller& caller, Reply& reply);

  // In shared_end.cc.
  void prepare_shared_end();
  Reply answer_for_seats(const FailoverRequest& request, const Caller& caller);
  void admit_rank();
  void interrupt_shared_end();
  void add_seats_to(FailoverStatus& status) const;
  Reply stop_in_turn(Exclusive lock, const Caller& caller, Reply reply);

  uint64_t changes() const;
  Record record() const;
  void update_record(const std::function<void(Record&)>& change);

  const Home home_;
  const std::string mount_path_;
  fs::Pool& pool_;
  const OwnHolder holder_;
  Meter meter_;
  std::optional<Group> group_;
  std::optional<Replication> replication_;
  std::unique_ptr<Spill> spill_;
  std::optional<Sharing> sharing_;
  std::optional<Receptionist> receptionist_;
  std::optional<Housekeeper> housekeeper_;
  std::optional<FuseMount> mount_;
  std::optional<Stager> stager_;
  std::optional<Failover> failover_;
  std::shared_ptr<SeatWatch> seat_watch_;  // With a shared tree and no replicas.
  std::shared_ptr<Departure> departure_;   // With a shared tree.
  std::latch started_{1};                  // A stand-in answers before it has all of these.

  std::shared_mutex lifecycle_;  // Shared by transfers, and exclusive to prepare or stop.
  std::atomic<bool> stopping_ = false;
  // Its seat is not for it to give up: a stand-in has that, or an earlier job's files are in the pool and
  // this start has yet to succeed.
  std::atomic<bool> keeps_seat_ = false;
  std::atomic<uint64_t> arrivals_ = 0;  // Of ranks.
  std::atomic<uint64_t> changes_when_kept_ = UINT64_MAX;
  mutable std::mutex record_mutex_;
  std::condition_variable record_changed_;
  Record record_;
  std::optional<MetricsServer> metrics_;  // Last, since its threads use all the rest.
};

}  // namespace headpond::services
