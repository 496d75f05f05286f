// Giving leases back. A recall may come twice, late, or ahead of its grant. Taking a right to read away is
// always safe, so only what is held to write is compared with the recall's serial.
#include "services/sharing/borrower.h"

namespace headpond::services {
namespace {

constexpr std::chrono::seconds kMaxWaitForGrant{1};

}  // namespace

// Waits for the grants that it takes back, so that they are of some use, and makes void those that do not
// come.
void Borrower::overtake(const leases::Recall& recall) {
  const GlobalId id = to_id(recall.inode());
  const auto lease = Lease(recall.lease());
  std::unique_lock lock(pending_mutex_);
  request_ended_.wait_for(lock, kMaxWaitForGrant, [&] {
    return std::ranges::none_of(recall.tickets(), [&](uint64_t ticket) { return pending_.contains(ticket); });
  });
  for (auto& [ticket, pending] : pending_) {
    if (lease == Lease::kAttributes) {
      if (copies_.home_of(pending.subject.id) == copies_.home_of(id))
        pending.attribute_recalls.emplace_back(id, recall.serial());
    } else if (pending.subject.id == id) {
      pending.names_recall = std::max(pending.names_recall, recall.serial());
      const auto is_asked = [name = &pending.subject.name](const leases::Name& one) {
        return one.text() == *name;
      };
      if (lease == Lease::kNames || std::ranges::any_of(recall.names(), is_asked))
        pending.own_recall = std::max(pending.own_recall, recall.serial());
    }
  }
}

leases::Return Borrower::give_back(const leases::Recall& recall) {
  const GlobalId id = to_id(recall.inode());
  const auto lease = Lease(recall.lease());
  overtake(recall);
  const bool is_one_name = recall.names_size() == 1;
  means_.graces.wait_out(is_one_name ? Subject{id, lease, recall.names(0).text()}
                                     : Subject{id, lease == Lease::kName ? Lease::kNames : lease});
  leases::Return given;
  {
    Shelf& shelf = shelf_of(id);
    const std::lock_guard lock(shelf.mutex);
    const fs::Node node = copies_.find(id);
    if (node == fs::Node::kNone || copies_.is_own(id)) return given;
    switch (lease) {
      case Lease::kAttributes: give_attributes(shelf, node, recall, given); break;
      case Lease::kName: give_each_name(shelf, node, recall, given); break;
      case Lease::kNames: give_all_names(shelf, node, recall, given); break;
      default:
        if (!is_newer(shelf, {id, Lease::kNames}, recall.serial())) lack(node, fs::Shadow::kLacksSummary);
    }
  }
  means_.log.sync();
  return given;
}

void Borrower::lack(fs::Node node, uint32_t flags) { fs::set_rights(copies_.session(), node, flags, flags); }

bool Borrower::is_newer(Shelf& shelf, const Subject& subject, uint64_t serial) {
  const auto written = shelf.written.find(subject);
  return written != shelf.written.end() && written->second.serial > serial;
}

// Requires that calls no longer have the right. Whether that lease ever came.
bool Borrower::surrender(Shelf& shelf, const Subject& subject, uint64_t serial) {
  const auto written = shelf.written.find(subject);
  if (written == shelf.written.end() || written->second.serial != serial) {
    note_written(shelf, subject, std::nullopt);
    return false;
  }
  if (written->second.is_held) note_written(shelf, subject, Written{serial, false});
  return true;
}

void Borrower::give_attributes(Shelf& shelf, fs::Node node, const leases::Recall& recall,
                               leases::Return& given) {
  const Subject subject{to_id(recall.inode()), Lease::kAttributes};
  if (is_newer(shelf, subject, recall.serial())) return;
  lack(node, Right(recall.kept_right()) == Right::kRead ? fs::Shadow::kLacksAttributeChanges
                                                        : fs::kLacksAllAttributes);
  given.set_was_held(surrender(shelf, subject, recall.write_serial()));
  if (given.was_held()) copies_.read_attributes(node, *given.mutable_attributes());
}

void Borrower::withdraw_older(Shelf& shelf, fs::Node node, const Subject& name, uint64_t serial) {
  if (is_newer(shelf, name, serial)) return;
  copies_.set_right(node, name.name, Right::kNone);
  note_written(shelf, name, std::nullopt);
  copies_.withdraw(node, name.name);
}

void Borrower::give_each_name(Shelf& shelf, fs::Node node, const leases::Recall& recall,
                              leases::Return& given) {
  const GlobalId id = to_id(recall.inode());
  if (is_newer(shelf, {id, Lease::kNames}, recall.serial())) return;
  const bool keeps = Right(recall.kept_right()) == Right::kRead;
  if (!keeps) lack(node, fs::kLacksAllNames);
  for (const leases::Name& name : recall.names()) {
    const Subject subject{id, Lease::kName, name.text()};
    if (!keeps) {
      withdraw_older(shelf, node, subject, recall.serial());
    } else if (!is_newer(shelf, subject, recall.serial())) {
      copies_.set_right(node, name.text(), Right::kNone);
      leases::Name value = copies_.read_name(node, name.text());
      if (surrender(shelf, subject, name.serial())) *given.add_names() = std::move(value);
    }
  }
  if (keeps) copies_.read_summary(node, *given.mutable_times());
}

void Borrower::give_all_names(Shelf& shelf, fs::Node node, const leases::Recall& recall,
                              leases::Return& given) {
  const Subject all{to_id(recall.inode()), Lease::kNames};
  if (is_newer(shelf, all, recall.serial())) return;
  if (Right(recall.kept_right()) == Right::kRead) {
    lack(node, fs::Shadow::kLacksNameChanges);
    given.set_was_held(surrender(shelf, all, recall.write_serial()));
    if (given.was_held()) copies_.read_names(node, *given.mutable_names());
    copies_.read_summary(node, *given.mutable_times());
    return;
  }
  lack(node, fs::kLacksAllNames);
  note_written(shelf, all, std::nullopt);
  for (std::string& name : fs::list_names(copies_.session(), node))
    withdraw_older(shelf, node, {all.id, Lease::kName, std::move(name)}, recall.serial());
}

void Borrower::disown_root(const std::function<void()>& redirect) {
  constexpr GlobalId kRoot = fs::kSharedRootId;
  Shelf& shelf = shelf_of(kRoot);
  const std::lock_guard lock(shelf.mutex);
  const fs::Node root = copies_.find(kRoot);
  copies_.clear_rights();
  // Reading a name waits for a call that is changing it.
  for (const auto& [subject, written] : shelf.written) {
    if (subject.id == kRoot && subject.lease == Lease::kName) copies_.read_name(root, subject.name);
  }
  lack(root, fs::kLacksAllAttributes | fs::kLacksAllNames);
  forget_written(shelf, kRoot);
  redirect();
  const std::lock_guard pending_lock(pending_mutex_);
  for (auto& [ticket, pending] : pending_) {
    if (pending.subject.id != kRoot) continue;
    pending.own_recall = pending.names_recall = UINT64_MAX;
    pending.attribute_recalls.emplace_back(kRoot, UINT64_MAX);
  }
}

void Borrower::drop_entries(fs::Node directory, GlobalId id) {
  Shelf& shelf = shelf_of(id);
  const std::lock_guard lock(shelf.mutex);
  if (is_newer(shelf, {id, Lease::kNames}, 0)) return;
  lack(directory, fs::kLacksAllNames);
  for (std::string& name : fs::list_names(copies_.session(), directory))
    withdraw_older(shelf, directory, {id, Lease::kName, std::move(name)}, 0);
}

}  // namespace headpond::services
