// The workload "copy": large reads and writes, each beside a plain memory copy of the same shape.
#include <sys/mman.h>

#include <cstring>

#include "bench/data_file.h"

namespace headpond::bench {
namespace {

// Memory in the file's place. It has huge pages where the kernel gives them, and is touched before it is
// timed.
class Array {
 public:
  explicit Array(size_t bytes)
      : mapped_bytes_(bytes + kHugePageBytes),
        mapping_(mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (mapping_ == MAP_FAILED) fail_call("map", "memory to copy to");
    start_ = static_cast<char*>(mapping_) + -reinterpret_cast<uintptr_t>(mapping_) % kHugePageBytes;
    madvise(start_, bytes, MADV_HUGEPAGE);
    std::memset(start_, 1, bytes);
    madvise(start_, bytes, kCollapse);
  }
  Array(const Array&) = delete;
  ~Array() { munmap(mapping_, mapped_bytes_); }

  char* at(uint64_t offset) const { return start_ + offset; }

 private:
  static constexpr size_t kHugePageBytes = 2 << 20;
  static constexpr int kCollapse = 25;  // MADV_COLLAPSE, which works where huge pages are switched off.
  size_t mapped_bytes_;
  void* mapping_;
  char* start_;
};

void run_size(const Worker& worker, const Array& array, size_t mib) {
  const size_t bytes = mib << 20;
  const uint64_t count = worker.options().data_bytes / bytes;
  if (count == 0) return;
  const auto measure = [&](std::string row, auto call) {
    worker.measure((row += "-" + std::to_string(mib) + "m").c_str(), count, call);
  };
  const DataFile file(worker, 0);
  Record record(bytes, 1);
  const Record found(bytes, 2);
  const auto check_file = [&](uint64_t first_stamp) {
    for (uint64_t i = 0; i < count; ++i) {
      file.read_at(found.data(), bytes, i * bytes);
      if (std::memcmp(found.data(), record.stamped(first_stamp + i), bytes) != 0) file.fail_at(i * bytes);
    }
  };

  measure("extend", [&](uint64_t i) { file.write_at(record.stamped(count + i), bytes, i * bytes); });
  check_file(count);
  measure("copy-in", [&](uint64_t i) { std::memcpy(array.at(i * bytes), record.stamped(i), bytes); });
  measure("overwrite", [&](uint64_t i) { file.write_at(record.stamped(i), bytes, i * bytes); });
  measure("copy-out", [&](uint64_t i) {
    std::memcpy(found.data(), array.at(i * bytes), bytes);
    if (!found.has_stamp(i)) fail("memory has wrong bytes");
  });
  measure("read", [&](uint64_t i) {
    file.read_at(found.data(), bytes, i * bytes);
    if (!found.has_stamp(i)) file.fail_at(i * bytes);
  });
  check_file(0);
}

}  // namespace

void run_copy(const Worker& worker) {
  const Array array(worker.options().data_bytes);
  for (const size_t mib : {1, 64}) run_size(worker, array, mib);
}

}  // namespace headpond::bench
