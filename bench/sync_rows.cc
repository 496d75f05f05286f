// Writes that end in fsync, which is where replication is paid for.
#include <thread>

#include "bench/data_file.h"

namespace headpond::bench {
namespace {

constexpr size_t kSmallBytes = 128;
constexpr int kCheckpoints = 4;
constexpr std::chrono::milliseconds kComputeTimePerMiB{6};

void append_and_sync(const DataFile& file, Record& record, size_t bytes, uint64_t index, bool syncs) {
  file.append(record.stamped(index), bytes);
  if (syncs) file.sync();
}

void check_records(const DataFile& file, size_t bytes, uint64_t count) {
  const Record found(bytes, 0);
  for (const uint64_t index : {uint64_t{0}, count / 2, count - 1}) {
    file.read_at(found.data(), bytes, index * bytes);
    if (!found.has_stamp(index)) file.fail_at(index * bytes);
  }
}

void run_appends(const Worker& worker, const char* row, size_t bytes, uint64_t count, bool syncs_each) {
  const DataFile file(worker, O_APPEND);
  Record record(bytes, 1);
  file.sync();
  worker.measure(row, count,
                 [&](uint64_t i) { append_and_sync(file, record, bytes, i, syncs_each || i + 1 == count); });
  check_records(file, bytes, count);
}

}  // namespace

void run_synced(const Worker& worker) {
  run_appends(worker, "small-sync", kSmallBytes, worker.options().operations, true);
  run_appends(worker, "sequential", kLargeBytes, worker.options().data_bytes / kLargeBytes, false);
}

// Each checkpoint is a new file, which replaces the one before.
void run_checkpoints(const Worker& worker) {
  const uint64_t count = worker.options().data_bytes / kLargeBytes;
  const std::string last = worker.path("checkpoint");
  Record record(kLargeBytes, 1);
  int64_t total_ns = 0;
  for (int round = 0; round < kCheckpoints; ++round) {
    if (round > 0) std::this_thread::sleep_for(count * kComputeTimePerMiB);
    const DataFile file(worker, O_APPEND);
    total_ns += worker.time("checkpoint", count, [&](uint64_t i) {
      append_and_sync(file, record, kLargeBytes, i, i + 1 == count);
      if (i + 1 < count) return;
      if (round > 0 && unlink(last.c_str()) != 0) fail_call("unlink", last.c_str());
      if (link(worker.path("data").c_str(), last.c_str()) != 0) fail_call("link", last.c_str());
    });
    check_records(file, kLargeBytes, count);
  }
  if (unlink(last.c_str()) != 0) fail_call("unlink", last.c_str());
  print_row("checkpoint", kCheckpoints * count,
            static_cast<double>(total_ns) / static_cast<double>(kCheckpoints * count));
}

}  // namespace headpond::bench
