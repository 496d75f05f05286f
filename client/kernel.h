// The client's own system calls, which the hook never sees.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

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

// A close-on-exec descriptor that lasts for one scope.
class KernelFile {
 public:
  KernelFile(const char* path, int flags)
      : number_(static_cast<int>(raw_syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC))) {}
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
