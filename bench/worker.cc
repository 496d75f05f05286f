#include "bench/worker.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <numeric>
#include <random>

namespace headpond::bench {

void fail(const std::string& message) {
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, message.c_str());
  _exit(1);
}

void fail_call(const char* call, const char* subject) {
  const char* reason = errno == 0 ? "short or wrong result" : std::strerror(errno);
  fail(std::string(call) + " " + subject + ": " + reason);
}

uint64_t parse_count(const char* option, const std::string& text, uint64_t most) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != '\0' || count < 1 || count > most) {
    fail(std::string(option) + " needs a number from 1 to " + std::to_string(most) + ", not '" + text + "'");
  }
  return count;
}

int64_t now_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void print_row(const char* row, uint64_t operations, double ns_per_operation) {
  std::printf("{\"row\": \"%s\", \"operations\": %" PRIu64 ", \"ns\": %.1f}\n", row, operations,
              ns_per_operation);
  std::fflush(stdout);
}

std::string Worker::directory() const {
  return options_.directory + "/" + std::to_string(options_.shared ? 0 : rank_);
}

std::string Worker::path(const std::string& name) const {
  return options_.relative ? name : directory() + "/" + name;
}

std::vector<uint32_t> Worker::shuffled(uint64_t count, uint64_t salt) const {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937_64(salt * kMaxProcesses + rank_));
  return order;
}

void Worker::wait_for_all() const { pthread_barrier_wait(&team_.barrier); }

// The process bears the row's name while it is timed, so that perf and strace can tell the loops apart.
int64_t Worker::begin(const char* row) const {
  wait_for_all();
  prctl(PR_SET_NAME, row);
  errno = 0;
  return now_ns();
}

int64_t Worker::stop() {
  const int64_t end_ns = now_ns();
  prctl(PR_SET_NAME, "posix-bench");
  return end_ns;
}

void Worker::end(const char* row, Team::Lap lap) const {
  team_.laps[rank_] = lap;
  wait_for_all();
  if (rank_ != 0 || !wants(row)) return;
  for (int other = 1; other < options_.processes; ++other) {
    lap.start_ns = std::min(lap.start_ns, team_.laps[other].start_ns);
    lap.end_ns = std::max(lap.end_ns, team_.laps[other].end_ns);
    lap.operations += team_.laps[other].operations;
  }
  print_row(row, lap.operations,
            static_cast<double>(lap.end_ns - lap.start_ns) / static_cast<double>(lap.operations));
}

}  // namespace headpond::bench
