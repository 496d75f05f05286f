// Asking for leases. borrower_recalls.cc gives them back.
#include "services/sharing/borrower.h"

namespace headpond::services {

using fs::Shadow;

class Borrower::Ticket {
 public:
  Ticket(Borrower& borrower, const Subject& subject, const Inquiry* for_call)
      : inquiry(for_call), borrower_(borrower) {
    const std::lock_guard lock(borrower.pending_mutex_);
    place_ = borrower.pending_.emplace(++borrower.last_ticket_, Pending{subject}).first;
  }
  Ticket(const Ticket&) = delete;
  ~Ticket() {
    const std::lock_guard lock(borrower_.pending_mutex_);
    borrower_.pending_.erase(place_);
    borrower_.request_ended_.notify_all();
  }

  uint64_t number() const { return place_->first; }

  bool is_void(const Subject& granted, uint64_t serial) const {
    const std::lock_guard lock(borrower_.pending_mutex_);
    const Pending& pending = place_->second;
    if (granted.lease != Lease::kAttributes)
      return serial < (granted.lease == Lease::kName ? pending.own_recall : pending.names_recall);
    return std::ranges::any_of(pending.attribute_recalls, [&](const auto& recall) {
      return recall.first == granted.id && serial < recall.second;
    });
  }

  const Inquiry* const inquiry;

