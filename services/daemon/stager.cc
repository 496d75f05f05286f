#include "services/daemon/stager.h"

#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <climits>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/buffer/routes.h"
#include "services/daemon/log.h"
#include "services/staging/host_store.h"

namespace headpond::services {
namespace {

constexpr auto kCheckPeriod = std::chrono::milliseconds(50);

// The same when a kept pool is opened again under another name.
std::string identity_of(const fs::Volume& volume, const Record& record) {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  struct statfs described {};
  volume.describe(described);
  const uint64_t epoch = record.replication.epoch;
  return fmt::format("{}:{}{}", name, std::bit_cast<uint64_t>(described.f_fsid),
                     epoch == 0 ? "" : fmt::format(":{}", epoch));
}

// A volume with replicas is a job at least with its stand-ins, whose deliveries it must never replace.
std::string job_of(const Record& record) {
  const uint64_t volume = record.replication.volume;
  return record.job.empty() && volume != 0 ? fmt::format("volume {}", volume) : record.job;
}

void add_outcome(const TransferStatus& status, Reply& reply) {
  reply.totals += status.totals;
  reply.transfers.push_back(status);
  if (status.error.empty()) return;
  reply.exit_status = kExitStaging;
  reply.message.append(reply.message.empty() ? "" : "\n").append(status.error);
}

void wait_for_end(const Transfer& transfer, const Caller& caller = {}) {
  while (!transfer.wait_for_end(kCheckPeriod)) {
    if (caller.show_progress) caller.show_progress(transfer.status());
  }
}

[[noreturn]] void no_such_transfer(uint64_t id) {
  throw Failure(fmt::format("there is no transfer {}\nTo see those there are: headpond stage status", id));
}

}  // namespace

Stager::Stager(fs::Volume& volume, fs::Holder holder, Home home, const Record& record, bool is_first,
               Meter& meter, const MakeSpread& make_spread, const std::optional<SharedStaging::Tree>& tree)
    : home_(std::move(home)),
      host_(std::make_unique<HostStore>(record.mount)),
      volume_(make_volume_store(volume, holder, record.mount,
                                [this](fs::Node node, bool find_writer, Store::Version& version) {
                                  return shared_ ? shared_->amend(node, find_writer, version) : 0;
                                })),
      ledger_(is_first),
      throttle_(record.bandwidth),
      predecessors_(record.failover.predecessors),
      job_{digest(job_of(record), 8), digest(identity_of(volume, record), 8), record.started_ns,
           [this](const std::string& node) {
             const std::lock_guard lock(predecessors_mutex_);
             return std::ranges::count(predecessors_, node) != 0;
           }},
      means_{*host_,
             *volume_,
             ledger_,
             throttle_,
             meter,
             identity_of(volume, record),
             job_of(record).empty() ? nullptr : &job_} {
  const std::lock_guard lock(mutex_);
  means_.missed_group = record.group.is_wanted() && !make_spread;
  if (tree) {
    shared_ = SharedStaging::open({*tree, volume, *host_, *volume_, ledger_, throttle_, meter});
    means_.shared = shared_.get();
  }
  if (make_spread) {
    spread_ = make_spread(
        {*host_, *volume_, ledger_, means_.identity, job_, std::bind_front(&Stager::run_for_peer, this)});
    means_.spread = spread_.get();
  }
  for (SavedTransfer& saved : home_.read_transfers()) {
    last_id_ = saved.status.id;
    Entry& entry = entries_[last_id_] = {std::move(saved), nullptr, true};
    if (!entry.status.has_ended()) launch(last_id_, entry);
  }
}

std::vector<Route> Stager::run(Order order, const Caller& caller, Reply& reply, Spread::Work work) {
  if (order.stage_in.empty() && order.stage_out.empty()) return {};
  std::unique_lock lock(mutex_);
  const uint64_t id = ++last_id_;
  const auto transfer = std::make_shared<Transfer>(
      means_, id, std::move(order),
      Transfer::Manner{.measures = caller.show_progress != nullptr, .work = std::move(work)});
  entries_[id].transfer = transfer;
  if (cancelled_) transfer->cancel(false);
  lock.unlock();

  while (!transfer->wait_for_end(kCheckPeriod)) {
    if (caller.has_gone()) transfer->cancel(caller.will_resume());
    if (caller.show_progress) caller.show_progress(transfer->status());
  }
  lock.lock();
  entries_.erase(id);
  add_outcome(transfer->status(), reply);
  reply.would_copy = transfer->would_copy();
  return transfer->failed_stage_out();
}

void Stager::run_for_peer(Order order, Spread::Work work, const Spread::Watcher& watcher) {
  Reply unheard;
  if (watcher.is_owed) {  // It goes on if the peer falls silent.
    const uint64_t id = start(std::move(order), std::move(work)).id;
    for (const auto transfer = transfer_of(id); transfer && !transfer->wait_for_end(kCheckPeriod);) {
      if (watcher.cancelled && !watcher.will_resume) cancel({id}, unheard);
      watcher.show(transfer->status().totals);
    }
    return;
  }
  const Caller peer{[&] { return watcher.cancelled.load(); },
                    [&](const TransferStatus& status) { watcher.show(status.totals); },
                    [&] { return watcher.will_resume.load(); }};
  const uint64_t since = next_id();
  forgive(saved_by(order, run(order, peer, unheard, std::move(work))), since);
}

TransferStatus Stager::start(Order order, Spread::Work work) {
  if (order.options.keep != 0 && is_shared(order.stage_out.at(0)))
    throw Failure(fmt::format("{}\nLeave it out, and remove old checkpoints yourself.", Transfer::kNoKeeping),
                  kExitUsage);
  const std::lock_guard lock(mutex_);
  Entry entry{{.order = std::move(order)}, nullptr, true};
  const uint64_t id = ++last_id_;
  launch(id, entry, std::move(work));
  const Entry& added = entries_[id] = std::move(entry);
  save();
  return added.status;
}

// Requires the mutex.
void Stager::launch(uint64_t id, Entry& entry, Spread::Work work) {
  entry.on_all_nodes = entry.order.options.reach == Reach::kAllNodes;
  const bool queues = !entry.order.options.watch && !work;  // Nodes would wait for each other's turns.
  const bool watches = entry.order.options.watch;
  entry.transfer = std::make_shared<Transfer>(
      means_, id, entry.order,
      Transfer::Manner{!watches, queues ? &turns_ : nullptr, [this, id] { note_end(id); }, std::move(work)});
  if (cancelled_) entry.transfer->cancel(false);
  entry.status = entry.transfer->status();
  entry.status.state = watches ? TransferState::kWatching : TransferState::kRunning;
}

// The transfer's own thread calls it, and so does whoever needs to be sure that it has been done.
void Stager::note_end(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || !found->second.in_background || found->second.status.has_ended()) return;
  Entry& entry = found->second;
  entry.status = entry.transfer->status();
  entry.ended_after = last_id_;
  const auto is_saved = saved_by(entry.order, entry.transfer->failed_stage_out());
  for (auto& [earlier_id, earlier] : entries_) {
    if (earlier_id < id && earlier.status.has_ended() && earlier.ended_after < id)
      std::erase_if(earlier.order.stage_out, is_saved);
  }
  entry.order.stage_in.clear();
  entry.order.stage_out = entry.told ? std::vector<Route>() : entry.transfer->failed_stage_out();
  entry.order.options.watch = false;
  entry.order.options.reach = Reach::kHere;  // A buffer owes only its own files.
  if (entry.status.state == TransferState::kFailed) write_log(entry.status.error);
  save();
}

