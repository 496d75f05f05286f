// A home's book of who holds which of its leases, and the calls that take them back.
#pragma once

#include "services/sharing/copies.h"
#include "services/sharing/long_calls.h"
#include "services/sharing/turns.h"

namespace headpond::services {

// What the lender, the borrower and the endings work with.
struct LeaseMeans {
  LeaseMeans(fs::Volume& volume, LeaseLog& lease_log, Seats& all_seats)
      : log(lease_log), seats(all_seats), copies(volume), calls(all_seats) {}

  // Writes to the log, or refuses with ENOSPC. What gives a lease back finds room when nothing else does.
  void note(const std::string& key, const std::string& value, bool gives_back = false);

  LeaseLog& log;
  Seats& seats;
  Copies copies;
  LongCalls calls;
  Graces graces;
  Tenant* contents = nullptr;
  Tenant* file_locks = nullptr;
};

// One that wants a lease.
struct Applicant {
  Seat seat;
  Need need;
  Deadline deadline;
  uint64_t ticket = 0;
  const Inquiry* inquiry = nullptr;  // If it is a call on this node.
};

// The holders of one lease, other than its home: readers, or one writer.
struct LeaseLoan {
  struct Hold {
    Seat seat;
    uint64_t ticket, serial;
  };
  std::vector<Hold> holds;
  bool is_write = false;
  std::string value;  // While names are lent to write: the leases::Names that the home had.

  bool is_lent() const { return !holds.empty(); }
};

// The caller has the subject's turn. Each change is in the log before it is in the LeaseLoan.
class Loans {
 public:
  explicit Loans(LeaseMeans& means);

  // To write, it requires that no other seat holds it. Gives the serial.
  uint64_t add(const Subject& subject, LeaseLoan& loan, const Applicant& applicant, Right right,
               std::string value = "");
  void lower_to_read(const Subject& subject, LeaseLoan& loan);
  void drop(const Subject& subject, LeaseLoan& loan, Seat seat);
  void drop_all(const Subject& subject, LeaseLoan& loan);
  void restore(LeaseLoan& loan, Seat seat, std::string_view entry);

  // Nothing if the holder is lost. The LeaseLoan is left to the caller.
  std::optional<leases::Return> recall(const Subject& subject, const LeaseLoan::Hold& hold, bool is_write,
                                       Right kept, Deadline deadline);
  // One seat's leases on single names, all to write or all to read.
  using Held = std::pair<const std::string, LeaseLoan>*;
  std::optional<leases::Return> recall_names(GlobalId directory, Seat seat, std::span<const Held> names,
                                             Deadline deadline);
  void recall_readers(const Subject& subject, LeaseLoan& loan, Seat spared, Deadline deadline);

  Leases::Counts counts() const { return {.granted = granted_, .recalled = recalled_, .lent = lent_}; }

 private:
  std::optional<leases::Return> send(Seat seat, leases::Recall& recall, Deadline deadline);
  void write(const Subject& subject, const LeaseLoan::Hold& hold, bool is_write, const std::string& value,
             bool gives_back = false);

  LeaseMeans& means_;
  const bool skips_recalls_;
  std::atomic<uint64_t> serial_;
  std::atomic<uint64_t> granted_ = 0, recalled_ = 0, lent_ = 0;
};

}  // namespace headpond::services
