// The home's side of leases: for each known inode that was made here, who has what.
#pragma once

#include "services/sharing/name_lender.h"

namespace headpond::services {

// Any thread may use it. What fails throws: see status_of.
class Lender {
 public:
  explicit Lender(LeaseMeans& means);

  // Each once this node's seat is known, and the second when the tenants are.
  void restore();
  void finish_first_loans();

  // Takes on the root, with the names that each other seat has. `commit` makes this node its home.
  void inherit_root(const std::map<Seat, NameList>& names, const std::function<void()>& commit);

  leases::Grant lend(const Subject& subject, const Applicant& applicant);

  // As Leases::change_at_home.
  void change(GlobalId id, Deadline deadline, const Leases::Change& change);
  // The same with no lease here either. If `end` returns true, the inode's loans are forgotten, and it is
  // left to `free`.
  using End = std::function<bool(fs::Node node, const std::vector<Seat>& users)>;
  void end(GlobalId id, Deadline deadline, const End& end, const std::function<void(fs::Node)>& free);

  Leases::Counts counts() const { return loans_.counts(); }

 private:
  // All but `names` go with the turn on its attributes.
  struct Known {
    GlobalId id;
    fs::Node node;
    LeaseLoan attributes;
    std::vector<Seat> users;
    std::unique_ptr<NameLender> names;
    bool has_ended = false;
  };

  std::shared_ptr<Known> find(GlobalId id, bool is_inherited = false);
  void publish_rights(const Known& known, uint32_t more_lacks = 0);
  void recall(Known& known, Right wanted, Seat spared, Deadline deadline);
  void add_user(Known& known, Seat seat);
  void lend_attributes(Known& known, Right right, const Applicant& applicant, leases::Grant& grant);
  void lend_along(const Applicant& applicant, leases::Grant& grant);
  template <typename Work>
  void in_turn(Known& known, Deadline deadline, Work work);

  LeaseMeans& means_;
  Loans loans_;
  Turns turns_;
  LentMarks marks_;
  const NameLender::Means for_names_;
  std::mutex mutex_;
  std::map<GlobalId, std::shared_ptr<Known>> known_;
};

}  // namespace headpond::services
