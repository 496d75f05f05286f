// The parts of a daemon that serve the shared tree, and the order in which they start and stop.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "fs/volume.h"
#include "services/sharing/plan.h"

namespace headpond::services {

class Agreement;
class Contents;
class FileLocks;
class Group;
class LeaseLog;
class Leases;
class Seating;
struct GroupPlan;
struct Inquiry;

// Any thread may use it.
class Sharing {
 public:
  // Restores all that the volume holds, and calls no node. Only then may programs use the volume.
  Sharing(fs::Volume& volume, fs::Holder holder, const Record& record);
  ~Sharing();  // After stop().

  // Once, with null if the daemon goes on without a group. That must last until stop() has returned.
  void join(Group* group, const GroupPlan& plan);

  fs::Status answer(Inquiry& inquiry);  // Any topic but kSpill.
  SharingStatus status() const;         // After join().

  // One thread ends it, in two steps. After the first, nothing waits for another node, so that whatever still
  // makes calls on the volume can be ended. Questions get EIO from then on.
  void end_waiting();
  void stop();

  LeaseLog& log() const { return *log_; }
  Seating& seats() const { return *seats_; }
  Leases& leases() const { return *leases_; }
  Contents& contents() const { return *contents_; }

 private:
  const std::unique_ptr<LeaseLog> log_;
  const std::unique_ptr<Seating> seats_;
  const std::unique_ptr<Leases> leases_;
  const std::unique_ptr<Contents> contents_;
  const std::unique_ptr<FileLocks> file_locks_;
  std::unique_ptr<Agreement> agreement_;
  std::atomic<bool> has_ended_waiting_ = false;
  std::jthread fencer_;
};

}  // namespace headpond::services
