// Sends each question to the lender or the borrower, and other nodes' calls too.
#include "services/sharing/leases.h"

#include "services/sharing/endings.h"
#include "services/sharing/succession.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

class LeaseOffice final : public Leases {
 public:
  LeaseOffice(fs::Volume& volume, LeaseLog& log, Seats& seats)
      : means_(volume, log, seats),
        lender_(means_),
        borrower_(means_),
        succession_(means_, lender_, borrower_) {
    succession_.restore();
    restore_if_seated();
  }
  ~LeaseOffice() override { LeaseOffice::stop(); }

  void start(Tenant& contents, Tenant& file_locks) override {
    means_.contents = &contents;
    means_.file_locks = &file_locks;
    if (is_restored_) take_seat({});
    endings_.emplace(means_, lender_, borrower_);
    services_ = succession_.serve(std::bind_front(&LeaseOffice::take_seat, this));
    services_.push_back(means_.calls.serve_parts());
    services_.push_back(
        means_.calls.serve<leases::Request>(kBorrowMethod, std::bind_front(&LeaseOffice::lend, this)));
    services_.push_back(means_.calls.serve<leases::Recall>(
        kRecallMethod, [this](const leases::Recall& recall, Seat, Deadline deadline) {
          leases::Return given;
          if (const fs::Status error = status_of([&] {
                take_seat(deadline);
                given = borrower_.give_back(recall);
              })) {
            fail_with_errno("cannot give a lease back", error);
          }
          return given;
        }));
  }

  void stop() override {
    services_.clear();
    if (endings_) endings_->stop();
  }

  fs::Status answer(Inquiry& inquiry) override {
    const Applicant applicant{.need = Need(inquiry.ask.numbers[0]),
                              .deadline = deadline_in(means_.seats.patience()),
                              .inquiry = &inquiry};
    const auto lease = Lease(inquiry.ask.verb);
    if (lease > Lease::kEntry || applicant.need > Need::kToRemove) return EIO;
    const fs::Status status = lease == Lease::kEntry ? bring_entry(inquiry.ask.node, applicant)
                                                     : get(inquiry.ask.node, lease, inquiry.name, applicant);
    // The call starts again and sees for itself, since its name may lead to another inode by now.
    return status == ENOENT && !fs::Handle(volume(), inquiry.ask.node).alive() ? 0 : status;
  }

  GlobalId id_of(fs::Node node) const override { return fs::global_id(volume(), node); }
  fs::Node find(GlobalId id) const override { return means_.copies.find(id); }

  fs::Status obtain(fs::Node node, Right right, Deadline deadline) override {
    return get(node, Lease::kAttributes, "",
               {.need = right == Right::kWrite ? Need::kWrite : Need::kRead, .deadline = deadline});
  }

  // What `change` itself throws is its caller's.
  fs::Status change_at_home(GlobalId id, Deadline deadline, const Change& change) override {
    std::exception_ptr thrown;
    const fs::Status status = status_of([&] {
      take_seat(deadline);
      lender_.change(id, deadline, [&](fs::Node node, const std::vector<Seat>& users) {
        try {
          change(node, users);
        } catch (...) {
          thrown = std::current_exception();
        }
      });
    });
    if (thrown) std::rethrow_exception(thrown);
    return status;
  }

  Counts counts() const override {
    Counts counts = lender_.counts();
    counts.copies = means_.copies.count();
    return counts;
  }

 private:
  fs::Volume& volume() const { return means_.copies.volume(); }

  void restore_if_seated() {
    if (is_restored_ || means_.seats.own() == Seat::kNone) return;
    fs::sharing_of(volume()).seat.set(means_.seats.own());
    lender_.restore();
    is_restored_ = true;
  }

  void take_seat(Deadline deadline) {
    if (is_seated_) return;
    if (means_.seats.own() == Seat::kNone) means_.seats.wait_for_own(deadline);
    const std::lock_guard lock(seat_mutex_);
    if (is_seated_) return;
    restore_if_seated();
    lender_.finish_first_loans();
    is_seated_ = true;
  }

