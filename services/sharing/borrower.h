// A holder's side of leases: asking other homes for them, and giving them back.
#pragma once

#include <array>

#include "services/sharing/loans.h"

namespace headpond::services {

// A lease to read is only a right in the volume. One to write is in the log too, and stays there when it has
// been given back, until the home is known to have heard so. Any thread may use it. What fails throws.
class Borrower {
 public:
  explicit Borrower(LeaseMeans& means);

  // Does nothing if another thread has just brought it.
  void borrow(fs::Node node, const Subject& subject, const Applicant& applicant);
  leases::Return give_back(const leases::Recall& recall);

  void forget(GlobalId id);  // The inode has ended.
  // Drops a directory's entries, but for those that this node may have changed.
  void drop_entries(fs::Node directory, GlobalId id);
  // Gives up every right in the root, and keeps its entries. `redirect` runs before any can be asked for
  // again.
  void disown_root(const std::function<void()>& redirect);

 private:
  struct Written {
    uint64_t serial;
    bool is_held;
  };
  // Its mutex is held while a lease on one of its inodes comes or goes.
  struct Shelf {
    std::mutex mutex;
    std::map<Subject, Written> written;
  };
  // A request on its way. A grant is void if a recall of what it covers was sent after it.
  struct Pending {
    Subject subject;
    uint64_t own_recall = 0, names_recall = 0;
    std::vector<std::pair<GlobalId, uint64_t>> attribute_recalls;
  };
  class Ticket;

  Shelf& shelf_of(GlobalId id) { return shelves_[id.number % shelves_.size()]; }
  void forget_written(Shelf& shelf, GlobalId id);
  void note_written(Shelf& shelf, const Subject& subject, std::optional<Written> written);
  bool has(fs::Node node, const Subject& subject, Need need);
  void publish(fs::Node node, const Subject& subject);

  void take_attributes(GlobalId id, const leases::AttributeGrant& grant, const Ticket& ticket);
  void take_names(fs::Node node, const Subject& asked, const leases::Grant& grant, const Ticket& ticket);

  void overtake(const leases::Recall& recall);
  bool is_newer(Shelf& shelf, const Subject& subject, uint64_t serial);
  bool surrender(Shelf& shelf, const Subject& subject, uint64_t serial);
  void give_attributes(Shelf& shelf, fs::Node node, const leases::Recall& recall, leases::Return& given);
  void give_each_name(Shelf& shelf, fs::Node node, const leases::Recall& recall, leases::Return& given);
  void give_all_names(Shelf& shelf, fs::Node node, const leases::Recall& recall, leases::Return& given);
  void withdraw_older(Shelf& shelf, fs::Node node, const Subject& name, uint64_t serial);
  void lack(fs::Node node, uint32_t flags);

  LeaseMeans& means_;
  Copies& copies_;
  Turns turns_;
  std::array<Shelf, 31> shelves_;

  std::mutex pending_mutex_;
  std::condition_variable request_ended_;
  std::map<uint64_t, Pending> pending_;  // By ticket.
  uint64_t last_ticket_;
};

}  // namespace headpond::services
