#include "services/daemon/transfer.h"

#include <fmt/core.h>

#include <algorithm>

#include "services/base/failure.h"
#include "services/staging/copy_routes.h"
#include "services/staging/watch.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr auto kCancelCheckPeriod = 50ms;
constexpr auto kWatchPeriod = 100ms;
constexpr auto kSharedWatchPeriod = 1s;  // Each pass asks every node.
constexpr auto kWatchRetryPeriod = 2s;
constexpr int kMaxHurriedPasses = 5;  // In the shared tree. A file may keep changing.
constexpr int kRestPerLook = 20;      // So that watching a large tree takes a small share of a core.

std::chrono::nanoseconds thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Transfer::Transfer(const Means& means, uint64_t id, Order order, Manner manner)
    : means_(means),
      id_(id),
      order_(std::move(order)),
      manner_(std::move(manner)),
      throttle_(order_.options.bandwidth, &means.throttle),
      failed_stage_out_(order_.stage_out),
      thread_([this] { run(); }) {}

TransferContext Transfer::context(bool inward, Tally& tally) {
  return {.from = inward ? means_.host : means_.volume,
          .to = inward ? means_.volume : means_.host,
          .tally = tally,
          .ledger = means_.ledger,
          .throttle = throttle_,
          .direction = inward ? "in" : "out",
          .identity = means_.identity,
          .job = inward ? nullptr : means_.job,
          .selects = make_selector(order_.options.include, order_.options.exclude),
          .verify = order_.options.verify};
}

bool Transfer::take_turn() {
  while (manner_.turns != nullptr && !tally_.cancelled) {
    if (manner_.turns->try_acquire_for(kCancelCheckPeriod)) return true;
  }
  return false;
}

void Transfer::run() {
  std::optional<Meter::Attendance> attendance;
  if (!order_.options.dry_run) {
    attendance.emplace(means_.meter, [this] {
      TransferStatus now = status();
      if (order_.options.watch) now.seconds = 0;
      now.totals.bytes -= std::min<uint64_t>(tally_.foreign_bytes, now.totals.bytes);
      return now;
    });
  }
  const bool has_turn = take_turn();
  {
    const std::lock_guard lock(mutex_);
    state_ = order_.options.watch ? TransferState::kWatching : TransferState::kRunning;
    begun_ = Clock::now();
  }
  try {
    order_.options.watch ? watch() : copy();
  } catch (const std::exception& error) {
    tally_.fail(std::string("cannot stage: ") + error.what());
  }
  if (has_turn) manner_.turns->release();
  {
    const std::lock_guard lock(mutex_);
    const bool cancelled = tally_.cancelled;
    error_ = describe_failures();
    state_ = cancelled        ? TransferState::kCancelled
             : error_.empty() ? TransferState::kDone
                              : TransferState::kFailed;
    if (cancelled) error_ += fmt::format("{}transfer {} was cancelled", error_.empty() ? "" : "\n", id_);
    ended_ = Clock::now();
    changed_.notify_all();
  }
  attendance.reset();
  if (manner_.on_end) manner_.on_end();
}

void Transfer::copy() {
  if (order_.options.dry_run) {
    const auto list = [&](const Route& file) {
      if (would_copy_.size() < kMaxListedFiles) would_copy_.push_back(file);
    };
    rehearse(context(true, tally_), order_.stage_in, list);
    return rehearse(context(false, tally_), order_.stage_out, list);
  }
  Tally unheard;  // What cannot be measured will fail to be copied too.
  std::jthread measurer;
  const Reach reach = order_.options.reach;
  if (manner_.measures && !manner_.work &&
      (reach == Reach::kHere || reach == Reach::kAtStart || reach == Reach::kAtEnd ||
       reach == Reach::kBroadcast)) {
    measurer = std::jthread([&](const std::stop_token& stop) {
      const std::stop_callback give_up(stop, [&] { unheard.cancelled = true; });
      tally_.total_bytes = measure(context(true, unheard), order_.stage_in) +
                           measure(context(false, unheard), order_.stage_out);
    });
  }
  Order own = order_;
  const std::vector<Route> shared_in = take_shared(own.stage_in, &Route::destination);
  const std::vector<Route> shared_out = take_shared(own.stage_out, &Route::source);
  std::vector<Route> failed;
  if (!own.stage_in.empty() || !own.stage_out.empty()) failed = copy_own(own);
  if (!shared_in.empty()) means_.shared->copy(context(true, tally_), shared_in, reach);
  if (!shared_out.empty()) {
    for (Route& route : means_.shared->copy(context(false, tally_), shared_out, reach))
      failed.push_back(std::move(route));
  }
  failed_stage_out_ = std::move(failed);
}

// Removes the routes that this node does for all, whatever their reach, since there is one shared tree.
std::vector<Route> Transfer::take_shared(std::vector<Route>& routes, std::string Route::*side) const {
  const Reach reach = order_.options.reach;
  if (means_.shared == nullptr || manner_.work || reach == Reach::kCopy || reach == Reach::kScatter)
    return {};
  const auto taken = std::ranges::stable_partition(
      routes, [&](const Route& route) { return !leads_into_shared_tree(means_.volume, route.*side); });
  std::vector<Route> shared(taken.begin(), taken.end());
  routes.erase(taken.begin(), taken.end());
  return shared;
}