  leases::Grant lend(const leases::Request& request, Seat caller, Deadline deadline) {
    leases::Grant grant;
    const Subject subject{to_id(request.inode()), Lease(request.lease()), request.name()};
    const fs::Status error = status_of([&] {
      const bool is_sound = request.lease() <= fs::raw(Lease::kSummary) &&
                            request.need() <= fs::raw(Need::kToRemove) && caller != means_.seats.own() &&
                            subject.name.empty() == (subject.lease != Lease::kName) &&
                            subject.name.size() <= fs::kMaxNameBytes;
      require(is_sound ? 0 : EIO);
      take_seat(deadline);
      if (subject.id == fs::kSharedRootId) succession_.finish(deadline);
      grant = lender_.lend(subject, {caller, Need(request.need()), deadline, request.ticket()});
    });
    grant.set_error(error);
    return grant;
  }

  void try_to_get(fs::Node node, Lease lease, const std::string& name, Applicant applicant) {
    take_seat(applicant.deadline);
    applicant.seat = means_.seats.own();
    const fs::Handle file(volume(), node);
    const Subject subject{id_of(node), lease, lease == Lease::kName ? name : ""};
    const bool is_known = fs::is_known(file);
    require(file.alive() && fs::is_shared(file) ? 0 : ENOENT);
    const bool is_root = subject.id == fs::kSharedRootId;
    if (is_root) succession_.finish(applicant.deadline);
    if (means_.copies.is_own(subject.id)) {
      if (is_known) lender_.lend(subject, applicant);
      return;
    }
    const fs::Status status = status_of([&] { borrower_.borrow(node, subject, applicant); });
    if (!is_root || status != kGoneWithNode) return require(status);
    status_of([&] { succession_.find_heir(applicant.deadline); });
    throw LeaseRefusal{EAGAIN};
  }

  // A home waits for a silent node only briefly at first, since others wait for the same turn meanwhile.
  fs::Status get(fs::Node node, Lease lease, const std::string& name, const Applicant& applicant) {
    fs::Status status = EAGAIN;
    for (auto limit = 1s; status == EAGAIN;) {
      const Deadline start = deadline_in({});
      if (start >= applicant.deadline || means_.seats.is_stopping()) return EIO;
      Applicant once = applicant;
      once.deadline = std::min(applicant.deadline, start + limit);
      status = status_of([&] { try_to_get(node, lease, name, once); });
      if (status != EAGAIN) break;
      if (deadline_in({}) - start > limit / 2) limit *= 2;
      std::this_thread::sleep_for(5ms);
    }
    if (status == ENOENT) status = when_gone(node);
    if (status == kGoneWithNode && applicant.need == Need::kToRemove) return give_up(node, lease);
    return status == 0 || status == ENOENT || status == ENOSPC ? status : EIO;
  }

  // If it still has a name here, a lost node had the rest of the story.
  fs::Status when_gone(fs::Node node) {
    const GlobalId id = id_of(node);
    if (!fs::Handle(volume(), node).alive() || means_.copies.is_own(id)) return ENOENT;
    return endings_->end_copy(node, id) == EBUSY ? kGoneWithNode : ENOENT;
  }

  fs::Status give_up(fs::Node node, Lease lease) {
    const GlobalId id = id_of(node);
    if (fs::Handle(volume(), node).is_directory() && !means_.copies.is_own(id) && lease != Lease::kName)
      borrower_.drop_entries(node, id);
    return fs::mark_lost(means_.copies.session(), node);
  }

  fs::Status bring_entry(fs::Node node, const Applicant& applicant) {
    if (const fs::Status error = get(node, Lease::kAttributes, "", applicant)) return error;
    const fs::Node parent = fs::Handle(volume(), node).shadow->parent.get();
    fs::Status status = get(parent, Lease::kAttributes, "", applicant);
    if (status == 0) status = get(parent, Lease::kNames, "", applicant);
    return status == ENOENT ? 0 : status;
  }

  LeaseMeans means_;
  std::mutex seat_mutex_;
  bool is_restored_ = false;
  std::atomic<bool> is_seated_ = false;
  Lender lender_;
  Borrower borrower_;
  Succession succession_;
  std::optional<Endings> endings_;
  std::vector<Service> services_;
};

}  // namespace

std::unique_ptr<Leases> Leases::open(fs::Volume& volume, LeaseLog& log, Seats& seats) {
  return std::make_unique<LeaseOffice>(volume, log, seats);
}

}  // namespace headpond::services
