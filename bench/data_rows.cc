// The rows that move data: appends of three sizes, and random writes and reads.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>

#include "bench/worker.h"

namespace headpond::bench {
namespace {

constexpr size_t kBlockBytes = 4096;
constexpr size_t kLargeBytes = 1 << 20;

// A page-aligned record: fixed random bytes, between two copies of a stamp that tells records apart.
class Record {
 public:
  explicit Record(size_t bytes, uint64_t seed)
      : count_(bytes / sizeof(uint64_t)),
        words_(static_cast<uint64_t*>(std::aligned_alloc(kBlockBytes, std::max(bytes, kBlockBytes)))) {
    if (!words_) fail("out of memory");
    std::generate_n(words_.get(), count_, std::mt19937_64(seed));
  }

  void* data() const { return words_.get(); }
  void* stamped(uint64_t stamp) {
    words_[0] = words_[count_ - 1] = stamp;
    return data();
  }
  bool has_stamp(uint64_t stamp) const { return words_[0] == stamp && words_[count_ - 1] == stamp; }

 private:
  struct Free {
    void operator()(uint64_t* words) const { std::free(words); }
  };
  size_t count_;
  std::unique_ptr<uint64_t[], Free> words_;
};

// The data file of a worker's directory, for the length of a row.
class DataFile {
 public:
  DataFile(const Worker& worker, int flags)
      : worker_(worker), path_(worker.path("data")), fd_(open(path(), O_RDWR | O_CREAT | flags, 0644)) {
    if (fd_ < 0) fail_call("open", path());
  }
  DataFile(const DataFile&) = delete;
  ~DataFile() {
    if (close(fd_) != 0) fail_call("close", path());
    worker_.wait_for_all();
    if (worker_.is_owner() && unlink(path()) != 0) fail_call("unlink", path());
    worker_.wait_for_all();
  }

  void append(const void* data, size_t bytes) const { expect(write(fd_, data, bytes), bytes, "write"); }
  void write_at(const void* data, size_t bytes, uint64_t offset) const {
    expect(pwrite(fd_, data, bytes, static_cast<off_t>(offset)), bytes, "pwrite");
  }
  void read_at(void* data, size_t bytes, uint64_t offset) const {
    expect(pread(fd_, data, bytes, static_cast<off_t>(offset)), bytes, "pread");
  }
  uint64_t size() const {
    struct stat status;
    if (fstat(fd_, &status) != 0) fail_call("fstat", path());
    return status.st_size;
  }
  [[noreturn]] void fail_at(uint64_t offset) const {
    fail(path_ + " has wrong bytes in the record at offset " + std::to_string(offset));
  }

 private:
  const char* path() const { return path_.c_str(); }
  void expect(ssize_t moved, size_t bytes, const char* call) const {
    if (moved != static_cast<ssize_t>(bytes)) fail_call(call, path());
  }

  const Worker& worker_;
  std::string path_;
  int fd_;
};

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
