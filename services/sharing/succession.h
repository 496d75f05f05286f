// Keeps the root usable when its home is lost with no replica. The lowest seat that is left gathers the names
// that the others still have, and lends them from then on. What only the lost home knew cannot be told from
// what never was, so looking up an absent name gives EIO from then on. Making one works.
#pragma once

#include "services/sharing/borrower.h"
#include "services/sharing/lender.h"

namespace headpond::services {

// Any thread may use it. What fails throws: see status_of.
class Succession {
 public:
  Succession(LeaseMeans& means, Lender& lender, Borrower& borrower)
      : means_(means), lender_(lender), borrower_(borrower) {}

  void restore();  // Before the lender's.
  [[nodiscard]] std::vector<Service> serve(const std::function<void(Deadline)>& take_seat);

  // After a call to the root's home has found it lost.
  void find_heir(Deadline deadline);
  // Does nothing unless this node is the heir, and has not gathered the names yet.
  void finish(Deadline deadline);

 private:
  Seat living_home(Deadline deadline);
  Seat inherit(Deadline deadline);
  void accept(Seat lost, Seat heir);
  void note(Seat heir, bool is_finished);

  LeaseMeans& means_;
  Lender& lender_;
  Borrower& borrower_;
  std::timed_mutex inheriting_;
  std::mutex accepting_;
};

}  // namespace headpond::services
