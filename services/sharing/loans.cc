#include "services/sharing/loans.h"

namespace headpond::services {
namespace {

// Each daemon of a seat has serials above those of the one before, whatever their clocks say.
uint64_t first_serial(LeaseLog& log) {
  constexpr std::string_view kKey = "a";
  constexpr unsigned kShift = 44;
  leases::Entry entry;
  log.for_each(
      kKey, [&](std::string_view, std::string_view value) { entry = parse_message<leases::Entry>(value); });
  entry.set_serial(entry.serial() + (uint64_t{1} << kShift));
  log.write({{std::string(kKey), entry.SerializeAsString()}});
  return entry.serial();
}

auto hold_of(LeaseLoan& loan, Seat seat) {
  return std::ranges::find(loan.holds, seat, &LeaseLoan::Hold::seat);
}

}  // namespace

void LeaseMeans::note(const std::string& key, const std::string& value, bool gives_back) {
  std::vector<LeaseLog::Change> changes;
  if (gives_back) changes.push_back({key, std::nullopt});  // The log's last pages are for writes that erase.
  changes.push_back({key, value});
  try {
    log.write(changes);
  } catch (const Failure&) {
    throw LeaseRefusal{ENOSPC};
  }
}

// The variable lets the checker of histories show that it finds a fault.
Loans::Loans(LeaseMeans& means)
    : means_(means),
      skips_recalls_(std::getenv("HEADPOND_TEST_NO_RECALL") != nullptr),
      serial_(first_serial(means.log)) {}

void Loans::write(const Subject& subject, const LeaseLoan::Hold& hold, bool is_write,
                  const std::string& value, bool gives_back) {
  leases::Entry entry;
  entry.set_ticket(hold.ticket);
  entry.set_serial(hold.serial);
  entry.set_is_write(is_write);
  entry.set_value(value);
  means_.note(subject.key(Subject::kLent, hold.seat), entry.SerializeAsString(), gives_back);
}

uint64_t Loans::add(const Subject& subject, LeaseLoan& loan, const Applicant& applicant, Right right,
                    std::string value) {
  const LeaseLoan::Hold hold{applicant.seat, applicant.ticket, ++serial_};
  write(subject, hold, right == Right::kWrite, value);
  if (const auto earlier = hold_of(loan, hold.seat); earlier != loan.holds.end()) {
    *earlier = hold;
  } else {
    loan.holds.push_back(hold);
    ++lent_;
  }
  loan.is_write = right == Right::kWrite;
  loan.value = std::move(value);
  ++granted_;
  return hold.serial;
}

void Loans::lower_to_read(const Subject& subject, LeaseLoan& loan) {
  write(subject, loan.holds.front(), false, "", true);
  loan.is_write = false;
  loan.value = std::string();
}

void Loans::drop(const Subject& subject, LeaseLoan& loan, Seat seat) {
  means_.log.write({{subject.key(Subject::kLent, seat), std::nullopt}});
  loan.holds.erase(hold_of(loan, seat));
  loan.is_write = false;
  loan.value = std::string();
  --lent_;
}

void Loans::drop_all(const Subject& subject, LeaseLoan& loan) {
  while (loan.is_lent()) drop(subject, loan, loan.holds.front().seat);
}

void Loans::restore(LeaseLoan& loan, Seat seat, std::string_view entry) {
  const auto stored = parse_message<leases::Entry>(entry);
  loan.holds.push_back({seat, stored.ticket(), stored.serial()});
  loan.is_write = stored.is_write();
  loan.value = stored.value();
  ++lent_;
}

std::optional<leases::Return> Loans::send(Seat seat, leases::Recall& recall, Deadline deadline) {
  if (skips_recalls_) return leases::Return();
  means_.log.sync();  // The holder may now forget what it gave back earlier.
  recall.set_serial(++serial_);
  try {
    auto given = means_.calls.call<leases::Return>(seat, kRecallMethod, recall, deadline);
    recalled_ += std::max(recall.names_size(), 1);
    return given;
  } catch (const SeatLost&) {
    return std::nullopt;
  }
}

std::optional<leases::Return> Loans::recall(const Subject& subject, const LeaseLoan::Hold& hold,
                                            bool is_write, Right kept, Deadline deadline) {
  leases::Recall recall;
  set_id(*recall.mutable_inode(), subject.id);
  recall.set_lease(fs::raw(subject.lease));
  recall.set_kept_right(fs::raw(kept));
  recall.add_tickets(hold.ticket);
  if (is_write) recall.set_write_serial(hold.serial);
  if (subject.lease == Lease::kName) recall.add_names()->set_text(subject.name);
  return send(hold.seat, recall, deadline);
}

std::optional<leases::Return> Loans::recall_names(GlobalId directory, Seat seat, std::span<const Held> names,
                                                  Deadline deadline) {
  leases::Recall recall;
  set_id(*recall.mutable_inode(), directory);
  recall.set_lease(fs::raw(Lease::kName));
  for (const Held held : names) {
    const LeaseLoan::Hold& hold = *hold_of(held->second, seat);
    leases::Name& name = *recall.add_names();
    name.set_text(held->first);
    recall.add_tickets(hold.ticket);
    if (!held->second.is_write) continue;
    name.set_serial(hold.serial);
    recall.set_kept_right(fs::raw(Right::kRead));
  }
  return send(seat, recall, deadline);
}

void Loans::recall_readers(const Subject& subject, LeaseLoan& loan, Seat spared, Deadline deadline) {
  std::map<Seat, LeaseLoan::Hold> holds;
  std::vector<Seat> seats;
  for (const LeaseLoan::Hold& hold : loan.holds) {
    if (hold.seat == spared) continue;
    holds[hold.seat] = hold;
    seats.push_back(hold.seat);
  }
  if (seats.empty()) return;
  std::mutex mutex;
  Seats::for_each(seats, [&](Seat seat) {
    recall(subject, holds.at(seat), false, Right::kNone, deadline);
    const std::lock_guard lock(mutex);
    drop(subject, loan, seat);
  });
}

}  // namespace headpond::services
