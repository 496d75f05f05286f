// Frees known inodes on all their nodes, once they have no name and are open nowhere.
#pragma once

#include <set>

#include "services/sharing/borrower.h"
#include "services/sharing/lender.h"

namespace headpond::services {

// Whoever removes an inode's last name, or closes it last, tells its home. That recalls its attributes, so
// that nobody can open it, asks its users whether they still have it open, and if none has, tells them to end
// it.
class Endings {
 public:
  Endings(LeaseMeans& means, Lender& lender, Borrower& borrower);  // Starts to serve, and to take notices.
  ~Endings() { stop(); }

  void stop();
  fs::Status end_copy(fs::Node node, GlobalId id);

 private:
  void listen();
  void add_worker();
  void work();
  void look_at(fs::Node node);
  void end_at_home(GlobalId id, Deadline deadline);
  leases::Verdict call(Seat seat, Method method, GlobalId id, Deadline deadline);

  LeaseMeans& means_;
  Lender& lender_;
  Borrower& borrower_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::set<fs::Node> noticed_;
  std::vector<fs::Node> failed_;  // Tried again a second later.
  unsigned idle_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
  std::thread listener_;
  std::vector<Service> services_;
};

}  // namespace headpond::services
