#include "services/spread/errands.h"

#include <algorithm>
#include <thread>

#include "services/base/failure.h"

namespace headpond::services {
namespace {

constexpr size_t kFanOut = 16;
// A node answers when it has finished, or after this time.
constexpr auto kAnswerPeriod = std::chrono::milliseconds(250);
constexpr ptrdiff_t kMaxAtOnce = 256;

void put_totals(const TransferTotals& totals, google::protobuf::RepeatedField<uint64_t>& numbers) {
  for (const uint64_t number :
       {totals.files, totals.skipped, totals.directories, totals.bytes, totals.done_bytes}) {
    numbers.Add(number);
  }
}

void show_totals(const wire::Report& finished, const wire::Report& latest, Tally& tally) {
  int index = 0;
  for (std::atomic<uint64_t>* count :
       {&tally.files, &tally.skipped, &tally.directories, &tally.bytes, &tally.done_bytes}) {
    *count = (index < finished.finished_totals_size() ? finished.finished_totals(index) : 0) +
             (index < latest.running_totals_size() ? latest.running_totals(index) : 0);
    ++index;
  }
}

}  // namespace

struct Errands::Job {
  Progress progress;
  Outcome outcome;
  bool has_ended = false;
  Clock::time_point asked_at;
  std::jthread thread;
};

wire::Report Errands::run(uint64_t token, const wire::Task& task, Nodes nodes, Tally& tally) {
  wire::Errand errand;
  errand.set_token(token);
  *errand.mutable_task() = task;
  wire::Report all;
  while (!nodes.empty() && !(tally.cancelled && errand.has_task())) {
    errand.set_cancel(tally.cancelled);
    errand.set_will_resume(tally.will_resume);
    Nodes below = nodes;
    const bool takes_part = std::erase(below, links_.rank()) > 0;
    const wire::Report latest = pass_on(errand, below, takes_part);
    errand.clear_task();
    remove_nodes(latest.finished(), nodes);
    remove_nodes(latest.lost(), nodes);
    merge(latest, all);
    show_totals(all, latest, tally);
  }
  return all;
}

wire::Report Errands::receive(const wire::Errand& errand) {
  return pass_on(errand, checked_nodes(links_, errand.below()), true);
}

wire::Report Errands::pass_on(const wire::Errand& errand, const Nodes& below, bool takes_part) {
  const auto send = [&](uint32_t node, const NodeList& its_below, std::chrono::milliseconds patience) {
    wire::Errand passed = errand;
    *passed.mutable_below() = its_below;
    return links_.call<wire::Report>(node, kErrandMethod, passed, {.deadline = deadline_in(patience)});
  };
  return pass_down(links_, below, kFanOut, send, [&] { return takes_part ? take(errand) : wire::Report(); });
}

wire::Report Errands::take(const wire::Errand& errand) {
  wire::Report report;
  std::unique_lock lock(mutex_);
  if (!jobs_.contains(errand.token())) {
    const auto is_at_work = [](const auto& entry) { return !entry.second->has_ended; };
    if (!errand.has_task() || std::ranges::count_if(jobs_, is_at_work) >= kMaxAtOnce) {
      report.add_finished(links_.rank());
      add_failures(links_, 1,
                   {errand.has_task() ? "it has too many transfers under way"
                                      : "its daemon died during the transfer; run the same command again"},
                   report);
      return report;
    }
    const auto job = std::make_shared<Job>();
    job->thread = std::jthread([this, &its = *job, errand] { work(its, errand.token(), errand.task()); });
    jobs_[errand.token()] = job;
  }
  const std::shared_ptr<Job> job = jobs_[errand.token()];
  job->asked_at = Clock::now();
  if (errand.cancel()) {
    job->progress.will_resume = errand.will_resume();
    job->progress.cancelled = true;
  }
  const Outcome& outcome = job->outcome;
  if (ended_.wait_for(lock, kAnswerPeriod, [&] { return job->has_ended; })) {
    report.add_finished(links_.rank());
    put_totals(outcome.totals, *report.mutable_finished_totals());
    add_failures(links_, outcome.totals.failed, outcome.failures, report);
    report.mutable_routes_found()->Assign(outcome.routes_found.begin(), outcome.routes_found.end());
  } else {
    put_totals(outcome.totals, *report.mutable_running_totals());
  }
  lock.unlock();  // Ours may be the last hold on the job, whose thread needs the mutex in order to end.
  return report;
}

void Errands::work(Job& job, uint64_t token, const wire::Task& task) {
  job.progress.show = [&](const TransferTotals& totals) {
    const std::lock_guard lock(mutex_);
    job.outcome.totals = totals;
  };
  Outcome outcome;
  try {
    outcome = perform_(token, task, job.progress);
  } catch (const std::exception& error) {
    outcome.failures = {error.what()};
  }
  const std::lock_guard lock(mutex_);
  job.outcome = std::move(outcome);
  job.has_ended = true;
  ended_.notify_all();
}

void Errands::forget_older_than(Clock::time_point time) {
  std::vector<std::shared_ptr<Job>> forgotten;
  const std::lock_guard lock(mutex_);
  std::erase_if(jobs_, [&](const auto& entry) {
    Job& job = *entry.second;
    if (job.asked_at >= time) return false;
    job.progress.will_resume = true;
    job.progress.cancelled = true;
    forgotten.push_back(entry.second);
    return true;
  });
}

}  // namespace headpond::services
