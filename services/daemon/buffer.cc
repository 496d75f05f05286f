#include "services/daemon/buffer.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <future>

#include "fs/retention.h"
#include "fs/sharing.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/mount_point.h"
#include "services/buffer/routes.h"
#include "services/daemon/log.h"
#include "services/failover/seat_watch.h"
#include "services/persistent/placing.h"
#include "services/persistent/serving.h"
#include "services/replication/plan.h"
#include "services/sharing/agreement.h"
#include "services/sharing/seats/departure.h"

namespace headpond::services {
namespace {

// The kernel's major numbers have 12 bits, and drivers get none above 511.
constexpr unsigned kUnusedMajor = 0xfff;
constexpr size_t kMaxRetryLines = 10;

const char* name_of(fs::Medium medium) {
  switch (medium) {
    case fs::Medium::kDram: return "dram";
    case fs::Medium::kFile: return "file";
    case fs::Medium::kFsDax: return "fsdax";
    case fs::Medium::kDevDax: return "devdax";
  }
  return "unknown";
}

void append(std::vector<Route>& routes, const std::vector<Route>& more) {
  routes.insert(routes.end(), more.begin(), more.end());
}

bool is_kept(const Record& record) { return !record.failed_stage_out.empty() || record.failover.kept; }
bool ends_when_unused(const Record& record) { return record.ends_with_users && !is_kept(record); }

std::string how_to_retry(const std::string& name, const std::vector<Route>& failed) {
  std::string text = fmt::format("\nThe buffer {} is kept with its data. Mend the cause", name);
  if (failed.size() > kMaxRetryLines || std::ranges::any_of(failed, &Route::into)) {
    text += ", then run:\n  headpond stop " + name;
  } else {
    text += ", or pick another destination, then run:";
    for (const Route& route : failed) {
      text += fmt::format("\n  headpond stage out --buffer {} {} {}", name,
                          shell_quote((route.source.starts_with('-') ? "./" : "") + route.source),
                          shell_quote(route.destination));
    }
  }
  return text + fmt::format(
                    "\nTo look inside: headpond exec {0} -- sh -c 'ls -R \"$HEADPOND_DIR\"'"
                    "\nTo give the data up: headpond stop --discard {0}",
                    name);
}

}  // namespace

std::string remove_buffer(const Home& home, const Record& record, fs::Pool* pool) {
  std::string error;
  if (pool != nullptr && pool->close(error)) error.clear();
  restore_mount_point(record);
  remove_replicas(record.replication);
  remove_spill(record.spill);
  if (const std::string more = stop_beside(home, record); !more.empty())
    error += (error.empty() ? "" : "\n") + more;
  if (!record.failover.host.empty()) unlink(record.pool.c_str());
  home.remove();
  return error;
}

Buffer::Buffer(Home home, Record record, fs::Pool& pool, bool is_new, std::string& notes)
    : home_(std::move(home)),
      mount_path_(record.mount),
      pool_(pool),
      holder_(pool.volume()),
      meter_(home_.path() + "/usage"),
      record_(std::move(record)) {
  const bool is_stand_in = !record_.failover.host.empty();
  serve_metrics(is_new, notes);
  try {
    start_answering();
    keeps_seat_ = is_new && !is_stand_in && sharing_ && sharing_->seats().own() != Seat::kNone;
    if (is_new && !is_stand_in && sharing_)  // Making the tree is no program's work.
      update_record([this](Record& record) { record.changes_after_stage_in = changes(); });
    if (!is_stand_in) join_group(is_new);
    mount(notes);
    housekeeper_.emplace(pool_, meter_);
    if (!is_stand_in) {
      start_services(is_new, notes);
      return;
    }
  } catch (const std::exception&) {
    stop_answering();
    throw;
  }
  // A transport takes longer to start than all the rest, and the lost node's files can be used without it.
  std::thread([this, is_new] {
    try {
      std::string unheard;
      join_group(is_new);
      start_services(is_new, unheard);
    } catch (const std::exception& error) {
      write_log(error.what());
      _exit(kExitFailure);
    }
  }).detach();
}

// A pool that has had a shared tree or a cold tier keeps it.
void Buffer::start_answering() {
  fs::Volume& volume = pool_.volume();
  spill_ = Spill::open(volume, record_.spill);
  const bool is_shared = fs::has_shared_tree(volume);
  if (!spill_ && !is_shared) return;
  // What the shared tree starts from may have been spilled, and programs may be asking already.
  std::promise<void> opened;
  const auto shared = [this, is_open = opened.get_future().share()](Inquiry& inquiry) {
    is_open.wait();
    return sharing_ ? sharing_->answer(inquiry) : EIO;
  };
  const auto spilled = [this](Inquiry& inquiry) { return spill_ ? spill_->answer(inquiry) : EIO; };
  receptionist_.emplace(volume, Receptionist::Answers{shared, shared, shared, spilled});
  if (is_shared && !record_.shared) update_record(plan_sharing);
  if (is_shared) sharing_.emplace(volume, holder_.get(), record_);
  opened.set_value();
}

// Calls that wait for another node must end before the mount can, and those of the mount before the answers.
void Buffer::stop_answering() {
  if (sharing_) sharing_->end_waiting();
  mount_.reset();
  if (sharing_) sharing_->stop();
  if (spill_) spill_->close();
  receptionist_.reset();
}

void Buffer::start_services(bool is_new, std::string& notes) {
  const Stager::MakeSpread among_nodes = [this](Spread::Means means) {
    means.run = [this, run = means.run](Order order, Spread::Work work, const Spread::Watcher& watcher) {
      if (replication_ && replication_->is_fenced())
        throw Failure("it has been declared lost, so its files are out of date");
      run(std::move(order), std::move(work), watcher);
    };
    return make_spread(*group_, std::move(means), [this] { housekeeper_->expect_allocation(); });
  };
  std::optional<SharedStaging::Tree> tree;
  if (sharing_) {
    tree.emplace(SharedStaging::Tree{*sharing_, group_ ? group_->derive_key("staging") : "",
                                     [this] { return changes(); }, arrivals_,
                                     [this] { housekeeper_->expect_allocation(); }});
  }
  stager_.emplace(pool_.volume(), holder_.get(), home_, record_, is_new, meter_,
                  group_ ? among_nodes : nullptr, tree);
  if (replication_) {
    failover_.emplace(
        BufferParts{home_, pool_.volume(), *group_, *replication_, *stager_,
                    [this] { return this->record(); }, std::bind_front(&Buffer::update_record, this),
                    [this] { return changes(); }, sharing_ ? &sharing_->seats() : nullptr},
        notes);
  }
  if (sharing_) prepare_shared_end();
  started_.count_down();
}

void Buffer::join_group(bool is_new) {
  GroupPlan plan = record().group;
  plan.is_shared = sharing_.has_value();
  try {
    if (plan.is_wanted()) announce_sharing(group_.emplace(plan, home_.path()), plan.is_shared);
  } catch (const std::exception& error) {
    const bool is_needed = !plan.optional || dynamic_cast<const OtherTerms*>(&error) != nullptr;
    // A daemon that starts again has data to save. But without its chain it could acknowledge no sync.
    if (is_needed && (is_new || record_.replication.replicas > 0)) throw;
    write_log(std::string("going on without a group: ") + error.what());
  }
  if (record_.replication.replicas > 0 && group_)
    replication_.emplace(pool_.volume(), record_.replication, home_.path(), *group_);
  if (sharing_ && replication_)
    sharing_->log().skip_syncs_while([this] { return replication_->has_no_replica(); });
  if (sharing_) sharing_->join(group_ ? &*group_ : nullptr, plan);
}

void Buffer::serve_metrics(bool is_new, std::string& notes) {
  if (record_.monitor.metrics.empty()) return;
  try {
    metrics_.emplace(record_.monitor,
                     [this] { return started_.try_wait() ? std::optional(status()) : std::nullopt; });
  } catch (const Failure& failure) {
    if (is_new && !record_.monitor.optional) throw;  // A daemon that starts again has data to save.
    notes += "going on without metrics: " + split(failure.what(), "\n").at(0) + "\n";
  }
  update_record([&](Record& record) { record.monitor.address = metrics_ ? metrics_->address() : ""; });
}

void Buffer::mount(std::string& notes) {
  if (record_.fuse) {
    detach_mount(record_.mount);  // That of a daemon which died.
    try {
      make_mount_directory(record_);
      pool_.volume().set_mount_holder(holder_.get());
      mount_.emplace(pool_.volume(), holder_.get(), record_.mount, home_.path(),
                     record_.persistent.read_only);
      return pool_.volume().set_mount(mount_->device(), true);
    } catch (const Failure& failure) {
      notes += fmt::format(
          "going on without FUSE: {}\nOnly programs under the preload can use the buffer. "
          "See `headpond doctor`; --no-fuse silences this note.\n",
          failure.what());
      update_record([](Record& record) { record.fuse = false; });
    }
  }
  make_mount_marker(record_, home_.name());
  const auto minor = static_cast<unsigned>(std::stoul(digest(home_.path(), 2), nullptr, 16));
  pool_.volume().set_mount(makedev(kUnusedMajor, minor), false);
}

Reply Buffer::handle(const Request& request, const Caller& caller) {
  if (request.record_only) return {.status = {.name = home_.name(), .record = record()}};
  started_.wait();
  if (!sharing_) refuse_shared_routes(request.stage_in, request.stage_out);
  Reply reply;
  switch (request.verb) {
    case Verb::kStatus: return {.status = status()};
    case Verb::kPrepare: return prepare(request, caller);
    case Verb::kStage: return stage(request, caller);
    case Verb::kStop:
      if (request.discard && departure_) interrupt_shared_end();
      if (request.discard) stager_->cancel_all();
      if (request.discard && failover_) failover_->discard();
      return stop(Exclusive(lifecycle_), request.discard, {.show_progress = caller.show_progress});
    case Verb::kFailover: return fail_over(request.failover, caller);
    case Verb::kTransfers: return {.transfers = stager_->statuses(request.transfers)};
    case Verb::kWait: stager_->wait(request.transfers, caller, reply); return advised(reply);
    case Verb::kCancel: stager_->cancel(request.transfers, reply); return reply;
    case Verb::kCommit: return commit();
  }
  throw Failure("the daemon does not know this request");
}

Reply Buffer::commit() {
  const std::shared_lock lock(lifecycle_);
  commit_persistent(pool_.volume(), home_, record());
  return {};
}

Reply Buffer::advised(Reply reply, bool is_ending) const {
  advise_commit(pool_.volume(), record().persistent, is_ending, reply);
  return reply;
}

// A declaration may be what an ending waits for, so only a recovery takes the lock.
Reply Buffer::fail_over(const FailoverRequest& request, const Caller& caller) {
  if (departure_ && (!failover_ || request.verb >= FailoverVerb::kAwaitPrograms))
    return answer_for_seats(request, caller);
  if (!failover_) throw Failure("this buffer has no replicas");
  std::shared_lock lock(lifecycle_, std::defer_lock);
  if (request.verb == FailoverVerb::kRecover) lock.lock();
  Reply reply = failover_->handle(request, caller);
  reply.status = status();
  return reply;
}

BufferStatus Buffer::own_status() const {
  const fs::Volume& volume = pool_.volume();
  BufferStatus status{.name = home_.name(),
                      .record = record(),
                      .pid = getpid(),
                      .medium = name_of(volume.medium()),
                      .used_bytes = volume.used_bytes(),
                      .activity = volume.activity()};
  meter_.note_use(status.used_bytes);
  status.usage = meter_.usage();
  if (sharing_) status.sharing = sharing_->status();
  if (spill_) status.spill = spill_->status();
  status.record.size_bytes = volume.size_bytes();
  return status;
}

BufferStatus Buffer::status() const {
  const fs::Volume& volume = pool_.volume();
  BufferStatus status = own_status();
  status.transfers = stager_->running();
  if (group_) status.group = group_->status();
  if (replication_) {
    status.chain = replication_->chain();
    status.held = replication_->held();
  }
  if (failover_) status.failover = failover_->status();
  if (departure_) add_seats_to(status.failover);
  if (!status.record.persistent.name.empty()) status.retained_bytes = fs::retained_bytes(volume);
  status.state = stopping_ ? "stopping" : is_kept(status.record) ? "kept" : "running";
  return status;
}

Reply Buffer::prepare(const Request& request, const Caller& caller) {
  const Exclusive lock(lifecycle_);
  if (departure_ && stopping_) admit_rank();  // Now, or the others might end while it stages in.
  if (const fs::Status status = request.prefault ? housekeeper_->back_everything(caller.has_gone) : 0) {
    throw Failure("cannot back the whole pool: " + error_text(status) + "\nAsk for a smaller --size.");
  }
  Reply reply;
  // Another rank may have done some.
  if (const std::vector<Route> routes = without(request.stage_in, record().staged_in); !routes.empty()) {
    require_writable(record().persistent);
    const bool untouched = changes() == record().changes_after_stage_in;
    housekeeper_->expect_allocation();
    stager_->run({.stage_in = routes, .options = {.reach = Reach::kAtStart}}, caller, reply);
    if (reply.exit_status != 0) return advised(reply);
    update_record([&](Record& record) {
      append(record.staged_in, routes);
      if (untouched) record.changes_after_stage_in = changes();
    });
  }
  if (caller.has_gone()) return reply;
  update_record([&](Record& record) {
    append(record.stage_out, without(request.stage_out, record.stage_out));
    if (request.lasting) record.ends_with_users = false;
    record.failed_stage_out.clear();  // A late rank. All is tried again when it ends.
    record.failover.kept = false;
    record.failure.clear();
  });
  keeps_seat_ = false;
  if (departure_) admit_rank();
  if (failover_) failover_->update_will();
  reply.status = status();
  return reply;
}

Reply Buffer::stage(const Request& request, const Caller& caller) {
  const TransferOptions& options = request.options;
  Order order{request.stage_in, request.stage_out, options};
  Reply reply;
  {
    const std::shared_lock lock(lifecycle_);
    if (failover_) failover_->refuse_if_fenced();
    if (!request.stage_in.empty() && options.to_node.empty()) require_writable(record().persistent);
    if (!request.stage_in.empty() && !options.dry_run) housekeeper_->expect_allocation();
    if (request.background) {
      reply.transfers = {stager_->start(std::move(order))};
      if (failover_) failover_->update_will();
      return reply;
    }
    const uint64_t since = stager_->next_id();
    const auto saved = saved_by(order, stager_->run(order, caller, reply));
    stager_->forgive(saved, since);
    if (!note_staged_out(saved)) return advised(reply);
  }
  // What was staged out at the first attempt is copied again only if the buffer has been used since.
  const bool idle = !failover_ && !sharing_ && changes() == changes_when_kept_ && stager_->running().empty();
  return idle ? remove(Exclusive(lifecycle_), reply) : stop(Exclusive(lifecycle_), false, {}, reply);
}

// Returns whether that was the last thing that the buffer was kept for.
bool Buffer::note_staged_out(const std::function<bool(const Route&)>& saved) {
  if (!is_kept(record())) return false;
  bool rescued = false;
  update_record([&](Record& record) {
    std::vector<Route> settled = record.failed_stage_out;
    std::erase_if(settled, std::not_fn(saved));
    record.stage_out = without(record.stage_out, settled);
    rescued = std::erase_if(record.failed_stage_out, saved) > 0 && !is_kept(record);
    if (!rescued) return;
    record.failure.clear();
    record.ends_with_users = false;  // The caller ends it, so that the user hears of it.
  });
  return rescued;
}

Reply Buffer::stop_when_unused() {
  for (;;) {
    {
      std::unique_lock lock(record_mutex_);
      record_changed_.wait(lock, [&] { return ends_when_unused(record_); });
    }
    home_.wait_for_no_users();
    Exclusive lock(lifecycle_);
    if (ends_when_unused(record()) && !home_.has_users()) return stop(std::move(lock), false);
  }
}

Reply Buffer::stop_unless_used() {
  started_.wait();
  Exclusive lock(lifecycle_);
  return home_.has_users() ? Reply{} : stop(std::move(lock), false);
}

Reply Buffer::stop(Exclusive lock, bool discard, const Caller& caller, Reply reply) {
  stopping_ = true;
  if (discard) return remove(std::move(lock), reply);
  if (departure_) return stop_in_turn(std::move(lock), caller, std::move(reply));
  if (failover_ && !failover_->may_stage_out(reply)) return keep({}, reply);
  const std::vector<Route> failed = stage_out_at_end(true, caller, reply);
  const bool may_go = !failover_ || failover_->see_others_out(failed.empty(), reply);
  return may_go && failed.empty() ? remove(std::move(lock), reply) : keep(failed, reply);
}

// Returns the routes that the buffer must be kept for.
std::vector<Route> Buffer::stage_out_at_end(bool with_shared, const Caller& caller, Reply& reply) {
  const Record before = record();
  Order order{.stage_out = before.stage_out, .options = {.reach = Reach::kAtEnd}};
  if (!with_shared)
    std::erase_if(order.stage_out, [this](const Route& one) { return stager_->is_shared(one); });
  std::vector<Route> failed = stager_->conclude(with_shared, caller, reply);
  append(failed, without(stager_->run(std::move(order), caller, reply), failed));
  if (!failed.empty() && holds_nothing_new(before, failed)) {
    reply.message += "\nNothing was written to the buffer, so it is not kept.";
    failed.clear();
  }
  if (!failed.empty()) reply.message += how_to_retry(home_.name(), failed);
  return failed;
}

// With no failed routes, it is kept for fail-over's sake.
Reply Buffer::keep(const std::vector<Route>& failed, Reply reply) {
  changes_when_kept_ = changes();
  update_record([&](Record& record) {
    record.failed_stage_out = failed;
    record.failover.kept = failed.empty();
    record.failure = reply.message;
  });
  if (failover_) failover_->update_will();
  stopping_ = false;
  reply.status = own_status();
  return reply;
}

// As after a program that failed before it wrote anything.
bool Buffer::holds_nothing_new(const Record& record, const std::vector<Route>& failed) {
  return changes() == record.changes_after_stage_in && std::ranges::none_of(failed, [&](const Route& route) {
           return stager_->may_have_data_for(route.source);
         });
}

Reply Buffer::remove(Exclusive lock, Reply reply) {
  stopping_ = true;
  if (sharing_) {
    if (!keeps_seat_) departure_->leave();
    sharing_->end_waiting();
  }
  stager_->cancel_all();
  reply = advised(reply, true);
  reply.status = own_status();
  if (const std::string& error = reply.status.sharing.error; !error.empty())
    reply.message += (reply.message.empty() ? "" : "\n") + error;
  stop_answering();
  housekeeper_.reset();
  if (failover_) failover_->close();
  if (seat_watch_) seat_watch_->close();
  if (replication_) {
    replication_->finish();
    replication_->leave();
  }
  if (group_) group_->leave();
  if (const std::string error = remove_buffer(home_, record(), &pool_); !error.empty()) {
    reply.message += (reply.message.empty() ? "" : "\n") + error;
    reply.exit_status = kExitStaging;
  }
  reply.stopped = true;
  std::ignore = lock.release();  // Nothing more may start.
  return reply;
}

uint64_t Buffer::changes() const {
  const fs::Activity activity = pool_.volume().activity();
  return activity.writes + activity.creates + activity.renames + activity.other_changes;
}

Record Buffer::record() const {
  const std::lock_guard lock(record_mutex_);
  return record_;
}

void Buffer::update_record(const std::function<void(Record&)>& change) {
  const std::lock_guard lock(record_mutex_);
  change(record_);
  record_changed_.notify_all();
  try {
    home_.write_record(record_);
  } catch (const Failure& failure) {
    write_log(failure.what());  // This daemon still knows, and giving up would endanger the data.
  }
}

}  // namespace headpond::services
