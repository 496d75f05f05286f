#include "services/sharing/locks/locker.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "services/base/volume_access.h"
#include "services/fuse/mount.h"
#include "services/sharing/locks/queue.h"

namespace headpond::services::locks {
namespace {

using namespace std::chrono_literals;

// How long a recall lets the call that a lease was granted for use it.
constexpr auto kGrace = 50ms;

}  // namespace

Locker::Locker(fs::Volume& volume, Seats& seats, Leases& leases, Publish publish)
    : volume_(volume), seats_(seats), leases_(leases), publish_(std::move(publish)) {
  services_ = {seats.serve<Recall>(kRecall,
                                   [this](const Recall& recall, Seat /*home*/, Incoming& incoming) {
                                     return give_up(recall, incoming.deadline());
                                   }),
               seats.serve<File>(kInvite, [this](const File& file, Seat /*home*/, Incoming& /*incoming*/) {
                 on_invitation(read(file));
                 return Nothing();
               })};
}

fs::Status Locker::answer(Inquiry& inquiry) {
  const auto question = fs::LockQuestion::of(inquiry.ask);
  const Deadline deadline = deadline_in(seats_.patience());
  const GlobalId id = leases_.id_of(inquiry.ask.node);
  const std::shared_ptr<Leased> file = files_.get(id);
  std::unique_lock lock(file->mutex);
  for (;;) {
    if (const std::optional<fs::Status> status = answer_from_memory(*file, inquiry)) return *status;
    if (file->request != 0) {
      if (file->has_verdict.wait_until(lock, deadline) == std::cv_status::timeout) return EIO;
      continue;
    }
    const Verdict verdict = ask_home(*file, lock, id, question, deadline);
    if (!verdict.has_granted()) {
      if (question.waits && !file->invited)
        file->refusals.push_back({question.range, deadline_in(Queue::kAskPeriod)});
      fs::RemoteLock{read(verdict.obstacle().range()), verdict.obstacle().of_open_file()}.store(inquiry.ask);
      return EAGAIN;
    }
    if (file->recalled) continue;
    if (file->ranges.size() == kMaxRanges) file->ranges.erase(file->ranges.begin());
    file->ranges.push_back(read(verdict.granted()));
    file->last_granted = inquiry.call;
  }
}

// Requires the file's mutex.
std::optional<fs::Status> Locker::answer_from_memory(Leased& file, Inquiry& inquiry) {
  const auto question = fs::LockQuestion::of(inquiry.ask);
  for (const LockRange& range : file.ranges) {
    if (!range.covers(question.range)) continue;
    const fs::Pass pass = fs::add_lock_lease(session_of(volume_), inquiry.ask.node, range);
    inquiry.ask.numbers[0] = fs::raw(pass);
    return pass == fs::Pass::kNone ? EIO : 0;
  }
  std::erase_if(file.refusals, [now = deadline_in(0s)](const Refusal& one) { return one.expiry < now; });
  const auto is_same = [&](const Refusal& one) { return one.wanted == question.range; };
  if (question.waits && std::ranges::any_of(file.refusals, is_same)) return EAGAIN;
  return std::nullopt;
}

// Lets go of the file's mutex meanwhile.
Verdict Locker::ask_home(Leased& file, std::unique_lock<std::mutex>& lock, GlobalId id,
                         const fs::LockQuestion& question, Deadline deadline) {
  Request request;
  write(id, *request.mutable_file());
  write(question.range, *request.mutable_range());
  request.set_waits(question.waits);
  request.set_number(file.request = ++requests_);
  file.recalled = file.invited = false;
  const auto finish = [&] {
    lock.lock();
    file.request = 0;
    file.has_verdict.notify_all();
  };
  lock.unlock();
  Verdict verdict;
  try {
    verdict = seats_.call<Verdict>(id.home(), kRequest, request, {.deadline = deadline});
  } catch (...) {
    finish();
    throw;
  }
  finish();
  return verdict;
}

Kept Locker::give_up(const Recall& recall, Deadline deadline) {
  const GlobalId id = read(recall.file());
  const fs::Node node = leases_.find(id);
  drop_leases(id, node, recall.last_request());
  Kept kept;
  if (node == fs::Node::kNone) return kept;

  // From here on the node's locks only get fewer.
  fs::Session& session = session_of(volume_);
  const fs::LockQuestion question{read(recall.range()), recall.waits()};
  std::optional<fs::FileLock> obstacle = fs::find_lock_in_way(session, node, question);
  if (obstacle && obstacle->through_mount && !question.waits) {
    FuseMount::wait_for_closes();
    obstacle = fs::find_lock_in_way(session, node, question);
  }
  std::vector<LockRange> held;
  fs::for_each_lock(session, node, [&](const LockRange& range) { held.push_back(range); });
  if (held.size() > kMaxRanges) held = {LockRange()};
  for (const LockRange& range : held) write(range, *kept.add_ranges());
  if (obstacle) {
    write(LockRange::of(*obstacle), *kept.mutable_obstacle()->mutable_range());
    kept.mutable_obstacle()->set_of_open_file(obstacle->kind == fs::LockKind::kOpenFile);
  }

  // Whoever locks next must see what was written under the locks that have gone.
  if (const fs::Status status = publish_(node, deadline); status != 0 && status != ENOENT)
    fail_with_errno("cannot publish what was written under a lock", status);
  return kept;
}

void Locker::drop_leases(GlobalId id, fs::Node node, uint64_t last_request) {
  const std::shared_ptr<Leased> file = node != fs::Node::kNone ? files_.get(id) : files_.find(id);
  if (!file) return;
  std::unique_lock lock(file->mutex);
  const Deadline end_of_grace = deadline_in(kGrace);
  const auto is_on_its_way = [&] { return file->request != 0 && file->request <= last_request; };
  const uint64_t awaited = is_on_its_way() ? file->request : UINT64_MAX;
  file->has_verdict.wait_until(lock, end_of_grace, [&] { return file->request != awaited; });
  if (const AskingCall call = std::exchange(file->last_granted, {}); !call.is_over()) {
    lock.unlock();
    while (!call.is_over() && deadline_in(0s) < end_of_grace) std::this_thread::sleep_for(20us);
    lock.lock();
  }
  file->recalled = file->recalled || is_on_its_way();
  file->ranges.clear();
  if (node != fs::Node::kNone) fs::drop_lock_leases(session_of(volume_), node);
}

void Locker::on_invitation(GlobalId id) {
  if (const std::shared_ptr<Leased> file = files_.find(id)) {
    const std::lock_guard lock(file->mutex);
    file->refusals.clear();
    file->invited = true;
  }
  if (const fs::Node node = leases_.find(id); node != fs::Node::kNone)
    fs::wake_lock_waiters(session_of(volume_), node);
}

}  // namespace headpond::services::locks
