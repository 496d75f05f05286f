// The leases on the names of one directory, at its home.
#pragma once

#include <set>
#include <unordered_map>

#include "services/sharing/loans.h"

namespace headpond::services {

// Counts the lent names behind each of the volume's marks. See fs::NameTables.
class LentMarks {
 public:
  explicit LentMarks(fs::Volume& volume) : volume_(volume) {}

  void add(fs::Node directory, std::string_view name, int change);
  void clear_others();  // Those that an earlier daemon left.

 private:
  fs::Volume& volume_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, uint32_t> counts_;
};

// The home has every right that is not lent, and has a name's entry unless another node may write it.
class NameLender {
 public:
  struct Means {
    LeaseMeans& common;
    Loans& loans;
    Turns& turns;
    LentMarks& marks;
  };

  NameLender(const Means& means, GlobalId id, fs::Node node)
      : means_(means), copies_(means.common.copies), loans_(means.loans), id_(id), node_(node) {}

  // Each takes its turn. For a call on this node they only clear the way.
  void lend_name(const std::string& name, const Applicant& applicant, leases::Grant& grant);
  void lend_all(Lease lease, const Applicant& applicant, leases::Grant& grant);

  void restore(const Subject& subject, Seat seat, std::string_view entry);
  void add_reader(const leases::Name& name, Seat seat);  // That has the entry from an earlier home.
  void publish_rights(uint32_t more_lacks = 0);
  void forget(Deadline deadline);  // The directory has ended.

 private:
  // False, with nothing lent, if that takes the turn on all names.
  bool try_lend_name(const std::string& name, const Applicant& applicant, bool has_all, leases::Grant& grant);
  bool is_crowded() const;
  bool may_hand_over(const Applicant& applicant);
  void note_visit(const Applicant& applicant, bool writes);
  void grant_all(Lease lease, Right right, const Applicant& applicant, leases::Grant& grant);

  Loans::Held open_loan(const std::string& name);
  void close_loan(Loans::Held held);
  void take_back_all_written(Deadline deadline);
  void take_back_written(Seat seat, std::span<const Loans::Held> names, Deadline deadline);
  void recall_each_name(bool written, Deadline deadline);
  void recall_overviews(Deadline deadline);
  bool is_own(const Applicant& applicant) const { return applicant.seat == means_.common.seats.own(); }

  const Means& means_;
  Copies& copies_;
  Loans& loans_;
  const GlobalId id_;
  const fs::Node node_;

  // These change only in the turn on all names.
  LeaseLoan all_, summary_;
  bool has_ended_ = false;

  std::mutex mutex_;  // For the rest, but not for the Loans in the map, which go with their turns.
  std::map<std::string, LeaseLoan> names_;
  std::set<Loans::Held> written_;  // Those of them that are lent to write.
  // A seat that alone has changed so many names in a row is handed the whole directory.
  Seat last_writer_ = Seat::kNone;
  uint64_t streak_ = 0, needed_streak_ = 64;
};

}  // namespace headpond::services