// Requires the mutex.
void Stager::save() {
  SavedTransfers saved;
  size_t surplus = std::max(entries_.size(), kMaxRemembered) - kMaxRemembered;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto at = next++;
    Entry& entry = at->second;
    if (!entry.in_background) continue;
    // Its thread may be waiting for the mutex, or be this one, so it is joined elsewhere.
    if (entry.status.has_ended() && entry.transfer)
      std::thread([ended = std::move(entry.transfer)] {}).detach();
    if (surplus > 0 && entry.status.has_ended() && entry.order.stage_out.empty() &&
        (entry.told || entry.status.error.empty())) {
      --surplus;
      entries_.erase(at);
    } else {
      saved.push_back(entry);
    }
  }
  try {
    home_.write_transfers(saved);
  } catch (const Failure& failure) {
    write_log(failure.what());  // This daemon still knows.
  }
}

// Null if it has ended in the background.
std::shared_ptr<Transfer> Stager::transfer_of(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) no_such_transfer(id);
  return found->second.transfer;
}

TransferStatus Stager::await(uint64_t id, const Caller& caller) {
  const std::shared_ptr<Transfer> transfer = transfer_of(id);
  if (!transfer) return statuses({id})[0];
  const uint64_t ticket = transfer->hurry();
  while (!transfer->wait_for_pass(ticket, kCheckPeriod) && !caller.has_gone()) {
    if (caller.show_progress) caller.show_progress(transfer->status());
  }
  TransferStatus status = transfer->status();
  if (status.has_ended()) note_end(id);
  return status;
}

void Stager::wait(std::vector<uint64_t> ids, const Caller& caller, Reply& reply) {
  if (ids.empty()) {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, entry] : entries_) {
      if (entry.in_background && !entry.told) ids.push_back(id);
    }
  } else {
    statuses(ids);  // A wrong id is refused before any wait.
  }
  for (const uint64_t id : ids) add_outcome(await(id, caller), reply);
  if (caller.has_gone()) return;
  const std::lock_guard lock(mutex_);
  for (const TransferStatus& status : reply.transfers) {
    const auto found = entries_.find(status.id);
    if (found != entries_.end() && status.has_ended()) found->second.told = true;
  }
  save();
}

