// One of the benchmark's processes, and the clock that they share.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace headpond::bench {

inline constexpr int kMaxProcesses = 1024;

struct Options {
  std::string directory;  // Absolute, and made for this run.
  std::string outside = "/dev/shm";
  std::string workload = "calls";
  std::set<std::string> rows;               // Empty for all of the workload's.
  uint64_t files = 100'000;                 // In all, whatever the number of processes.
  uint64_t data_bytes = uint64_t{1} << 30;  // Likewise.
  uint64_t operations = 100'000;            // For each row and process.
  uint64_t directories = 1;
  int depth = 0;
  int processes = 1;
  bool shared = false;
  bool in_order = false;
  bool relative = false;
  bool path_cache = true;
};

// Lies in memory that all workers share.
struct Team {
  struct Lap {
    int64_t start_ns, end_ns;
    uint64_t operations;
  };
  pthread_barrier_t barrier;
  Lap laps[kMaxProcesses];
};

// Both print the cause and exit.
[[noreturn]] void fail(const std::string& message);
[[noreturn]] void fail_call(const char* call, const char* subject);

uint64_t parse_count(const char* option, const std::string& text, uint64_t most);
int64_t now_ns();
void print_row(const char* row, uint64_t operations, double ns_per_operation);

class Worker {
 public:
  Worker(const Options& options, Team& team, int rank) : options_(options), team_(team), rank_(rank) {}

  const Options& options() const { return options_; }
  int rank() const { return rank_; }
  bool wants(const char* row) const { return options_.rows.empty() || options_.rows.contains(row); }

  // The directory that this worker uses. Of the workers that use it, one owns it, and the files in it.
  std::string directory() const;
  std::string path(const std::string& name) const;
  bool is_owner() const { return !options_.shared || rank_ == 0; }
  int sharers() const { return options_.shared ? options_.processes : 1; }
  int place_among_sharers() const { return options_.shared ? rank_ : 0; }

  // 0 to count - 1, in an order that depends only on `salt` and the rank.
  std::vector<uint32_t> shuffled(uint64_t count, uint64_t salt) const;

  void wait_for_all() const;

  // Calls operation(0) to operation(count - 1) in step with the other workers, and reports the row if it
  // was asked for. The loop holds nothing else: arguments must be made beforehand.
  template <typename Operation>
  void measure(const char* row, uint64_t count, Operation operation) const {
    const int64_t start_ns = begin(row);
    for (uint64_t i = 0; i < count; ++i) operation(i);
    end(row, {start_ns, stop(), count});
  }

  // The same loop for one process, whose time is returned and not reported.
  template <typename Operation>
  int64_t time(const char* row, uint64_t count, Operation operation) const {
    const int64_t start_ns = begin(row);
    for (uint64_t i = 0; i < count; ++i) operation(i);
    return stop() - start_ns;
  }

 private:
  static int64_t stop();
  int64_t begin(const char* row) const;
  void end(const char* row, Team::Lap lap) const;

  const Options& options_;
  Team& team_;
  int rank_;
};

void run_name_rows(const Worker& worker);
void run_data_rows(const Worker& worker);
void run_overhead_rows(const Worker& worker);
void run_fxmark(const Worker& worker);
void run_mail_server(const Worker& worker);
void run_file_server(const Worker& worker);
void run_small_files(const Worker& worker);
void run_get_put(const Worker& worker);
void run_copy(const Worker& worker);
void run_scale(const Worker& worker);
void run_fill(const Worker& worker);
void run_synced(const Worker& worker);
void run_checkpoints(const Worker& worker);

}  // namespace headpond::bench
