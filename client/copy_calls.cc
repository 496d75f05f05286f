// copy_file_range, sendfile and splice, through a buffer of our own.
#include <poll.h>
#include <sys/ioctl.h>

#include "client/calls.h"
#include "client/gate.h"
#include "client/growth.h"
#include "client/location.h"
#include "fs/attributes.h"
#include "fs/description.h"
#include "fs/file.h"

namespace headpond::client::calls {
namespace {

constexpr size_t kMaxCopyBytes = INT_MAX & ~(kPageBytes - 1);

// Small enough to stay in the cache between the two copies. One is kept for the next call.
class Bounce {
 public:
  static constexpr size_t kBytes = 128 << 10;

  Bounce() : bytes_(kept_.exchange(nullptr, std::memory_order_acquire)) {
    if (bytes_ == nullptr) bytes_ = map_memory<char>(kBytes);
  }
  Bounce(const Bounce&) = delete;
  Bounce& operator=(const Bounce&) = delete;
  ~Bounce() { unmap_memory(kept_.exchange(bytes_, std::memory_order_acq_rel), kBytes); }

  char* bytes() const { return bytes_; }

 private:
  static inline constinit std::atomic<char*> kept_{nullptr};
  char* bytes_;
};

// The source or the destination of a copy: a file of ours, or any descriptor of the kernel's.
class End {
 public:
  // With `user_offset` the copy starts there, and the descriptor's own offset is left alone.
  End(int number, int64_t* user_offset) : number_(number), user_offset_(user_offset) {}

  long open() {
    const long status = borrow(number_, description_);
    if (status == 0) {
      flags_ = fs::flags_of(self.session, description_);
      if (const fs::Status failure = fs::stat(self.session, fs::node_of(self.session, description_), status_))
        return as_result(failure);
      offset_ = static_cast<int64_t>(fs::offset_of(self.session, description_));
    } else {
      if (status != kPassOn) return status;
      if (const long failure = raw_syscall(SYS_fstat, number_, &status_)) return failure;
      flags_ = static_cast<int>(raw_syscall(SYS_fcntl, number_, F_GETFL));
      offset_ = std::max(raw_syscall(SYS_lseek, number_, 0, SEEK_CUR), 0L);
    }
    if (user_offset_ != nullptr) offset_ = *user_offset_;
    return (flags_ & O_PATH) != 0 ? -EBADF : 0;
  }

  bool ours() const { return description_ != fs::Description::kNone; }
  bool readable() const { return (flags_ & O_ACCMODE) == O_RDONLY || (flags_ & O_ACCMODE) == O_RDWR; }
  bool writable() const { return (flags_ & O_ACCMODE) == O_WRONLY || (flags_ & O_ACCMODE) == O_RDWR; }
  bool appends() const { return (flags_ & O_APPEND) != 0; }
  bool is(mode_t type) const { return (status_.st_mode & S_IFMT) == type; }
  bool is_stream() const { return is(S_IFIFO) || is(S_IFSOCK); }
  bool has_user_offset() const { return user_offset_ != nullptr; }
  int64_t offset() const { return offset_; }
  const struct stat& status() const { return status_; }

  bool ready_for(short event) const {
    pollfd wanted{number_, event, 0};
    return raw_syscall(SYS_poll, &wanted, 1, 0) != 0;
  }

  // How much a pipe takes without blocking once it takes anything. A page may be part used at each end.
  size_t pipe_room() const {
    int queued = 0;
    raw_syscall(SYS_ioctl, number_, FIONREAD, &queued);
    return queued == 0 ? std::max<long>(raw_syscall(SYS_fcntl, number_, F_GETPIPE_SZ), PIPE_BUF) : PIPE_BUF;
  }

  // Consumes nothing until advance(), unless it is a stream.
  long read(char* bytes, size_t length) const {
    const iovec buffer{bytes, length};
    if (ours()) return as_result(fs::read(self.session, description_, {&buffer, 1}, offset_));
    return in_kernel(is_stream() ? SYS_read : SYS_pread64, bytes, length);
  }

  void advance(long bytes) {
    offset_ += bytes;
    if (user_offset_ != nullptr) return;
    if (ours()) {
      fs::set_offset(self.session, description_, offset_);
    } else if (!is_stream()) {
      raw_syscall(SYS_lseek, number_, offset_, SEEK_SET);
    }
  }

  long write(char* bytes, size_t length) {
    const iovec buffer{bytes, length};
    const int64_t offset = user_offset_ != nullptr ? offset_ : fs::kSharedOffset;
    const long result = !ours() ? in_kernel(user_offset_ != nullptr ? SYS_pwrite64 : SYS_write, bytes, length)
                        : watches_growth()
                            ? write_watched(description_, {&buffer, 1}, offset, false)
                            : as_result(fs::write(self.session, description_, {&buffer, 1}, offset));
    if (result > 0) offset_ += result;
    return result;
  }

