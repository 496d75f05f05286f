// Records whose bytes can be checked, and the file that they are written to.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <random>

#include "bench/worker.h"

namespace headpond::bench {

inline constexpr size_t kBlockBytes = 4096;
inline constexpr size_t kLargeBytes = 1 << 20;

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
  void resize(uint64_t bytes) const {
    if (ftruncate(fd_, static_cast<off_t>(bytes)) != 0) fail_call("ftruncate", path());
  }
  void sync() const {
    if (fsync(fd_) != 0) fail_call("fsync", path());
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

}  // namespace headpond::bench
