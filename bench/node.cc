// node-bench: one node's part in a row of the suites on the shared tree. docs/performance.md gives the
// method.
#include <chrono>
#include <cstring>
#include <functional>
#include <iostream>
#include <span>
#include <thread>

#include "bench/data_file.h"
#include "bench/paths.h"

namespace headpond::bench {
namespace {

constexpr char kUsage[] = R"(usage: node-bench create|stat PREFIX COUNT
       node-bench read|check FILE COUNT BYTES
       node-bench write FILE COUNT BYTES FIRST STEP
Works on COUNT empty files, or on COUNT records of BYTES each. FIRST is the first record to write, from 1.
Prints "ready", reads the time at which to start, and prints when it started and ended (CLOCK_MONOTONIC, ns).)";
constexpr uint64_t kMost = 1'000'000'000;

// So that the processes on several nodes start together.
void time_on_cue(const std::function<void()>& work) {
  std::cout << "ready" << '\n' << std::flush;
  int64_t cue_ns = 0;
  if (!(std::cin >> cue_ns)) fail("no time to start at was given");
  std::this_thread::sleep_for(std::chrono::nanoseconds(cue_ns - now_ns()));
  errno = 0;
  const int64_t start_ns = now_ns();
  work();
  const int64_t end_ns = now_ns();
  std::cout << start_ns << ' ' << end_ns << '\n';
}

void visit(const char* prefix, uint64_t count, void (*call)(const char*)) {
  const Paths paths(count, [&](uint64_t i) { return numbered(prefix, i); });
  time_on_cue([&] {
    for (uint64_t i = 0; i < count; ++i) call(paths[i]);
  });
}

// Each record's stamp is its offset.
void write_records(const char* path, uint64_t count, size_t bytes, uint64_t first, uint64_t step) {
  Record record(bytes, 1);
  time_on_cue([&] {
    const int fd = open(path, O_WRONLY | O_CREAT, 0644);
    if (fd < 0) fail_call("open", path);
    for (uint64_t i = 0; i < count; ++i) {
      const uint64_t offset = (first + i * step) * bytes;
      if (pwrite(fd, record.stamped(offset), bytes, static_cast<off_t>(offset)) !=
          static_cast<ssize_t>(bytes))
        fail_call("pwrite", path);
    }
    if (fsync(fd) != 0) fail_call("fsync", path);
    if (close(fd) != 0) fail_call("close", path);
  });
}

void read_records(const char* path, uint64_t count, size_t bytes, bool compares_all) {
  Record expected(bytes, 1);
  const Record found(bytes, 2);
  time_on_cue([&] {
    const int fd = open(path, O_RDONLY);
    if (fd < 0) fail_call("open", path);
    for (uint64_t offset = 0; offset < count * bytes; offset += bytes) {
      if (read(fd, found.data(), bytes) != static_cast<ssize_t>(bytes)) fail_call("read", path);
      if (compares_all ? std::memcmp(found.data(), expected.stamped(offset), bytes) != 0
                       : !found.has_stamp(offset))
        fail(std::string(path) + " has wrong bytes in the record at offset " + std::to_string(offset));
    }
    if (read(fd, found.data(), 1) != 0) fail(std::string(path) + " does not end after its last record");
    if (close(fd) != 0) fail_call("close", path);
  });
}

void run(std::span<char*> words) {
  if (words.size() < 3) fail(kUsage);
  const std::string action = words[0];
  const char* path = words[1];
  const uint64_t count = parse_count("COUNT", words[2], kMost);
  if ((action == "create" || action == "stat") && words.size() == 3) {
    visit(path, count, action == "create" ? create_file : stat_file);
    return;
  }
  const bool reads = action == "read" || action == "check";
  if ((!reads && action != "write") || words.size() != (reads ? 4 : 6)) fail(kUsage);
  const size_t bytes = parse_count("BYTES", words[3], kMost);
  if (bytes % sizeof(uint64_t) != 0) fail("BYTES must be a multiple of 8");
  if (reads) {
    read_records(path, count, bytes, action == "check");
  } else {
    write_records(path, count, bytes, parse_count("FIRST", words[4], kMost) - 1,
                  parse_count("STEP", words[5], kMost));
  }
}

}  // namespace
}  // namespace headpond::bench

int main(int argc, char** argv) { headpond::bench::run(std::span(argv, argc).subspan(1)); }
