#include "services/fuse/open_file.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include "fs/description.h"
#include "fs/file_lock.h"
#include "fs/shared_contents.h"
#include "services/fuse/caller.h"

namespace headpond::services {

using namespace std::chrono_literals;

void OpenFile::close(fs::Session& session) {
  const std::lock_guard lock(mutex_);
  for (const uint64_t owner : lock_owners_) fs::release_record_locks(session, description_, holder_, owner);
  fs::release(session, description_, holder_);
}

OpenFile::Access OpenFile::access_of(pid_t thread, bool writing, size_t bytes) {
  if (!shared_) return Access::kUnknown;
  const auto [number, arguments] = call_of(thread, asynchronous_ ? 0ms : 250ms);
  const auto sequential_if = [](bool condition) {
    return condition ? Access::kSequential : Access::kPositional;
  };
  // A call that goes the other way, or is too short, is not the one that made this request.
  switch (number) {
    case SystemCall::kHidden: return Access::kUnknown;
    case SystemCall::kRunning: asynchronous_ = true; return Access::kUnknown;
    case SYS_read:
    case SYS_write: return sequential_if(writing == (number == SYS_write) && bytes <= arguments[2]);
    case SYS_readv:
    case SYS_writev: return sequential_if(writing == (number == SYS_writev));
    case SYS_preadv2:
    case SYS_pwritev2: return sequential_if(arguments[3] == UINT64_MAX);
    case SYS_sendfile: return sequential_if(writing || arguments[2] == 0);
    case SYS_splice:
    case SYS_copy_file_range: return sequential_if(arguments[writing ? 3 : 1] == 0);
    default: return Access::kPositional;  // pread and its kin, or a wait for asynchronous I/O.
  }
}

template <typename Move>
fs::Result<size_t> OpenFile::transfer(fs::Session& session, uint64_t offset, Access access, bool writing,
                                      const Move& move) {
  if (access == Access::kUnknown && offset == kernel_offset_ && !strayed_ && !asynchronous_)
    access = Access::kSequential;

  if (access == Access::kSequential) {
    if (offset != kernel_offset_ || strayed_)
      fs::set_offset(session, description_, offset);  // After an lseek.
    const fs::Result<size_t> count = move(fs::kSharedOffset);
    kernel_offset_ = offset + *count;
    strayed_ = false;
    return count;
  }
  const fs::Result<size_t> count = move(static_cast<int64_t>(offset));
  if (count && access == Access::kUnknown) {
    // Either a pwrite or a write after an lseek. The shared offset follows, but never back over data.
    const uint64_t end = offset + *count;
    if (!writing || end > fs::offset_of(session, description_)) fs::set_offset(session, description_, end);
    strayed_ = true;
  }
  return count;
}

fs::Result<size_t> OpenFile::read(fs::Session& session, iovec buffer, uint64_t offset, pid_t thread) {
  const std::lock_guard lock(mutex_);
  return transfer(session, offset, access_of(thread, false, buffer.iov_len), false, [&](int64_t at) {
    return fs::read(session, description_, {&buffer, 1}, at);
  });
}

fs::Result<size_t> OpenFile::write(fs::Session& session, iovec buffer, uint64_t offset, pid_t thread,
                                   int flags) {
  const std::lock_guard lock(mutex_);
  if (((flags ^ kernel_flags_) & O_APPEND) != 0) {  // F_SETFL does not reach us.
    fs::set_flags(session, description_,
                  (fs::flags_of(session, description_) & ~O_APPEND) | (flags & O_APPEND));
    kernel_flags_ = flags;
  }
  const auto move = [&](int64_t at) { return fs::write(session, description_, {&buffer, 1}, at); };
  const Access access = access_of(thread, true, buffer.iov_len);
  if (((flags | fs::flags_of(session, description_)) & O_APPEND) == 0 || access == Access::kPositional)
    return transfer(session, offset, access, true, move);
  // The kernel's offset is its idea of the file's size, which may be out of date.
  const fs::Result<size_t> count = move(fs::kSharedOffset);
  kernel_offset_ = offset + *count;
  shared_ |= kernel_offset_ != fs::offset_of(session, description_);
  return count;
}

fs::Result<uint64_t> OpenFile::seek(fs::Session& session, int64_t offset, int whence) {
  const std::lock_guard lock(mutex_);
  const fs::Result<uint64_t> found = fs::seek(session, description_, offset, whence);
  if (found) {
    kernel_offset_ = *found;
    strayed_ = false;
  }
  return found;
}

fs::Description OpenFile::share() {
  const std::lock_guard lock(mutex_);
  shared_ = true;
  return description_;
}

fs::Status OpenFile::replace(fs::Session& session, fs::Description description) {
  const std::lock_guard lock(mutex_);
  if (const fs::Status status = fs::retain(session, description, holder_)) return status;
  const bool same_inode = fs::node_of(session, description) == fs::node_of(session, description_);
  if (same_inode) std::swap(description, description_);
  fs::release(session, description, holder_);
  if (!same_inode) return EINVAL;
  kernel_offset_ = fs::offset_of(session, description_);
  shared_ = true;
  strayed_ = false;
  return 0;
}

void OpenFile::note_lock_owner(uint64_t owner) {
  const std::lock_guard lock(mutex_);
  lock_owners_.insert(owner);
}

fs::Status OpenFile::flush(fs::Session& session, uint64_t owner) {
  const std::lock_guard lock(mutex_);
  const fs::Status status = fs::publish(session, description_);
  lock_owners_.erase(owner);
  fs::release_record_locks(session, description_, holder_, owner);
  return status == EINTR ? EIO : status;
}

}  // namespace headpond::services