 private:
  Borrower& borrower_;
  std::map<uint64_t, Pending>::iterator place_;
};

Borrower::Borrower(LeaseMeans& means)
    : means_(means),
      copies_(means.copies),
      turns_(means.seats),
      last_ticket_(std::chrono::system_clock::now().time_since_epoch().count()) {
  std::vector<LeaseLog::Change> stale;
  means.log.for_each({&Subject::kHeld, 1}, [&](std::string_view key, std::string_view value) {
    Seat unused{};
    const Subject subject = Subject::of_key(key, unused);
    const fs::Node node = copies_.find(subject.id);
    if (node == fs::Node::kNone) return stale.push_back({std::string(key), std::nullopt});
    const auto entry = parse_message<leases::Entry>(value);
    shelf_of(subject.id).written[subject] = {entry.serial(), entry.is_write()};
    if (entry.is_write() && subject.lease != Lease::kName) publish(node, subject);
  });
  if (!stale.empty()) means.log.write(stale);
}

void Borrower::note_written(Shelf& shelf, const Subject& subject, std::optional<Written> written) {
  if (!written) {
    if (!shelf.written.contains(subject)) return;
    means_.log.write({{subject.key(Subject::kHeld), std::nullopt}});
    shelf.written.erase(subject);
    return;
  }
  leases::Entry entry;
  entry.set_serial(written->serial);
  entry.set_is_write(written->is_held);
  means_.note(subject.key(Subject::kHeld), entry.SerializeAsString(), !written->is_held);
  shelf.written[subject] = *written;
}

// Gives calls a lease to write.
void Borrower::publish(fs::Node node, const Subject& subject) {
  if (subject.lease == Lease::kName) return copies_.set_right(node, subject.name, Right::kWrite);
  fs::set_rights(copies_.session(), node,
                 subject.lease == Lease::kAttributes ? fs::kLacksAllAttributes : fs::kLacksAllNames, 0);
}

bool Borrower::has(fs::Node node, const Subject& subject, Need need) {
  Shelf& shelf = shelf_of(subject.id);
  const std::lock_guard lock(shelf.mutex);
  for (const Subject& covering : {subject, Subject{subject.id, Lease::kNames}}) {
    const auto written = shelf.written.find(covering);
    if (written == shelf.written.end() || !written->second.is_held || !covering.overlaps(subject)) continue;
    publish(node, covering);
    return true;
  }
  const fs::Handle file(copies_.volume(), node);
  switch (subject.lease) {
    case Lease::kAttributes: return need == Need::kRead && !fs::has_any(file, Shadow::kLacksAttributes);
    case Lease::kNames: return need == Need::kRead && !fs::has_any(file, Shadow::kLacksListing);
    case Lease::kSummary: return !fs::has_any(file, Shadow::kLacksSummary);
    default:
      return fs::meets(fs::right_to_name(copies_.volume(), file, subject.name), need,
                       static_cast<bool>(fs::lookup(copies_.session(), file, subject.name)));
  }
}

void Borrower::borrow(fs::Node node, const Subject& subject, const Applicant& applicant) {
  const Turns::Turn turn(turns_, subject, applicant.deadline);
  if (has(node, subject, applicant.need)) return means_.graces.give(subject, applicant.inquiry);
  require(subject.id.home() == Seat::kNone ? kGoneWithNode : 0);
  const Ticket ticket(*this, subject, applicant.inquiry);
  const Seat home = copies_.home_of(subject.id);
  require(home == means_.seats.own() ? EAGAIN : 0);  // It has just inherited the root.
  leases::Request request;
  set_id(*request.mutable_inode(), subject.id);
  request.set_lease(fs::raw(subject.lease));
  request.set_need(fs::raw(applicant.need));
  request.set_name(subject.name);
  request.set_ticket(ticket.number());
  const auto grant = means_.calls.call<leases::Grant>(home, kBorrowMethod, request, applicant.deadline);
  require(grant.error());
  if (subject.lease == Lease::kAttributes) return take_attributes(subject.id, grant.attributes(), ticket);
  take_names(node, subject, grant, ticket);
  if (grant.has_attributes() && grant.names_size() == 1)
    status_of([&] { take_attributes(to_id(grant.names(0).inode()), grant.attributes(), ticket); });
}

void Borrower::take_attributes(GlobalId id, const leases::AttributeGrant& grant, const Ticket& ticket) {
  const Subject subject{id, Lease::kAttributes};
  Shelf& shelf = shelf_of(id);
  const std::lock_guard lock(shelf.mutex);
  require(ticket.is_void(subject, grant.serial()) ? EAGAIN : 0);
  const fs::Node node = copies_.find(id);
  copies_.make_known(node);
  if (fs::has_any(fs::Handle(copies_.volume(), node), Shadow::kLacksAttributes)) {
    copies_.put_attributes(node, grant.attributes());
    if (S_ISREG(grant.attributes().mode()))
      require(means_.contents->install(node, id, grant.attributes().contents()));
  }
  means_.graces.give(subject, ticket.inquiry);
  if (Right(grant.right()) == Right::kWrite) {
    note_written(shelf, subject, Written{grant.serial(), true});
    publish(node, subject);
  } else {
    fs::set_rights(copies_.session(), node, Shadow::kLacksAttributes, 0);
  }
}

void Borrower::take_names(fs::Node node, const Subject& asked, const leases::Grant& grant,
                          const Ticket& ticket) {
  const auto lease = Lease(grant.lease());
  const Subject subject{asked.id, lease, lease == Lease::kName ? asked.name : ""};
  Shelf& shelf = shelf_of(asked.id);
  const std::lock_guard lock(shelf.mutex);
  require(ticket.is_void(subject, grant.serial()) ? EAGAIN : 0);
  require(lease == Lease::kName && grant.names_size() != 1 ? EIO : 0);
  const Deadline start = deadline_in({});
  for (const leases::Name& name : grant.names()) copies_.put_name(node, name);
  if (lease != Lease::kName)
    require(fs::put_summary(copies_.session(), node, to_times(grant.times()), grant.subdirectories()));
  // Listing takes several calls, and about as long as this did.
  means_.graces.give(subject, ticket.inquiry,
                     lease == Lease::kNames ? deadline_in({}) - start : Deadline::duration{});

  if (Right(grant.right()) == Right::kWrite) {
    note_written(shelf, subject, Written{grant.serial(), true});
    publish(node, subject);
  } else if (lease == Lease::kName) {
    if (!grant.names(0).has_inode()) copies_.set_right(node, subject.name, Right::kRead);
  } else {
    const uint32_t gained =
        lease == Lease::kSummary ? Shadow::kLacksSummary : fs::kLacksAllNames & ~Shadow::kLacksNameChanges;
    fs::set_rights(copies_.session(), node, gained, 0);
  }
}

void Borrower::forget(GlobalId id) {
  Shelf& shelf = shelf_of(id);
  const std::lock_guard lock(shelf.mutex);
  forget_written(shelf, id);
}

void Borrower::forget_written(Shelf& shelf, GlobalId id) {
  for (auto next = shelf.written.lower_bound({id}); next != shelf.written.end() && next->first.id == id;) {
    const Subject subject = (next++)->first;
    note_written(shelf, subject, std::nullopt);
  }
}

}  // namespace headpond::services