// Returns the routes out that failed.
std::vector<Route> Transfer::copy_own(const Order& order) {
  const Reach reach = order.options.reach == Reach::kAtEnd ? Reach::kHere : order.options.reach;
  if (manner_.work || (reach != Reach::kHere && means_.spread != nullptr)) {
    const TransferContext here = context(order.stage_out.empty(), tally_);
    manner_.work ? manner_.work(here) : means_.spread->run(order, here, manner_.on_end != nullptr);
    return tally_.totals().failed == 0 && !tally_.cancelled ? std::vector<Route>() : order.stage_out;
  }
  if (means_.missed_group && reach != Reach::kHere && reach != Reach::kAtStart)
    throw Failure("the buffer could not join the job's other nodes\nTo see why, start it with --group.");
  if (reach == Reach::kCopy)
    throw Failure("the buffer knows no other nodes\nStart it with --group, or under srun or mpiexec.");
  copy_routes(context(true, tally_), order.stage_in);
  return copy_routes(context(false, tally_), order.stage_out);
}

void Transfer::watch() {
  const Route& route = order_.stage_out.at(0);
  Watch watch(route, order_.options.keep);
  const TransferContext outward = context(false, tally_);
  bool is_shared = false;
  const auto look = [&](bool hurried) {
    is_shared = means_.shared != nullptr && leads_into_shared_tree(means_.volume, route.source);
    if (!is_shared) {
      watch.pass(outward, hurried);
      return;
    }
    try {
      if (order_.options.keep != 0) throw Failure(kNoKeeping);
      bool has_left_some = true;
      for (int passes = hurried ? kMaxHurriedPasses : 1; passes > 0 && has_left_some; --passes) {
        tally_.forget_failures();
        means_.shared->look(outward,
                            [&](const TransferContext& tree) { has_left_some = watch.pass(tree, hurried); });
      }
    } catch (const Failure& failure) {
      if (!tally_.cancelled) outward.fail(route.source, route.destination, failure.what());
    }
  };
  std::unique_lock lock(mutex_);
  while (!tally_.cancelled) {
    const uint64_t ticket = tickets_;
    const bool hurried = ticket != redeemed_;
    lock.unlock();
    tally_.forget_failures();
    const std::chrono::nanoseconds before = thread_time();
    look(hurried);
    const std::chrono::nanoseconds rest = kRestPerLook * (thread_time() - before);
    lock.lock();
    error_ = describe_failures();
    if (!tally_.cancelled) redeemed_ = ticket;
    changed_.notify_all();
    const std::chrono::milliseconds period = is_shared ? kSharedWatchPeriod : kWatchPeriod;
    changed_.wait_for(lock, rest + (error_.empty() ? period : kWatchRetryPeriod),
                      [&] { return tally_.cancelled || tickets_ != redeemed_; });
  }
}

std::string Transfer::describe_failures() const {
  const std::vector<std::string> failures = tally_.failures();
  std::string text;
  for (const std::string& failure : failures) text.append(text.empty() ? "" : "\n").append(failure);
  const uint64_t unlisted = tally_.totals().failed - failures.size();
  if (unlisted != 0) text += fmt::format("\nand {} more", unlisted);
  const std::string note = tally_.note();
  return note.empty() ? text : text + "\n" + note;
}

TransferStatus Transfer::status() const {
  const bool inward = !order_.stage_in.empty();
  const std::vector<Route>& routes = inward ? order_.stage_in : order_.stage_out;
  const std::lock_guard lock(mutex_);
  TransferStatus status{.id = id_,
                        .state = state_,
                        .direction = inward ? "in" : "out",
                        .route = routes.empty() ? Route() : routes[0],
                        .routes = order_.stage_in.size() + order_.stage_out.size(),
                        .totals = tally_.totals(),
                        .error = error_};
  if (const TransferOptions& options = order_.options; options.reach == Reach::kCopy) {
    status.direction = "copy";
    if (!options.from_node.empty()) status.route.source.insert(0, options.from_node + ":");
    if (!options.to_node.empty()) status.route.destination.insert(0, options.to_node + ":");
  }
  if (state_ == TransferState::kDone) status.totals.total_bytes = status.totals.done_bytes;
  if (state_ != TransferState::kQueued) {
    status.seconds =
        std::chrono::duration<double>((status.has_ended() ? ended_ : Clock::now()) - begun_).count();
  }
  return status;
}

void Transfer::cancel(bool will_resume) {
  const std::lock_guard lock(mutex_);
  tally_.will_resume = will_resume;
  tally_.cancelled = true;
  changed_.notify_all();
}

bool Transfer::wait_for_end(std::chrono::milliseconds time) const { return wait_for_pass(UINT64_MAX, time); }

uint64_t Transfer::hurry() {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
  return ++tickets_;
}

bool Transfer::wait_for_pass(uint64_t ticket, std::chrono::milliseconds time) const {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, time, [&] { return state_ >= TransferState::kDone || redeemed_ >= ticket; });
}

}  // namespace headpond::services
