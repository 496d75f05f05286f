// The client's own system calls, which the hook never sees.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "client/hook/raw_syscall.h"

namespace headpond::client {

using hook::failed;
using hook::raw_syscall;

inline constexpr uint64_t kPageBytes = 4096;

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

// Zeroed memory that costs nothing until it is touched, or null.
template <typename T>
T* map_memory(size_t count) {
  const long address = raw_syscall(SYS_mmap, nullptr, count * sizeof(T), PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return failed(address) ? nullptr : reinterpret_cast<T*>(address);
}

template <typename T>
void unmap_memory(T* memory, size_t count) {
  if (memory != nullptr) raw_syscall(SYS_munmap, memory, count * sizeof(T));
}

// Opens a file for our own brief use, close-on-exec. A program that has used up its descriptors can still map
// a file or fork, so this may pass the soft limit.
inline long open_briefly(const char* path, int flags) {
  constexpr rlim_t kHeadroom = 4;
  long number = raw_syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC);
  rlimit limit{};
  if (number != -EMFILE || raw_syscall(SYS_getrlimit, RLIMIT_NOFILE, &limit) != 0) return number;
  const rlimit raised{std::min(limit.rlim_cur + kHeadroom, limit.rlim_max), limit.rlim_max};
  raw_syscall(SYS_setrlimit, RLIMIT_NOFILE, &raised);
  number = raw_syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC);
  raw_syscall(SYS_setrlimit, RLIMIT_NOFILE, &limit);
  return number;
}

// A descriptor from open_briefly that lasts for one scope.
class KernelFile {
 public:
  KernelFile(const char* path, int flags) : number_(static_cast<int>(open_briefly(path, flags))) {}
  KernelFile(const KernelFile&) = delete;
  KernelFile& operator=(const KernelFile&) = delete;
  ~KernelFile() {
    if (number_ >= 0) raw_syscall(SYS_close, number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }  // A negative errno if the open failed.

 private:
  int number_;
};

}  // namespace headpond::client
