#include "services/sharing/stripes/workshop.h"

#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "services/base/system.h"
#include "services/monitor/meter.h"
#include "services/sharing/plan.h"
#include "services/sharing/stripes/share.h"
#include "services/spread/paths.h"
#include "services/spread/source_digest.h"
#include "services/staging/draft.h"

namespace headpond::services::stripes {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kPoolBytesPerSpared = 32;
constexpr uint64_t kMinSparedBytes = 2 << 20;

Ranges ranges_in(const Share& share) {
  Ranges ranges;
  uint64_t end = 0;
  for (int i = 0; i + 1 < share.steps_size(); i += 2) {
    const uint64_t start = end + std::min(share.steps(i), fs::kMaxFileBytes);
    end = start + std::min(share.steps(i + 1), fs::kMaxFileBytes);
    if (start >= end || end > fs::kMaxFileBytes) throw Failure("the share of a file is malformed");
    ranges.push_back({start, end});
  }
  return ranges;
}

void check_paths(const Share& share) {
  const std::string& inner = share.inward() ? share.draft() : share.source();
  const std::string& outer = share.inward() ? share.source() : share.draft();
  if (!is_buffer_path(inner) || !is_in_shared_tree(inner) || !is_host_path(outer) ||
      !is_hidden_name(base_name(share.draft()))) {
    throw Failure("the share of a file is malformed");
  }
}

// Nothing unless the path is that regular file.
Opened open_same(Store& store, const std::string& path, uint64_t inode, int flags) {
  DirectoryPair::Side directory;
  if (store.is_off_limits(path) || open_side(store, directory_of(path), false, directory) != 0) return {};
  const Result<Store::Handle> handle = store.open(*directory.handle, base_name(path), flags | O_NONBLOCK, 0);
  Opened file = handle ? Opened(store, *handle) : Opened();
  struct stat found {};
  if (!file || store.stat(*file, "", found) != 0 || !S_ISREG(found.st_mode) || found.st_ino != inode)
    return {};
  return file;
}

}  // namespace

std::optional<uint64_t> digest_source(const std::string& path) { return digest_sources({{path, ""}})[0]; }

uint64_t room_in(const fs::Volume& volume) {
  const uint64_t taken = volume.used_bytes() + volume.size_bytes() / kPoolBytesPerSpared + kMinSparedBytes;
  return volume.size_bytes() - std::min(taken, volume.size_bytes());
}

struct Workshop::Job {
  std::string draft;
  Tally tally;
  std::shared_ptr<Throttle> throttle;
  std::atomic<Deadline> wanted_until;
  Standing standing;
  std::jthread thread;
};

Workshop::Workshop(const Parts& parts) : parts_(parts) {
  services_ = {
      parts.seats.serve<Probe>(kProbeMethod,
                               [this](const Probe& probe, Seat, Incoming&) {
                                 Offer offer;
                                 offer.set_sees_source(is_host_path(probe.source()) &&
                                                       !parts_.host.is_off_limits(probe.source()) &&
                                                       digest_source(probe.source()) == probe.digest());
                                 offer.set_room_bytes(room_in(parts_.volume));
                                 return offer;
                               }),
      parts.seats.serve<Poll>(kPollMethod,
                              [this](const Poll& poll, Seat, Incoming&) { return answer(poll); })};
}

void Workshop::close() {
  services_.clear();
  std::unique_lock lock(mutex_);
  for (const auto& [token, job] : jobs_) job->tally.cancelled = true;
  const auto ending = std::exchange(jobs_, {});
  lock.unlock();
}

// A job is forgotten once its end has been told. If that answer is lost, the share is copied again.
Standing Workshop::answer(const Poll& poll) {
  std::shared_ptr<Job> job = poll.has_share() ? begin(poll) : nullptr;  // Its end needs the mutex.
  std::unique_lock lock(mutex_);
  if (const auto found = jobs_.find(poll.token()); !job && found != jobs_.end()) job = found->second;
  if (!job) return {};
  job->wanted_until = deadline_in(2 * parts_.seats.patience());
  if (poll.cancel()) job->tally.cancelled = true;
  const auto wait = std::min(std::chrono::milliseconds(poll.wait_milliseconds()), kAnswerPeriod);
  if (ended_.wait_for(lock, wait, [&] { return job->standing.state() != Standing::AT_WORK; }))
    jobs_.erase(poll.token());
  Standing standing = job->standing;
  standing.set_done_bytes(job->tally.done_bytes);
  standing.set_written_bytes(job->tally.bytes);
  return standing;
}

