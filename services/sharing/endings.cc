#include "services/sharing/endings.h"

#include "fs/os.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxWorkers = 4;
constexpr std::chrono::seconds kMaxWait{2};  // For a silent node, while others wait for the inode.

}  // namespace

Endings::Endings(LeaseMeans& means, Lender& lender, Borrower& borrower)
    : means_(means), lender_(lender), borrower_(borrower) {
  const auto serve = [&](Method method, auto work) {
    services_.push_back(
        means.seats.serve<leases::Id>(method, [work](const leases::Id& id, Seat, Incoming& incoming) {
          leases::Verdict verdict;
          verdict.set_error(status_of([&] { work(to_id(id), incoming.deadline(), verdict); }));
          return verdict;
        }));
  };
  serve(kUnnamedMethod,
        [this](GlobalId id, Deadline deadline, leases::Verdict&) { end_at_home(id, deadline); });
  serve(kClosedMethod, [this](GlobalId id, Deadline, leases::Verdict& verdict) {
    const fs::Result<bool> is_open = fs::watch_if_open(means_.copies.session(), means_.copies.find(id));
    verdict.set_is_open(is_open && *is_open);
  });
  serve(kEndMethod, [this](GlobalId id, Deadline, leases::Verdict&) {
    if (const fs::Node node = means_.copies.find(id); node != fs::Node::kNone) end_copy(node, id);
  });
  fs::sharing_of(means.copies.volume()).overflowed.set(1);  // For what an earlier daemon had been told.
  listener_ = std::thread([this] { listen(); });
}

void Endings::stop() {
  if (!listener_.joinable()) return;
  services_.clear();
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  fs::os::ring(fs::sharing_of(means_.copies.volume()).doorbell);
  listener_.join();
  has_work_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Endings::listen() {
  constexpr timespec kTick{1, 0};
  const fs::Volume& volume = means_.copies.volume();
  fs::SharingState& state = fs::sharing_of(volume);
  for (Deadline next_tick{}; !stopping_;) {
    const uint32_t rung = state.doorbell.get();
    const bool ticks = deadline_in({}) >= next_tick;
    std::vector<fs::Node> nodes;
    if (ticks) {
      next_tick = deadline_in(std::chrono::seconds(kTick.tv_sec));
      if (state.overflowed.replace(1, 0)) nodes = fs::list_kept(volume);
      means_.copies.reserve().refill();
    }
    for (fs::Shared<fs::Node>& notice : state.notices) {
      if (notice.get() == fs::Node::kNone) continue;
      nodes.push_back(notice.get());
      notice.set(fs::Node::kNone);
    }
    {
      const std::lock_guard lock(mutex_);
      noticed_.insert(nodes.begin(), nodes.end());
      if (ticks) noticed_.insert(failed_.begin(), failed_.end());
      if (ticks) failed_.clear();
      if (!noticed_.empty() && idle_ == 0 && workers_.size() < kMaxWorkers) add_worker();
      if (!noticed_.empty()) has_work_.notify_all();
    }
    fs::os::wait(state.doorbell, rung, &kTick);
  }
}

void Endings::add_worker() {
  try {
    workers_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {
    return;  // The next tick tries again.
  }
}

void Endings::work() {
  for (std::unique_lock lock(mutex_);;) {
    ++idle_;
    has_work_.wait(lock, [&] { return stopping_ || !noticed_.empty(); });
    --idle_;
    if (stopping_) return;
    const fs::Node node = noticed_.extract(noticed_.begin()).value();
    lock.unlock();
    fs::Status status = 0;
    try {
      status = status_of([&] { look_at(node); });
    } catch (const std::system_error&) {
      status = EAGAIN;  // No thread could be started for a call.
    }
    lock.lock();
    if (status != 0 && status != ENOENT && status != kGoneWithNode) failed_.push_back(node);
  }
}

leases::Verdict Endings::call(Seat seat, Method method, GlobalId id, Deadline deadline) {
  leases::Id request;
  set_id(request, id);
  return means_.seats.call<leases::Verdict>(seat, method, request, {.deadline = deadline});
}

void Endings::look_at(fs::Node node) {
  const fs::Handle file(means_.copies.volume(), node);
  const GlobalId id = fs::global_id(means_.copies.volume(), node);
  if (!fs::is_known(file) || !file.alive()) return;
  require(means_.seats.own() == Seat::kNone ? EAGAIN : 0);
  const bool may_have_ended = fs::may_have_ended(means_.copies.session(), node);
  // A file that has a name elsewhere still needs what was written here.
  for (Tenant* tenant : {means_.contents, means_.file_locks}) tenant->on_notice(node, id);
  if (!may_have_ended) return;
  const fs::Status status = status_of([&] {
    require(id.home() == Seat::kNone ? kGoneWithNode : 0);
    require(call(id.home(), kUnnamedMethod, id, deadline_in(kMaxWait * 2)).error());
  });
  if (!means_.copies.is_own(id) && (status == kGoneWithNode || status == ENOENT)) {
    end_copy(node, id);
  } else {
    require(status);
  }
}

void Endings::end_at_home(GlobalId id, Deadline deadline) {
  deadline = std::min(deadline, deadline_in(kMaxWait));
  const auto end = [&](fs::Node node, const std::vector<Seat>& users) {
    if (fs::Handle(means_.copies.volume(), node).inode->links.get() != 0) return false;
    const fs::Result<bool> is_open_here = fs::watch_if_open(means_.copies.session(), node);
    std::atomic<bool> is_open = !is_open_here || *is_open_here;
    if (is_open) return false;
    Seats::for_each(users, [&](Seat seat) {
      if (call(seat, kClosedMethod, id, deadline).is_open()) is_open = true;
    });
    if (is_open) return false;
    means_.log.sync();  // A stand-in must know that it has no name, and so come here again.
    Seats::for_each(users, [&](Seat seat) { require(call(seat, kEndMethod, id, deadline).error()); });
    return true;
  };
  lender_.end(id, deadline, end, [&](fs::Node node) { end_copy(node, id); });
}

fs::Status Endings::end_copy(fs::Node node, GlobalId id) {
  if (fs::is_in_use(means_.copies.session(), node)) return EBUSY;
  if (fs::is_known(fs::Handle(means_.copies.volume(), node))) {
    for (Tenant* tenant : {means_.contents, means_.file_locks}) tenant->on_end(node, id);
  }
  borrower_.forget(id);
  return means_.copies.discard(node, id);
}

}  // namespace headpond::services
