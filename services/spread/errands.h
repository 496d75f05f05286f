// Work that one node has others do: its start, its progress and its end, all through one kind of message.
#pragma once

#include <condition_variable>
#include <map>

#include "services/spread/tree.h"

namespace headpond::services {

// Any thread may use it.
class Errands {
 public:
  using Clock = std::chrono::steady_clock;

  // What the thread that does a task sees of it.
  struct Progress {
    std::atomic<bool> cancelled = false;
    std::atomic<bool> will_resume = false;
    std::function<void(const TransferTotals&)> show;
  };
  struct Outcome {
    TransferTotals totals;
    std::vector<std::string> failures;
    std::vector<uint32_t> routes_found;
  };
  using Perform = std::function<Outcome(uint64_t token, const wire::Task&, const Progress&)>;

  Errands(Links& links, Perform perform) : links_(links), perform_(std::move(perform)) {}
  ~Errands() { forget_older_than(Clock::time_point::max()); }

  // Has the nodes, which may include this one, do a task. Keeps the tally's totals up to date, and passes its
  // cancellation on. Returns when all have finished or are lost.
  wire::Report run(uint64_t token, const wire::Task& task, Nodes nodes, Tally& tally);

  wire::Report receive(const wire::Errand& errand);

  // Cancels those about which nobody has asked since then, and waits for their ends.
  void forget_older_than(Clock::time_point time);

 private:
  struct Job;

  wire::Report pass_on(const wire::Errand& errand, const Nodes& below, bool takes_part);
  wire::Report take(const wire::Errand& errand);
  void work(Job& job, uint64_t token, const wire::Task& task);

  Links& links_;
  const Perform perform_;
  std::mutex mutex_;  // Also for what is in the jobs.
  std::condition_variable ended_;
  std::map<uint64_t, std::shared_ptr<Job>> jobs_;
};

}  // namespace headpond::services
