#include "services/fuse/open_file.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>

#include <charconv>

#include "fs/description.h"
#include "fs/file_lock.h"
#include "services/base/system.h"

namespace headpond::services {
namespace {

constexpr int kTriesWhileRunning = 100;

}  // namespace

void OpenFile::close(fs::Session& session) {
  const std::lock_guard lock(mutex_);
  for (const uint64_t owner : lock_owners_) fs::release_record_locks(session, description_, holder_, owner);
  fs::release(session, description_, holder_);
}

// Which call the thread is waiting in. The kernel says so only to those who could trace it.
OpenFile::Access OpenFile::access_of(pid_t thread) {
  for (int tries = 0; tries < kTriesWhileRunning; ++tries) {
    const std::string line = read_file("/proc/" + std::to_string(thread) + "/syscall").value_or("");
    if (line.starts_with("running")) {
      sched_yield();
      continue;
    }
    long number = -1;
    std::from_chars(line.data(), line.data() + line.size(), number);
    switch (number) {
      case SYS_read:
      case SYS_write:
      case SYS_readv:
      case SYS_writev: return Access::kSequential;
      case SYS_pread64:
      case SYS_pwrite64:
      case SYS_preadv:
      case SYS_pwritev:
      case SYS_io_submit: return Access::kPositional;
      default: return Access::kUnknown;
    }
  }
  return Access::kUnknown;
}

template <typename Move>
fs::Result<size_t> OpenFile::transfer(fs::Session& session, uint64_t offset, pid_t thread, bool writing,
                                      const Move& move) {
  Access access = shared_ ? access_of(thread) : Access::kUnknown;
  if (access == Access::kUnknown && offset == kernel_offset_ && !strayed_) access = Access::kSequential;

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
  return transfer(session, offset, thread, false, [&](int64_t at) {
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
  if ((fs::flags_of(session, description_) & O_APPEND) == 0)
    return transfer(session, offset, thread, true, move);
  // The kernel's offset is its idea of the file's size, which may be out of date.
  const fs::Result<size_t> count = move(fs::kSharedOffset);
  kernel_offset_ = offset + *count;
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

void OpenFile::flush(fs::Session& session, uint64_t owner) {
  const std::lock_guard lock(mutex_);
  lock_owners_.erase(owner);
  fs::release_record_locks(session, description_, holder_, owner);
}

}  // namespace headpond::services