std::shared_ptr<Workshop::Job> Workshop::begin(const Poll& poll) {
  const Share& share = poll.share();
  check_paths(share);
  std::vector<std::shared_ptr<Job>> ending;
  const std::lock_guard lock(mutex_);
  if (const auto found = jobs_.find(poll.token()); found != jobs_.end()) return found->second;
  // One for the same draft is that of a daemon which has died.
  std::erase_if(jobs_, [&](const auto& entry) {
    Job& old = *entry.second;
    if (old.draft != share.draft() && Clock::now() < old.wanted_until.load()) return false;
    old.tally.cancelled = true;
    ending.push_back(entry.second);
    return true;
  });
  std::erase_if(throttles_, [](const auto& entry) { return entry.second.expired(); });

  auto job = std::make_shared<Job>();
  job->draft = share.draft();
  job->wanted_until = deadline_in(2 * parts_.seats.patience());
  job->standing.set_state(Standing::AT_WORK);
  job->throttle = throttles_[share.transfer()].lock();
  if (!job->throttle) job->throttle = std::make_shared<Throttle>(share.bandwidth(), &parts_.throttle);
  throttles_[share.transfer()] = job->throttle;
  job->thread = std::jthread([this, &its = *job, share, ending = std::move(ending)]() mutable {
    ending.clear();
    Standing standing;
    try {
      standing = work(its, share);
    } catch (const std::exception&) {
      standing.set_state(Standing::BLIND);  // The node that asked does it.
    }
    const std::lock_guard again(mutex_);
    its.standing = standing;
    ended_.notify_all();
  });
  return jobs_[poll.token()] = job;
}

Standing Workshop::work(Job& job, const Share& share) const {
  const bool inward = share.inward();
  const TransferContext context{inward ? parts_.host : parts_.store,
                                inward ? parts_.store : parts_.host,
                                job.tally,
                                parts_.ledger,
                                *job.throttle,
                                inward ? "in" : "out"};
  const Ranges ranges = ranges_in(share);
  const Opened source = open_same(context.from, share.source(), share.source_inode(), O_RDONLY);
  Opened draft = open_same(context.to, share.draft(), share.draft_inode(), O_RDWR);
  Standing standing;
  standing.set_state(Standing::BLIND);
  if (!source || !draft || (inward && digest_source(share.source()) != share.source_digest()))
    return standing;

  if (inward) parts_.expect_allocation();
  const Meter::Attendance attendance(parts_.meter, [&, begun = Clock::now()] {
    return TransferStatus{.direction = context.direction,
                          .totals = job.tally.totals(),
                          .seconds = std::chrono::duration<double>(Clock::now() - begun).count()};
  });
  const auto advance = [&](uint64_t bytes) {
    job.tally.done_bytes += bytes;
    if (Clock::now() > job.wanted_until.load()) job.tally.cancelled = true;
  };
  const ShareWork work{
      context, {*source, *draft, share.old_bytes()}, share.only_compares(), job.tally.cancelled, advance};
  Status status = copy_share(work, ranges);
  Witness witness;
  Store::Version version;
  if (status == 0 && !inward && !share.only_compares()) status = find_witness(work, ranges, witness);
  // This publishes what programs here have written meanwhile, so the node that asked sees a change.
  if (status == 0 && !inward) status = context.from.version(*source, "", false, version);
  if (const Status closed = draft.close(); status == 0) status = closed;

  standing.set_state(status == 0 ? Standing::DONE : Standing::FAILED);
  standing.set_status(status);
  standing.set_was_mapped(version.was_mapped);
  standing.set_witness_offset(witness.offset);
  standing.set_witness(witness.bytes);
  return standing;
}

}  // namespace headpond::services::stripes
