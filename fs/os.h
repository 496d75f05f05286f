// The few things that fs/ asks of the kernel. None is a cancellation point, and none changes errno.
#pragma once

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "fs/shared.h"
#include "fs/types.h"

namespace headpond::fs::os {

// Returns a negative errno on failure.
template <typename... Args>
long call(long number, Args... args) {
  const int saved = errno;
  long result = syscall(number, args...);
  if (result == -1) result = -errno;
  errno = saved;
  return result;
}

inline constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;

// The clock of the kernel's own file times.
inline Time now() {
  timespec time;
  clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return time.tv_sec * kNanosecondsPerSecond + time.tv_nsec;
}

// Sleeps while a futex holds `value`, but may return at any time.
inline void wait(const Shared<uint32_t>& futex, uint32_t value, const timespec* limit) {
  call(SYS_futex, &futex, FUTEX_WAIT, value, limit);
}
inline void wake(const Shared<uint32_t>& futex, int threads) { call(SYS_futex, &futex, FUTEX_WAKE, threads); }
inline void ring(Shared<uint32_t>& futex, int threads = INT32_MAX) {
  futex.fetch_add(1);
  wake(futex, threads);
}

// What tells this process's namespace of process ids from others. 0 if that is not known.
inline uint64_t pid_namespace() {
  struct stat status;
  return call(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid", &status, 0) == 0 ? status.st_ino : 0;
}

// An open descriptor, or a negative errno.
class File {
 public:
  File(const char* path, int flags, mode_t mode = 0)
      : descriptor_(static_cast<int>(call(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode))) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) call(SYS_close, descriptor_);
  }

  int descriptor() const { return descriptor_; }
  Status error() const { return descriptor_ < 0 ? -descriptor_ : 0; }

 private:
  int descriptor_;
};

inline Status write_all(int descriptor, std::string_view bytes, uint64_t position) {
  while (!bytes.empty()) {
    const long written = call(SYS_pwrite64, descriptor, bytes.data(), bytes.size(), position);
    if (written == -EINTR) continue;
    if (written <= 0) return written == 0 ? EIO : static_cast<Status>(-written);
    bytes.remove_prefix(written);
    position += written;
  }
  return 0;
}

// Takes or changes an open-file lock on some bytes. It lasts while the open file does, also in a mapping.
inline Status lock_bytes(int descriptor, short type, uint64_t first, off_t count) {
  struct flock lock = {
      .l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(first), .l_len = count};
  return static_cast<Status>(-call(SYS_fcntl, descriptor, F_OFD_SETLK, &lock));
}
inline Status lock_byte(int descriptor, short type, uint64_t byte) {
  return lock_bytes(descriptor, type, byte, 1);
}

}  // namespace headpond::fs::os
