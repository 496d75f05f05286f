#include "services/sharing/lender.h"

#include "fs/os.h"

namespace headpond::services {

using fs::Shadow;

Lender::Lender(LeaseMeans& means)
    : means_(means),
      loans_(means),
      turns_(means.seats),
      marks_(means.copies.volume()),
      for_names_{means, loans_, turns_, marks_} {}

std::shared_ptr<Lender::Known> Lender::find(GlobalId id, bool is_inherited) {
  const std::lock_guard lock(mutex_);
  if (const auto found = known_.find(id); found != known_.end()) return found->second;
  const fs::Node node = is_inherited || means_.copies.is_own(id) ? means_.copies.find(id) : fs::Node::kNone;
  if (node == fs::Node::kNone) return nullptr;
  auto known = std::make_shared<Known>(Known{id, node});
  if (fs::Handle(means_.copies.volume(), node).is_directory())
    known->names = std::make_unique<NameLender>(for_names_, id, node);
  return known_[id] = known;
}

void Lender::restore() {
  std::vector<LeaseLog::Change> stale;
  const auto load = [&](char kind, const auto& take) {
    means_.log.for_each({&kind, 1}, [&](std::string_view key, std::string_view value) {
      Seat seat{};
      const Subject subject = Subject::of_key(key, seat);
      const std::shared_ptr<Known> known = find(subject.id);
      known ? take(*known, subject, seat, value) : stale.push_back({std::string(key), std::nullopt});
    });
  };
  load(Subject::kUser, [](Known& known, const Subject&, Seat seat, auto) { known.users.push_back(seat); });
  load(Subject::kLent, [&](Known& known, const Subject& subject, Seat seat, std::string_view entry) {
    if (subject.lease == Lease::kAttributes) return loans_.restore(known.attributes, seat, entry);
    if (known.names) known.names->restore(subject, seat, entry);
  });
  if (!stale.empty()) means_.log.write(stale);
  marks_.clear_others();

  const fs::Volume& volume = means_.copies.volume();
  for (const fs::Node node : fs::list_kept(volume)) {
    const std::shared_ptr<Known> known = find(fs::global_id(volume, node));
    if (!known) continue;
    if (fs::Handle(volume, node).inode->changed.get() == 0)  // A new root.
      fs::put_summary(means_.copies.session(), node, {fs::os::now(), fs::os::now()}, 0);
    if (known->names) known->names->publish_rights();
    publish_rights(*known);
  }
}

void Lender::inherit_root(const std::map<Seat, NameList>& names, const std::function<void()>& commit) {
  Known& root = *find(fs::kSharedRootId, true);
  for (const auto& [seat, its_names] : names) {
    for (const leases::Name& name : its_names) root.names->add_reader(name, seat);
  }
  root.names->publish_rights();
  publish_rights(root);
  commit();
}

void Lender::finish_first_loans() {
  for (const auto& [id, known] : known_) {
    if (!known->users.empty()) continue;
    means_.contents->on_first_loan(known->node, id);
    means_.file_locks->on_first_loan(known->node, id);
  }
}

void Lender::publish_rights(const Known& known, uint32_t more_lacks) {
  const uint32_t lacks = known.attributes.is_write    ? fs::kLacksAllAttributes
                         : known.attributes.is_lent() ? Shadow::kLacksAttributeChanges
                                                      : 0;
  fs::set_rights(means_.copies.session(), known.node, fs::kLacksAllAttributes, lacks | more_lacks);
}

template <typename Work>
void Lender::in_turn(Known& known, Deadline deadline, Work work) {
  const Turns::Turn turn(turns_, {known.id, Lease::kAttributes}, deadline);
  require(known.has_ended ? ENOENT : 0);
  try {
    work();
  } catch (...) {
    publish_rights(known);
    throw;
  }
  publish_rights(known);
}

// If the writer is lost, the attributes stay as they were before it had them.
void Lender::recall(Known& known, Right wanted, Seat spared, Deadline deadline) {
  const Subject subject{known.id, Lease::kAttributes};
  LeaseLoan& loan = known.attributes;
  if (loan.is_write) {
    const LeaseLoan::Hold writer = loan.holds.front();
    const Right kept = wanted == Right::kRead ? Right::kRead : Right::kNone;
    const auto given = loans_.recall(subject, writer, true, kept, deadline);
    if (given && given->was_held()) means_.copies.put_attributes(known.node, given->attributes());
    kept == Right::kRead ? loans_.lower_to_read(subject, loan) : loans_.drop(subject, loan, writer.seat);
  }
  if (wanted == Right::kWrite) loans_.recall_readers(subject, loan, spared, deadline);
}

void Lender::add_user(Known& known, Seat seat) {
  if (std::ranges::find(known.users, seat) != known.users.end()) return;
  if (known.users.empty() && known.id != fs::kSharedRootId) {
    if (const fs::Status error = fs::make_known(means_.copies.session(), known.node)) {
      known.has_ended = error == ENOENT;
      const std::lock_guard lock(mutex_);
      if (known.has_ended) known_.erase(known.id);
      throw LeaseRefusal{error};
    }
    means_.contents->on_first_loan(known.node, known.id);
    means_.file_locks->on_first_loan(known.node, known.id);
  }
  means_.note(Subject{known.id}.key(Subject::kUser, seat), "");
  known.users.push_back(seat);
}

// Requires the turn.
void Lender::lend_attributes(Known& known, Right right, const Applicant& applicant, leases::Grant& grant) {
  const Subject subject{known.id, Lease::kAttributes};
  recall(known, right, applicant.seat, applicant.deadline);
  if (applicant.seat == means_.seats.own()) return means_.graces.give(subject, applicant.inquiry);
  add_user(known, applicant.seat);
  means_.graces.wait_out(subject);
  publish_rights(known, right == Right::kWrite ? fs::kLacksAllAttributes : Shadow::kLacksAttributeChanges);
  leases::AttributeGrant granted;
  leases::Attributes& attributes = *granted.mutable_attributes();
  means_.copies.read_attributes(known.node, attributes);
  if (S_ISREG(attributes.mode())) attributes.set_contents(means_.contents->describe(known.node, known.id));
  granted.set_right(fs::raw(right));
  granted.set_serial(loans_.add(subject, known.attributes, applicant, right));
  *grant.mutable_attributes() = std::move(granted);
}

// Whoever looks a name up goes on to its inode, so that lease goes along if it takes no recall.
void Lender::lend_along(const Applicant& applicant, leases::Grant& grant) {
  if (grant.lease() != fs::raw(Lease::kName) || !grant.names(0).has_inode()) return;
  const std::shared_ptr<Known> known = find(to_id(grant.names(0).inode()));
  if (!known) return;
  const auto right = Right(grant.right());
  status_of([&] {
    in_turn(*known, deadline_in({}), [&] {
      const auto is_others = [&](const LeaseLoan::Hold& hold) { return hold.seat != applicant.seat; };
      if (known->attributes.is_write) return;
      if (right == Right::kWrite && std::ranges::any_of(known->attributes.holds, is_others)) return;
      lend_attributes(*known, right, applicant, grant);
    });
  });
}

leases::Grant Lender::lend(const Subject& subject, const Applicant& applicant) {
  const std::shared_ptr<Known> known = find(subject.id);
  require(known ? 0 : ENOENT);
  leases::Grant grant;
  const bool is_own = applicant.seat == means_.seats.own();
  if (subject.lease == Lease::kAttributes) {
    const Right right = applicant.need == Need::kRead ? Right::kRead : Right::kWrite;
    in_turn(*known, applicant.deadline, [&] { lend_attributes(*known, right, applicant, grant); });
  } else {
    require(known->names ? 0 : ENOTDIR);
    // Only a node that has had its attributes may ask, which keeps the directory from ending unseen.
    require(is_own || fs::is_known(fs::Handle(means_.copies.volume(), known->node)) ? 0 : ESTALE);
    subject.lease == Lease::kName ? known->names->lend_name(subject.name, applicant, grant)
                                  : known->names->lend_all(subject.lease, applicant, grant);
    if (!is_own) lend_along(applicant, grant);
  }
  if (!is_own) means_.log.sync();
  return grant;
}

void Lender::change(GlobalId id, Deadline deadline, const Leases::Change& change) {
  const std::shared_ptr<Known> known = find(id);
  require(known ? 0 : ENOENT);
  in_turn(*known, deadline, [&] {
    recall(*known, Right::kWrite, Seat::kNone, deadline);
    publish_rights(*known);
    change(known->node, known->users);
  });
}

void Lender::end(GlobalId id, Deadline deadline, const End& end, const std::function<void(fs::Node)>& free) {
  const std::shared_ptr<Known> known = find(id);
  require(known ? 0 : ENOENT);
  in_turn(*known, deadline, [&] {
    recall(*known, Right::kWrite, Seat::kNone, deadline);
    publish_rights(*known, fs::kLacksAllAttributes);
    if (!end(known->node, known->users)) return;
    if (known->names) known->names->forget(deadline);
    known->has_ended = true;
    std::vector<LeaseLog::Change> erasures;
    for (const Seat user : known->users)
      erasures.push_back({Subject{id}.key(Subject::kUser, user), std::nullopt});
    means_.log.write(erasures);
    free(known->node);
    const std::lock_guard lock(mutex_);
    known_.erase(id);
  });
}

}  // namespace headpond::services