void Stager::cancel(const std::vector<uint64_t>& ids, Reply& reply) {
  statuses(ids);
  std::vector<std::shared_ptr<Transfer>> transfers;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [id, entry] : entries_) {
      if (std::ranges::count(ids, id) == 0) continue;
      entry.told = true;
      if (entry.status.has_ended()) entry.order = {};
      if (entry.transfer) transfers.emplace_back(entry.transfer)->cancel(false);
    }
    save();
  }
  for (const std::shared_ptr<Transfer>& transfer : transfers) {
    wait_for_end(*transfer);
    note_end(reply.transfers.emplace_back(transfer->status()).id);
  }
}

std::vector<TransferStatus> Stager::statuses(const std::vector<uint64_t>& ids) const {
  const auto status_of = [](const Entry& entry) {
    return entry.transfer ? entry.transfer->status() : entry.status;
  };
  const std::lock_guard lock(mutex_);
  std::vector<TransferStatus> found;
  for (const uint64_t id : ids) {
    if (!entries_.contains(id)) no_such_transfer(id);
    found.push_back(status_of(entries_.at(id)));
  }
  if (!ids.empty()) return found;
  for (const auto& [id, entry] : entries_) found.push_back(status_of(entry));
  return found;
}

std::vector<TransferStatus> Stager::running() const {
  std::vector<TransferStatus> found = statuses({});
  std::erase_if(found, [](const TransferStatus& status) { return status.has_ended(); });
  return found;
}

std::vector<Route> Stager::conclude(bool with_shared, const Caller& caller, Reply& reply) {
  const auto is_for_later = [&](const Order& order) {
    return !with_shared && std::ranges::any_of(order.stage_out, std::bind_front(&Stager::is_shared, this));
  };
  std::unique_lock lock(mutex_);
  std::map<uint64_t, std::shared_ptr<Transfer>> transfers;
  for (const auto& [id, entry] : entries_) {
    if (!entry.transfer) continue;
    const Order& order = entry.transfer->order();
    if (order.options.watch && is_for_later(order)) continue;
    const bool comes_in = order.stage_out.empty() && (!spread_ || spread_->ends_here(order));
    if (order.options.watch || comes_in) entry.transfer->cancel(order.options.watch);
    transfers[id] = entry.transfer;
  }
  lock.unlock();
  for (const auto& [id, transfer] : transfers) {
    wait_for_end(*transfer, caller);
    note_end(id);
  }

  lock.lock();
  std::map<uint64_t, Order> owed;
  for (auto& [id, entry] : entries_) {
    // A watch that goes on must not be run again, even if its source leads elsewhere by now.
    if (entry.order.options.watch || is_for_later(entry.order)) continue;
    // Trying again here cannot mend what failed on other nodes.
    if (entry.on_all_nodes && !entry.order.stage_out.empty() && !std::exchange(entry.told, true))
      add_outcome(entry.status, reply);
    // A wrong source that the user has heard of is no data to lose.
    if (entry.told)
      std::erase_if(entry.order.stage_out, [&](const Route& one) { return !buffer_has(one.source); });
    if (!entry.order.stage_out.empty()) owed[id] = entry.order;
  }
  lock.unlock();
  std::vector<Route> all_failed;
  for (const auto& [id, order] : owed) {
    const std::vector<Route> failed = run(order, caller, reply);
    all_failed.insert(all_failed.end(), failed.begin(), failed.end());
    const std::lock_guard again(mutex_);
    if (entries_.contains(id)) entries_.at(id).order.stage_out = failed;
    save();
  }
  return all_failed;
}

uint64_t Stager::next_id() const {
  const std::lock_guard lock(mutex_);
  return last_id_ + 1;
}

void Stager::forgive(const std::function<bool(const Route&)>& is_saved, uint64_t since) {
  const std::lock_guard lock(mutex_);
  size_t count = 0;
  for (auto& [id, entry] : entries_) {
    if (entry.status.has_ended() && entry.ended_after < since)
      count += std::erase_if(entry.order.stage_out, is_saved);
  }
  if (count > 0) save();
}

void Stager::cancel_all() {
  std::vector<std::shared_ptr<Transfer>> transfers;
  {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    for (const auto& [id, entry] : entries_) {
      if (entry.transfer) transfers.emplace_back(entry.transfer)->cancel(false);
    }
  }
  for (const std::shared_ptr<Transfer>& transfer : transfers) wait_for_end(*transfer);
  if (spread_) spread_->close();
  if (shared_) shared_->close();
}

void Stager::succeed(const std::vector<std::string>& marks) {
  const std::lock_guard lock(predecessors_mutex_);
  predecessors_ = marks;
}

bool Stager::is_shared(const Route& route_out) const {
  return shared_ && leads_into_shared_tree(*volume_, route_out.source);
}

bool Stager::buffer_has(const std::string& path) {
  const Result<Store::Handle> root = volume_->open_path(".", false);
  if (!root) return true;
  const Opened opened(*volume_, *root);
  struct stat found {};
  return volume_->stat(*root, path, found) != ENOENT;
}

bool Stager::may_have_data_for(const std::string& path) {
  if (!shared_ || !leads_into_shared_tree(*volume_, path)) return buffer_has(path);
  return !is_shared_tree_empty(*volume_);
}

}  // namespace headpond::services
