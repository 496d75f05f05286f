// Leases on names and attributes, as the daemon's other parts use them. See docs/shared-design.md.
#pragma once

#include "services/daemon/receptionist.h"
#include "services/sharing/lease_log.h"
#include "services/sharing/seats.h"

namespace headpond::services {

// A part of the daemon that keeps state of its own for inodes that are known to several nodes. A lease to
// read a regular file's attributes is also the lease on its size and its cached bytes.
// These are called with no lock of the volume held, and must not call other nodes unless they say so.
class Tenant {
 public:
  virtual ~Tenant() = default;

  // At the home, just after the inode has become kKnown. Again, if the daemon died before the loan was made.
  virtual void on_first_loan(fs::Node /*node*/, GlobalId /*id*/) {}
  // At the home, for each lease on a regular file's attributes that it grants: what to send along.
  virtual std::string describe(fs::Node /*node*/, GlobalId /*id*/) { return ""; }
  // Where that arrives, before calls may use the lease. The copy is kKnown, and has all but its size.
  virtual fs::Status install(fs::Node /*node*/, GlobalId /*id*/, std::string_view /*description*/) {
    return 0;
  }
  // After fs::notify, with the id of a kKnown inode. It may call other nodes.
  virtual void on_notice(fs::Node /*node*/, GlobalId /*id*/) {}
  // On each of its users, before an inode that has no name and is open nowhere is freed.
  virtual void on_end(fs::Node /*node*/, GlobalId /*id*/) {}
};

// Any thread may use it. It answers nobody until start().
class Leases {
 public:
  // Makes the shared tree if the volume has none, and restores what the log holds. Only then may programs
  // use the volume. Calls no node.
  static std::unique_ptr<Leases> open(fs::Volume& volume, LeaseLog& log, Seats& seats);
  virtual ~Leases() = default;

  // Only `contents` is asked to describe and install. Both must last until stop() has returned.
  virtual void start(Tenant& contents, Tenant& file_locks) = 0;
  virtual void stop() = 0;

  virtual fs::Status answer(Inquiry& inquiry) = 0;  // Topic::kNames.

  // Both work from open() on, for an inode that has ever been kKnown.
  virtual GlobalId id_of(fs::Node node) const = 0;
  virtual fs::Node find(GlobalId id) const = 0;  // This node's copy, or kNone.

  // Gets a lease on the attributes, which may be gone again on return. ENOENT, ENOSPC or EIO.
  virtual fs::Status obtain(fs::Node node, fs::Right right, Deadline deadline) = 0;

  // At the home. Recalls every lease on the attributes, and runs `change` while none can be granted. That may
  // call other nodes, but their handlers must not need this inode's lease. `users` are the other seats that
  // have ever had one. ENOENT if the inode is gone, EAGAIN if a holder is still silent at the deadline.
  using Change = std::function<void(fs::Node node, const std::vector<Seat>& users)>;
  virtual fs::Status change_at_home(GlobalId id, Deadline deadline, const Change& change) = 0;

  struct Counts {
    uint64_t granted = 0, recalled = 0;  // By this node, since the daemon started.
    uint64_t lent = 0, copies = 0;       // Now: leases that others hold, and copies of others' inodes.
  };
  virtual Counts counts() const = 0;
};

}  // namespace headpond::services
