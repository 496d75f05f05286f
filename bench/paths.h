// Paths that are made before a row is timed, and the calls on names. A call that fails ends the benchmark.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "bench/worker.h"

namespace headpond::bench {

// "prefix.000000042"
inline std::string numbered(std::string prefix, uint64_t number) {
  prefix += ".000000000";
  for (auto digit = prefix.rbegin(); number != 0 && *digit != '.'; ++digit, number /= 10) {
    *digit = static_cast<char>('0' + number % 10);
  }
  return prefix;
}

// Paths of one length, packed in the order of their use, so that fetching the next one misses no cache.
class Paths {
 public:
  template <typename Make>
  Paths(uint64_t count, Make make) : stride_(count == 0 ? 0 : make(0).size() + 1), text_(stride_ * count) {
    for (uint64_t i = 0; i < count; ++i) {
      const std::string path = make(i);
      if (path.size() + 1 != stride_) fail(path + " is not as long as the other paths");
      path.copy(&text_[i * stride_], stride_);
    }
  }

  const char* operator[](uint64_t i) const { return &text_[i * stride_]; }

 private:
  size_t stride_;
  std::vector<char> text_;
};

inline void create_file(const char* path) {
  const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);
  if (fd < 0 || close(fd) != 0) fail_call("create", path);
}

inline void stat_file(const char* path) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) fail_call("stat", path);
}

inline void open_file(const char* path) {
  const int fd = open(path, O_RDONLY);
  if (fd < 0 || close(fd) != 0) fail_call("open", path);
}

inline void rename_file(const char* path, const char* new_path) {
  if (rename(path, new_path) != 0) fail_call("rename", path);
}

inline void unlink_file(const char* path) {
  if (unlink(path) != 0) fail_call("unlink", path);
}

inline void make_directory(const std::string& path) {
  if (mkdir(path.c_str(), 0755) != 0) fail_call("mkdir", path.c_str());
}

inline void remove_directory(const std::string& path) {
  if (rmdir(path.c_str()) != 0) fail_call("rmdir", path.c_str());
}

}  // namespace headpond::bench
