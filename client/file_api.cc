// The calls of headpond.h for whole files and for tuning. What the volume cannot do in one step goes through
// libc.
#include <fcntl.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "client/direct.h"
#include "client/headpond.h"
#include "fs/types.h"

namespace headpond::client {
namespace {

long as_libc_result(long result) {
  if (result >= 0) return result;
  errno = static_cast<int>(-result);
  return -1;
}

// A cancelled thread would leave a descriptor, or a draft, behind.
template <typename Work>
long without_cancellation(const Work& work) {
  int state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  const long result = work();
  pthread_setcancelstate(state, nullptr);
  return result;
}

long read_all(int file, std::span<char> buffer) {
  for (size_t done = 0;;) {
    struct stat status {};  // Before 2.33 glibc exports no fstat, and a container may have such a one.
    if (done == buffer.size())
      return syscall(SYS_fstat, file, &status) != 0 ? -errno
             : S_ISDIR(status.st_mode)              ? -EISDIR
                                                    : std::max<long>(status.st_size, static_cast<long>(done));
    const ssize_t count = read(file, buffer.data() + done, buffer.size() - done);
    if (count == 0) return static_cast<long>(done);
    if (count < 0 && errno != EINTR) return -errno;
    done += std::max<ssize_t>(count, 0);
  }
}

long get_by_descriptor(const char* path, std::span<char> buffer) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return -errno;
  const long result = read_all(file, buffer);
  close(file);
  return result;
}

long write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return -errno;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return 0;
}

long put_by_renaming(const char* path, std::string_view bytes) {
  if (path == nullptr) return -EFAULT;
  const std::string_view whole = path;
  const size_t name_start = whole.rfind('/') + 1;
  const std::string_view name = path + name_start;
  if (name.empty() || name == "." || name == "..") return whole.empty() ? -ENOENT : -EISDIR;
  uint64_t unique = 0;
  if (getrandom(&unique, sizeof unique, 0) < 0) return -errno;
  char draft[fs::kMaxPathBytes];
  const int length = std::snprintf(draft, sizeof draft, "%.*s.headpond-put-%016" PRIx64,
                                   static_cast<int>(std::min(name_start, sizeof draft)), path, unique);
  if (static_cast<size_t>(length) >= sizeof draft) return -ENAMETOOLONG;

  const int file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  if (file < 0) return -errno;
  long result = write_all(file, bytes);
  if (close(file) != 0 && result == 0) result = -errno;
  if (result == 0 && rename(draft, path) != 0) result = -errno;
  if (result != 0) unlink(draft);
  return result;
}

}  // namespace
}  // namespace headpond::client

using namespace headpond::client;

int64_t headpond_get(const char* path, void* buffer, size_t capacity) {
  const std::span room(static_cast<char*>(buffer), capacity);
  if (const std::optional<long> result = direct::get(path, room)) return as_libc_result(*result);
  return as_libc_result(without_cancellation([&] { return get_by_descriptor(path, room); }));
}

int headpond_put(const char* path, const void* data, size_t size) {
  const std::string_view bytes(static_cast<const char*>(data), size);
  std::optional<long> result = direct::put(path, bytes);
  if (!result) result = without_cancellation([&] { return put_by_renaming(path, bytes); });
  return static_cast<int>(as_libc_result(*result));
}

int headpond_dsync() { return static_cast<int>(as_libc_result(direct::sync_replicas())); }

int headpond_cache_paths(size_t directories) {
  return static_cast<int>(as_libc_result(direct::cache_paths(directories)));
}

int headpond_delegate_writes(size_t min_bytes) {
  return static_cast<int>(as_libc_result(direct::delegate_writes(min_bytes)));
}
