// The rows that move data: appends of three sizes, and random writes and reads.
#include <cstring>

#include "bench/data_file.h"

namespace headpond::bench {
namespace {

uint64_t append_stamp(uint64_t writer, uint64_t sequence) { return sequence * kMaxProcesses + writer; }

// Every writer's records must be there, whole, once each and in its order.
void check_appended(const DataFile& file, size_t bytes, uint64_t writers, uint64_t count_each) {
  const uint64_t size = writers * count_each * bytes;
  if (file.size() != size) file.fail_at(std::min(file.size(), size));
  Record expected(bytes, 1);
  std::vector<uint64_t> next(writers);
  std::vector<char> chunk(kLargeBytes);
  for (uint64_t offset = 0; offset < size; offset += bytes) {
    if (offset % kLargeBytes == 0) file.read_at(chunk.data(), std::min(kLargeBytes, size - offset), offset);
    const char* record = &chunk[offset % kLargeBytes];
    uint64_t stamp = 0;
    std::memcpy(&stamp, record, sizeof stamp);
    const uint64_t writer = stamp % kMaxProcesses;
    if (writer >= writers ||
        std::memcmp(record, expected.stamped(append_stamp(writer, next[writer]++)), bytes) != 0) {
      file.fail_at(offset);
    }
  }
}

void run_append(const Worker& worker, const char* row, size_t bytes, uint64_t total_bytes) {
  if (!worker.wants(row)) return;
  const uint64_t count = total_bytes / bytes / worker.options().processes;
  const uint64_t writer = worker.place_among_sharers();
  const DataFile file(worker, O_APPEND);
  Record record(bytes, 1);
  worker.measure(row, count,
                 [&](uint64_t i) { file.append(record.stamped(append_stamp(writer, i)), bytes); });
  if (worker.is_owner()) check_appended(file, bytes, worker.sharers(), count);
}

// The offsets of this worker's blocks, each once, in a random order. Sharers' blocks alternate.
std::vector<uint64_t> random_offsets(const Worker& worker, uint64_t count, uint64_t salt) {
  std::vector<uint64_t> offsets;
  offsets.reserve(count);
  for (const uint64_t block : worker.shuffled(count, salt)) {
    offsets.push_back((block * worker.sharers() + worker.place_among_sharers()) * kBlockBytes);
  }
  return offsets;
}

void run_random(const Worker& worker) {
  if (!worker.wants("write-4k") && !worker.wants("read-4k")) return;
  const uint64_t part_bytes =
      worker.options().data_bytes / worker.options().processes / kLargeBytes * kLargeBytes;
  const uint64_t count = part_bytes / kBlockBytes;
  const DataFile file(worker, 0);
  const Record filler(kLargeBytes, 2);
  for (uint64_t done = 0; done < part_bytes; done += kLargeBytes) {
    file.write_at(filler.data(), kLargeBytes, worker.place_among_sharers() * part_bytes + done);
  }

  Record record(kBlockBytes, 3);
  std::vector<uint64_t> offsets = random_offsets(worker, count, 5);
  worker.measure("write-4k", count,
                 [&](uint64_t i) { file.write_at(record.stamped(offsets[i]), kBlockBytes, offsets[i]); });

  const Record found(kBlockBytes, 4);
  offsets = random_offsets(worker, count, 6);
  // Comparing 4 KiB would take a good part of a read's time, so the timed pass checks only the stamps.
  worker.measure("read-4k", count, [&](uint64_t i) {
    file.read_at(found.data(), kBlockBytes, offsets[i]);
    if (!found.has_stamp(offsets[i])) file.fail_at(offsets[i]);
  });
  for (const uint64_t offset : offsets) {
    std::memset(found.data(), 0, kBlockBytes);
    file.read_at(found.data(), kBlockBytes, offset);
    if (std::memcmp(found.data(), record.stamped(offset), kBlockBytes) != 0) file.fail_at(offset);
  }
}

}  // namespace

void run_data_rows(const Worker& worker) {
  const uint64_t bytes = worker.options().data_bytes;
  run_append(worker, "append-128", 128, bytes / 8);
  run_append(worker, "append-4k", kBlockBytes, bytes);
  run_append(worker, "append-1m", kLargeBytes, bytes);
  run_random(worker);
}

}  // namespace headpond::bench
