#include "services/sharing/name_lender.h"

#include "fs/finally.h"

namespace headpond::services {
namespace {

using fs::Shadow;

constexpr uint64_t kMaxLentNames = 1 << 18;  // Of one directory.
constexpr size_t kNamesPerRecall = 2048;
constexpr size_t kMaxHandedOverNames = 4096;
constexpr uint64_t kNever = UINT64_MAX;

bool wants_to_write(Need need, bool exists) { return !fs::meets(Right::kRead, need, exists); }

std::string as_value(const NameList& names) {
  leases::Names value;
  *value.mutable_names() = names;
  return value.SerializeAsString();
}

}  // namespace

void LentMarks::add(fs::Node directory, std::string_view name, int change) {
  const fs::NameTables tables(volume_, directory, name);
  const std::lock_guard lock(mutex_);
  const uint32_t count = counts_[tables.mark_index()] += change;
  tables.mark().set(count != 0 ? 1 : 0);
  if (count == 0) counts_.erase(tables.mark_index());
}

void LentMarks::clear_others() {
  const std::span marks = fs::NameTables::marks_of(volume_);
  for (size_t index = 0; index < marks.size(); ++index) {
    if (marks[index].get() != 0 && !counts_.contains(index)) marks[index].set(0);
  }
}

void NameLender::publish_rights(uint32_t more_lacks) {
  const std::lock_guard lock(mutex_);
  uint32_t flags = more_lacks;
  if (all_.is_write) flags |= fs::kLacksAllNames;
  if (all_.is_lent() || summary_.is_lent()) flags |= Shadow::kLacksNameChanges;
  if (!written_.empty()) flags |= Shadow::kLacksListing | Shadow::kLacksSummary;
  if (!names_.empty()) flags |= Shadow::kHasLentNames;
  constexpr uint32_t kMask = fs::kLacksAllNames | Shadow::kHasLentNames;
  const uint32_t before = fs::Handle(copies_.volume(), node_).shadow->flags.get() & kMask;
  if (before == flags) return;
  if ((before & ~flags & Shadow::kLacksSummary) != 0) fs::put_summary(copies_.session(), node_, {}, 0);
  fs::set_rights(copies_.session(), node_, kMask, flags);
}

void NameLender::restore(const Subject& subject, Seat seat, std::string_view entry) {
  if (subject.lease != Lease::kName)
    return loans_.restore(subject.lease == Lease::kNames ? all_ : summary_, seat, entry);
  const Loans::Held held = open_loan(subject.name);
  loans_.restore(held->second, seat, entry);
  if (held->second.is_write) written_.insert(held);
}

void NameLender::add_reader(const leases::Name& name, Seat seat) {
  copies_.put_name(node_, name);
  loans_.add({id_, Lease::kName, name.text()}, open_loan(name.text())->second, {seat}, Right::kRead);
}

// From now on calls here have only the right that the table gives them.
Loans::Held NameLender::open_loan(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = names_.try_emplace(name);
  if (is_new) {
    copies_.set_right(node_, name, Right::kNone);
    means_.marks.add(node_, name, 1);
  }
  return &*place;
}

void NameLender::close_loan(Loans::Held held) {
  if (held->second.is_lent()) return;
  const std::lock_guard lock(mutex_);
  means_.marks.add(node_, held->first, -1);
  names_.erase(names_.find(held->first));
}

// Its holder keeps the entries, to read, and so can give them again if the reply is lost.
void NameLender::take_back_all_written(Deadline deadline) {
  if (!all_.is_write) return;
  const Subject subject{id_, Lease::kNames};
  const auto given = loans_.recall(subject, all_.holds.front(), true, Right::kRead, deadline);
  if (!given) throw LeaseRefusal{kGoneWithNode};
  const auto lent = parse_message<leases::Names>(all_.value);
  // A daemon that died may have left some.
  for (const std::string& name : fs::list_names(copies_.session(), node_)) copies_.withdraw(node_, name);
  for (const leases::Name& name : given->was_held() ? given->names() : lent.names())
    copies_.put_name(node_, name);
  require(fs::put_summary(copies_.session(), node_, to_times(given->times()), std::nullopt));
  loans_.lower_to_read(subject, all_);
  const std::lock_guard lock(mutex_);
  if (needed_streak_ < kNever / 8) needed_streak_ *= 8;
}

void NameLender::take_back_written(Seat seat, std::span<const Loans::Held> names, Deadline deadline) {
  const auto given = loans_.recall_names(id_, seat, names, deadline);
  if (given) require(fs::put_summary(copies_.session(), node_, to_times(given->times()), std::nullopt));
  int next = 0;  // They come in order.
  for (const Loans::Held held : names) {
    auto& [name, loan] = *held;
    if (given && next < given->names_size() && given->names(next).text() == name) {
      copies_.put_name(node_, given->names(next++));
    } else {
      const leases::Name lent = parse_message<leases::Names>(loan.value).names(0);
      copies_.put_name(node_, given ? lent : Copies::lost_name(name, lent.type(), loan.holds.front().serial));
    }
    loans_.lower_to_read({id_, Lease::kName, name}, loan);
    const std::lock_guard lock(mutex_);
    written_.erase(held);
  }
}

// Requires the turn on all names. Those to write first become ones to read.
void NameLender::recall_each_name(bool written, Deadline deadline) {
  if (written && written_.empty()) return;
  std::map<Seat, std::vector<Loans::Held>> by_seat;
  if (written) {
    for (const Loans::Held held : written_) by_seat[held->second.holds.front().seat].push_back(held);
  } else {
    for (auto& held : names_) {
      if (held.second.is_write) continue;
      for (const LeaseLoan::Hold& hold : held.second.holds) by_seat[hold.seat].push_back(&held);
    }
  }
  std::vector<Seat> seats;
  seats.reserve(by_seat.size());
  for (const auto& [seat, names] : by_seat) seats.push_back(seat);
  std::vector<std::pair<Seat, std::span<const Loans::Held>>> returned;
  std::mutex mutex;
  const fs::Status status = status_of([&] {
    Seats::for_each(seats, [&](Seat seat) {
      for (std::span<const Loans::Held> rest = by_seat.at(seat); !rest.empty();) {
        const auto batch = rest.first(std::min(rest.size(), kNamesPerRecall));
        rest = rest.subspan(batch.size());
        if (written) {
          take_back_written(seat, batch, deadline);
        } else {
          loans_.recall_names(id_, seat, batch, deadline);
          const std::lock_guard lock(mutex);
          returned.emplace_back(seat, batch);
        }
      }
    });
  });
  for (const auto& [seat, batch] : returned) {
    for (const Loans::Held held : batch) {
      loans_.drop({id_, Lease::kName, held->first}, held->second, seat);
      close_loan(held);
    }
  }
  require(status);
}

void NameLender::recall_overviews(Deadline deadline) {
  loans_.recall_readers({id_, Lease::kNames}, all_, Seat::kNone, deadline);
  loans_.recall_readers({id_, Lease::kSummary}, summary_, Seat::kNone, deadline);
}

// A directory that two nodes have changed is never handed over, so it cannot bounce between them.
void NameLender::note_visit(const Applicant& applicant, bool writes) {
  const std::lock_guard lock(mutex_);
  if (applicant.seat == last_writer_) {
    streak_ += writes ? 1 : 0;
    return;
  }
  streak_ = 0;
  if (!writes) return;
  if (last_writer_ != Seat::kNone) needed_streak_ = kNever;
  if (!is_own(applicant)) last_writer_ = applicant.seat;
}

// Then all are recalled. Each takes room in the log, even for a file that is long gone, so a small pool lends
// fewer.
bool NameLender::is_crowded() const {
  return names_.size() >= std::min(kMaxLentNames, fs::name_slots(copies_.volume().size_bytes()));
}

// Requires the turn on all names. Without replicas the directory would be lost with its holder, so then it
// must have nothing of other nodes' in it.
bool NameLender::may_hand_over(const Applicant& applicant) {
  recall_each_name(true, applicant.deadline);
  const std::vector<std::string> names = fs::list_names(copies_.session(), node_, kMaxHandedOverNames);
  const auto is_applicants = [&](const std::string& name) {
    return to_id(copies_.read_name(node_, name).inode()).home() == applicant.seat;
  };
  if (names.size() < kMaxHandedOverNames &&
      (copies_.volume().replicated() || std::ranges::all_of(names, is_applicants))) {
    return true;
  }
  const std::lock_guard lock(mutex_);
  needed_streak_ = kNever;
  return false;
}

bool NameLender::try_lend_name(const std::string& name, const Applicant& applicant, bool has_all,
                               leases::Grant& grant) {
  require(has_ended_ ? ENOENT : 0);
  if (all_.is_write) return false;
  const Subject subject{id_, Lease::kName, name};
  if (!is_own(applicant)) means_.common.graces.wait_out(subject);
  const Loans::Held held = open_loan(name);
  LeaseLoan& loan = held->second;
  const fs::Finally tidy{[&] {
    close_loan(held);
    publish_rights();
  }};
  if (loan.is_write) take_back_written(loan.holds.front().seat, {&held, 1}, applicant.deadline);
  copies_.set_right(node_, name, Right::kRead);
  publish_rights();
  const leases::Name& value = *grant.add_names() = copies_.read_name(node_, name);
  const bool writes = wants_to_write(applicant.need, value.has_inode());
  if (writes) {
    if (!has_all && (all_.is_lent() || summary_.is_lent())) return false;
    if (has_all) recall_overviews(applicant.deadline);
    loans_.recall_readers(subject, loan, applicant.seat, applicant.deadline);
  }
  note_visit(applicant, writes);
  if (is_own(applicant)) {
    if (!loan.is_lent()) copies_.set_right(node_, name, Right::kWrite);
    means_.common.graces.give(subject, applicant.inquiry);
    return true;
  }
  const Right right = writes ? Right::kWrite : Right::kRead;
  grant.set_lease(fs::raw(Lease::kName));
  grant.set_right(fs::raw(right));
  grant.set_serial(loans_.add(subject, loan, applicant, right, writes ? as_value(grant.names()) : ""));
  if (!writes) return true;
  {
    const std::lock_guard lock(mutex_);
    written_.insert(held);
  }
  publish_rights();
  copies_.set_right(node_, name, Right::kNone);
  copies_.withdraw(node_, name);
  return true;
}

void NameLender::lend_name(const std::string& name, const Applicant& applicant, leases::Grant& grant) {
  std::unique_lock lock(mutex_);
  const bool was_crowded = is_crowded();
  const bool is_earned = applicant.seat == last_writer_ && streak_ >= needed_streak_ &&
                         applicant.need != Need::kRead && id_ != fs::kSharedRootId;
  lock.unlock();
  bool lacks_room = false;  // Which the names of files that are long gone may take up.
  if (!was_crowded && !is_earned) {
    const Turns::Turn turn(means_.turns, {id_, Lease::kName, name}, applicant.deadline);
    try {
      if (try_lend_name(name, applicant, false, grant)) return;
    } catch (const LeaseRefusal& refusal) {
      if (refusal.error != ENOSPC) throw;
      lacks_room = true;
    }
    grant.Clear();
  }
  const Subject all{id_, Lease::kNames};
  const Turns::Turn turn(means_.turns, all, applicant.deadline);
  require(has_ended_ ? ENOENT : 0);
  const fs::Finally tidy{[&] { publish_rights(); }};
  take_back_all_written(applicant.deadline);
  if (is_earned && may_hand_over(applicant)) {
    means_.common.graces.wait_out(all);
    publish_rights(Shadow::kLacksNameChanges);
    return grant_all(Lease::kNames, Right::kWrite, applicant, grant);
  }
  if (lacks_room || is_crowded()) {
    // A home that has no room for all the entries may still serve this one.
    const fs::Status status = status_of([&] { recall_each_name(true, applicant.deadline); });
    require(status == ENOSPC ? 0 : status);
    recall_each_name(false, applicant.deadline);
  }
  try_lend_name(name, applicant, true, grant);
}

// Requires that no name is lent to write. For another node, also that calls here change none.
void NameLender::grant_all(Lease lease, Right right, const Applicant& applicant, leases::Grant& grant) {
  const Subject subject{id_, lease};
  const bool writes = right == Right::kWrite;
  if (writes) {
    recall_each_name(false, applicant.deadline);
    recall_overviews(applicant.deadline);
  }
  if (is_own(applicant)) return means_.common.graces.give({id_, Lease::kNames}, applicant.inquiry);
  if (lease == Lease::kNames) copies_.read_names(node_, *grant.mutable_names());
  grant.set_subdirectories(copies_.read_summary(node_, *grant.mutable_times()));
  grant.set_lease(fs::raw(lease));
  grant.set_right(fs::raw(right));
  grant.set_serial(loans_.add(subject, lease == Lease::kNames ? all_ : summary_, applicant, right,
                              writes ? as_value(grant.names()) : ""));
  if (!writes) return;
  publish_rights();
  for (const leases::Name& name : grant.names()) copies_.withdraw(node_, name.text());
  const std::lock_guard lock(mutex_);
  streak_ = 0;
}

void NameLender::lend_all(Lease lease, const Applicant& applicant, leases::Grant& grant) {
  const Subject all{id_, Lease::kNames};
  const Turns::Turn turn(means_.turns, all, applicant.deadline);
  require(has_ended_ ? ENOENT : 0);
  const fs::Finally tidy{[&] { publish_rights(); }};
  take_back_all_written(applicant.deadline);
  recall_each_name(true, applicant.deadline);
  note_visit(applicant, false);
  if (!is_own(applicant)) {
    means_.common.graces.wait_out(all);
    publish_rights(Shadow::kLacksNameChanges);
  }
  const bool writes = lease == Lease::kNames && applicant.need == Need::kToRemove &&
                      fs::list_names(copies_.session(), node_, 1).empty();
  grant_all(lease, writes ? Right::kWrite : Right::kRead, applicant, grant);
}

void NameLender::forget(Deadline deadline) {
  const Turns::Turn turn(means_.turns, {id_, Lease::kNames}, deadline);
  has_ended_ = true;
  written_.clear();
  loans_.drop_all({id_, Lease::kNames}, all_);
  loans_.drop_all({id_, Lease::kSummary}, summary_);
  while (!names_.empty()) {
    const Loans::Held held = &*names_.begin();
    loans_.drop_all({id_, Lease::kName, held->first}, held->second);
    close_loan(held);
  }
}

}  // namespace headpond::services