  void report_offset() const {
    if (user_offset_ != nullptr) *user_offset_ = offset_;
  }

 private:
  long in_kernel(long call, char* bytes, size_t length) const {
    return call_kernel_outside(
        {call, {number_, reinterpret_cast<long>(bytes), static_cast<long>(length), offset_}});
  }

  int number_;
  int64_t* user_offset_;
  fs::Description description_ = fs::Description::kNone;
  int flags_ = 0;
  int64_t offset_ = 0;
  struct stat status_ {};
};

long open_both(End& from, End& to) {
  if (const long status = from.open()) return status;
  return to.open();
}

long copy_chunks(End& from, End& to, size_t length) {
  const Bounce bounce;
  if (bounce.bytes() == nullptr) return -ENOMEM;
  size_t copied = 0;
  while (copied < length) {
    const long got = from.read(bounce.bytes(), std::min(length - copied, Bounce::kBytes));
    const long put = got > 0 ? to.write(bounce.bytes(), got) : got;
    if (put <= 0) return copied > 0 ? static_cast<long>(copied) : put;
    from.advance(put);
    copied += put;
    if (put < got || from.is_stream()) break;
    // Only a call that can write nothing raises SIGXFSZ.
    if (to.is(S_IFREG) && static_cast<uint64_t>(to.offset()) >= file_size_limit()) break;
  }
  return static_cast<long>(copied);
}

long copy(End& from, End& to, size_t length) {
  if (from.offset() < 0 || to.offset() < 0 || length > SSIZE_MAX) return -EINVAL;
  length = std::min(length, to.is(S_IFIFO) ? to.pipe_room() : kMaxCopyBytes);
  const long result = copy_chunks(from, to, length);
  from.report_offset();
  to.report_offset();
  return result;
}

}  // namespace

long copy_file_range(const Request& request) {
  End from(request.argument<int>(0), request.argument<int64_t*>(1));
  End to(request.argument<int>(2), request.argument<int64_t*>(3));
  if (const long status = open_both(from, to)) return status;
  if (request.argument<unsigned>(5) != 0) return -EINVAL;
  if (from.is(S_IFDIR) || to.is(S_IFDIR)) return -EISDIR;
  if (!from.is(S_IFREG) || !to.is(S_IFREG)) return -EINVAL;
  if (!from.readable() || !to.writable() || to.appends()) return -EBADF;
  if (from.status().st_dev != to.status().st_dev) return -EXDEV;

  auto length = request.argument<uint64_t>(4);
  if (from.offset() + length < length || to.offset() + length < length) return -EOVERFLOW;
  if (from.offset() < 0 || to.offset() < 0) return -EINVAL;
  length = std::min<uint64_t>(length, std::max<int64_t>(from.status().st_size - from.offset(), 0));
  const uint64_t distance = std::abs(from.offset() - to.offset());
  if (from.status().st_ino == to.status().st_ino && distance < length) return -EINVAL;
  return copy(from, to, length);
}

long send_file(const Request& request) {
  End from(request.argument<int>(1), request.argument<int64_t*>(2));
  End to(request.argument<int>(0), nullptr);
  if (const long status = open_both(from, to)) return status;
  if (!from.readable()) return -EBADF;
  if (from.is_stream() && from.has_user_offset()) return -ESPIPE;
  if (!to.writable()) return -EBADF;
  if (to.appends() && !to.is(S_IFIFO)) return -EINVAL;
  auto length = request.argument<size_t>(3);
  if (from.is_stream() || (from.is(S_IFDIR) && length > 0)) return -EINVAL;
  // A file that is copied onto its own end must not be read for ever.
  if (from.ours() && length <= SSIZE_MAX && from.offset() >= 0)
    length = std::min<size_t>(length, std::max<int64_t>(from.status().st_size - from.offset(), 0));
  return copy(from, to, length);
}

long splice(const Request& request) {
  const auto length = request.argument<size_t>(4);
  if (length == 0) return 0;
  End from(request.argument<int>(0), request.argument<int64_t*>(1));
  End to(request.argument<int>(2), request.argument<int64_t*>(3));
  if (const long status = open_both(from, to)) return status;
  const End& pipe = from.is(S_IFIFO) ? from : to;
  if (pipe.is(S_IFIFO) && pipe.has_user_offset()) return -ESPIPE;
  if (!from.readable() || !to.writable()) return -EBADF;
  if (!pipe.is(S_IFIFO) || from.is(S_IFDIR) || (to.ours() && to.appends())) return -EINVAL;
  if ((request.argument<unsigned>(5) & SPLICE_F_NONBLOCK) != 0 &&
      !pipe.ready_for(&pipe == &from ? POLLIN : POLLOUT))
    return -EAGAIN;
  return copy(from, to, length);
}

}  // namespace headpond::client::calls
