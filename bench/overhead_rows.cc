// The rows that show what a preload costs a program where it does not help.
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "bench/worker.h"

namespace headpond::bench {
namespace {

constexpr int kBatches = 1001;
constexpr int kCallsPerBatch = 100;
constexpr int kSpawns = 201;

// Enters the kernel without libc, where no preload sees it.
long enter_kernel(long number, long first, const void* second, long third, long fourth) {
#if defined(__x86_64__)
  register long r10 asm("r10") = fourth;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(first), "S"(second), "d"(third), "r"(r10)
               : "rcx", "r11", "memory");
  return number;
#else
  return syscall(number, first, second, third, fourth);
#endif
}

// Called as libc's functions are, through a pointer and with one return. The kernel's defences against
// speculation can make each of those cost far more, next to a system call, than it does elsewhere.
auto* volatile bare_call = enter_kernel;

double median(std::vector<int64_t> values) {
  std::ranges::sort(values);
  return static_cast<double>(values[values.size() / 2]);
}

template <typename Call>
int64_t time_batch(const char* row, Call call) {
  const int64_t start_ns = now_ns();
  for (int i = 0; i < kCallsPerBatch; ++i) {
    if (!call()) fail_call(row, "on a file outside");
  }
  return now_ns() - start_ns;
}

// A system call's time drifts by more than the cost that we look for. Batches that alternate between libc
// and the bare instruction drift together, and their difference is libc's and the preload's share alone.
template <typename ThroughLibc, typename Bare>
void measure_excess(const Worker& worker, const char* row, ThroughLibc through_libc, Bare bare) {
  if (!worker.wants(row)) return;
  std::vector<int64_t> excess_ns(kBatches);
  for (int64_t& excess : excess_ns) {
    excess = time_batch(row, through_libc);
    excess -= time_batch(row, bare);
  }
  print_row(row, kBatches * kCallsPerBatch, median(excess_ns) / kCallsPerBatch);
}

void run_outside(const Worker& worker) {
  if (!worker.wants("outside-path") && !worker.wants("outside-fd")) return;
  // A preload may take a shorter way while none of its own files is open.
  const int inside = open(worker.directory().c_str(), O_RDONLY);
  if (inside < 0) fail_call("open", worker.directory().c_str());
  std::string name = worker.options().outside + "/posix-bench-XXXXXX";
  const int fd = mkstemp(name.data());
  const char* path = name.c_str();
  char byte = 0;
  if (fd < 0 || write(fd, &byte, 1) != 1) fail_call("create", path);

  struct stat status;
  measure_excess(
      worker, "outside-path", [&] { return stat(path, &status) == 0; },
      [&] { return bare_call(SYS_newfstatat, AT_FDCWD, path, reinterpret_cast<long>(&status), 0) == 0; });
  measure_excess(
      worker, "outside-fd", [&] { return pread(fd, &byte, 1, 0) == 1; },
      [&] { return bare_call(SYS_pread64, fd, &byte, 1, 0) == 1; });
  unlink(path);
  close(fd);
  close(inside);
}

// The cheapest call there is, which shows what entering the kernel costs on this machine.
void run_syscall(const Worker& worker) {
  if (!worker.wants("syscall")) return;
  std::vector<int64_t> times_ns(kBatches);
  for (int64_t& time_ns : times_ns) {
    time_ns = time_batch("syscall", [] { return bare_call(SYS_getppid, 0, nullptr, 0, 0) >= 0; });
  }
  print_row("syscall", kBatches * kCallsPerBatch, median(times_ns) / kCallsPerBatch);
}

void run_spawn(const Worker& worker) {
  if (!worker.wants("spawn")) return;
  char program[] = "/bin/true";
  char* const arguments[] = {program, nullptr};
  std::vector<int64_t> times_ns(kSpawns);
  for (int64_t& time_ns : times_ns) {
    const int64_t start_ns = now_ns();
    pid_t child = 0;
    int status = 0;
    errno = posix_spawn(&child, program, nullptr, nullptr, arguments, environ);
    if (errno != 0 || waitpid(child, &status, 0) != child || status != 0) fail_call("spawn", program);
    time_ns = now_ns() - start_ns;
  }
  print_row("spawn", kSpawns, median(times_ns));
}

}  // namespace

void run_overhead_rows(const Worker& worker) {
  if (worker.rank() != 0) return;
  run_outside(worker);
  run_syscall(worker);
  run_spawn(worker);
}

}  // namespace headpond::bench
