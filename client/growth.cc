#include "client/growth.h"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "client/calls.h"
#include "client/gate.h"
#include "client/stand_in.h"
#include "fs/attributes.h"
#include "fs/description.h"
#include "fs/file.h"

namespace headpond::client {
namespace {

constinit std::atomic<uint64_t> size_limit{RLIM_INFINITY};

uint64_t size_of(fs::Node node) {
  struct stat status {};
  return fs::stat(self.session, node, status) == 0 ? status.st_size : 0;
}

fs::Status refuse_growth() {
  raw_syscall(SYS_tgkill, raw_syscall(SYS_getpid), raw_syscall(SYS_gettid), SIGXFSZ);
  return EFBIG;
}

// The kernel ends an io_uring read at the size that it last heard of. A lookup tells it the new one.
[[gnu::noinline]] void show_size_to_kernel(fs::Node node) {
  PathText path;
  if (add_mount_path(path, node, false) == 0) raw_syscall(SYS_access, path.c_str(), F_OK);
}

// Writes no more than `room` bytes.
long write_within(fs::Description description, std::span<const iovec> buffers, int64_t offset, bool append,
                  uint64_t room) {
  size_t count = 0, bytes = 0;
  while (count < buffers.size() && buffers[count].iov_len <= room - bytes) bytes += buffers[count++].iov_len;
  const long whole = as_result(fs::write(self.session, description, buffers.first(count), offset, append));
  if (count == buffers.size() || whole != static_cast<long>(bytes)) return whole;
  if (room == 0) return as_result(refuse_growth());
  const iovec part{buffers[count].iov_base, room - bytes};
  const int64_t next = offset == fs::kSharedOffset ? offset : offset + whole;
  const long rest = as_result(fs::write(self.session, description, {&part, 1}, next, append));
  return rest < 0 && whole == 0 ? rest : whole + std::max(rest, 0L);
}

// A vfork child's limit is not its parent's, and the program that it starts reads its own.
long limit_changed(const Request& request) {
  const long result = call_kernel_inside(request.call);
  if (!in_vfork_child()) decide_on_watching_growth();
  return result;
}

}  // namespace

void decide_on_watching_growth() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  raw_syscall(SYS_getrlimit, RLIMIT_FSIZE, &limit);
  size_limit.store(limit.rlim_cur, std::memory_order_relaxed);
  const bool watches = limit.rlim_cur != RLIM_INFINITY || process.uses_ring.load(std::memory_order_relaxed);
  process.watches_growth.store(watches, std::memory_order_relaxed);
}

uint64_t file_size_limit() { return size_limit.load(std::memory_order_relaxed); }

long write_watched(fs::Description description, std::span<const iovec> buffers, int64_t offset, bool append) {
  const fs::Node node = fs::node_of(self.session, description);
  const uint64_t size = size_of(node), limit = size_limit.load(std::memory_order_relaxed);
  uint64_t start = offset == fs::kSharedOffset ? fs::offset_of(self.session, description) : offset;
  if (append || (fs::flags_of(self.session, description) & O_APPEND) != 0) start = size;
  const long result = write_within(description, buffers, offset, append, limit - std::min(start, limit));
  if (result > 0 && start + result > size) report_growth(node);
  return result;
}

fs::Status check_growth(fs::Node node, uint64_t size) {
  return size > size_limit.load(std::memory_order_relaxed) && size > size_of(node) ? refuse_growth() : 0;
}

void report_growth(fs::Node node) {
  if (process.uses_ring.load(std::memory_order_relaxed)) show_size_to_kernel(node);
}

long calls::set_limit(const Request& request) {
  const int first = request.call.number == SYS_prlimit64 ? 1 : 0;
  const bool changes = request.argument<int>(first) == RLIMIT_FSIZE && request.call.args[first + 1] != 0;
  return changes ? limit_changed(request) : kPassOn;
}

}  // namespace headpond::client
