// Reading, writing, sizing and syncing files.
#include <linux/falloc.h>
#include <sys/uio.h>

#include "client/calls.h"
#include "client/growth.h"
#include "client/location.h"
#include "client/mappings.h"
#include "fs/description.h"
#include "fs/file.h"

namespace headpond::client::calls {
namespace {

// Linux moves no more in one call.
constexpr size_t kMaxTransferBytes = INT_MAX & ~(kPageBytes - 1);

constexpr int kNoAppend = 0x20, kDontCache = 0x80;  // RWF_ flags that older headers lack.
constexpr int kVectorFlags = RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND | kDontCache;

enum class Direction : bool { kRead, kWrite };

template <Direction kDirection>
[[gnu::always_inline]] inline long move(fs::Description description, std::span<const iovec> buffers,
                                        int64_t offset, bool append = false) {
  if (mappings.has_unfilled()) [[unlikely]]
    fill_for_transfer(buffers);
  if constexpr (kDirection == Direction::kRead) {
    return as_result(fs::read(self.session, description, buffers, offset));
  } else {
    if (watches_growth()) [[unlikely]]
      return write_watched(description, buffers, offset, append);
    return as_result(fs::write(self.session, description, buffers, offset, append));
  }
}

template <Direction kDirection>
[[gnu::always_inline]] inline long move_one(const Request& request, int64_t offset) {
  const auto length = request.argument<size_t>(2);
  return with_description(request.argument<int>(0), [&](fs::Description description) -> long {
    if (length > SSIZE_MAX) return -EFAULT;
    auto* bytes = reinterpret_cast<void*>(request.call.args[1]);
    const iovec buffer{bytes, shared_range.bytes_before(bytes, std::min(length, kMaxTransferBytes))};
    if (buffer.iov_len == 0 && length != 0) return -EFAULT;
    const long result = move<kDirection>(description, {&buffer, 1}, offset);
    // Unlike readv, read refuses a directory even when it is asked for nothing.
    if (length == 0 && result == 0 && S_ISDIR(fs::type_of(self.session, description))) return -EISDIR;
    return result;
  });
}

// Drops the buffers that would take the total past the limit, or reach the pool. `part` is room for one that
// is cut short.
fs::Status limit_total(std::span<const iovec>& buffers, iovec& part) {
  if (std::ranges::any_of(buffers, [](const iovec& buffer) { return buffer.iov_len > SSIZE_MAX; }))
    return EINVAL;
  size_t total = 0;
  for (size_t index = 0; index < buffers.size(); ++index) {
    const iovec& buffer = buffers[index];
    const size_t usable = shared_range.bytes_before(buffer.iov_base, buffer.iov_len);
    if (usable < buffer.iov_len || total + usable > kMaxTransferBytes) {
      if (total + usable == 0) return EFAULT;
      part = {buffer.iov_base, std::min(usable, kMaxTransferBytes)};
      buffers = total > 0 ? buffers.first(index) : std::span<const iovec>(&part, 1);
      break;
    }
    total += usable;
  }
  return 0;
}

template <Direction kDirection>
long move_vector(const Request& request) {
  const long number = request.call.number;
  const bool has_flags = number == SYS_preadv2 || number == SYS_pwritev2;
  const bool has_offset = number != SYS_readv && number != SYS_writev;
  const int64_t offset = has_offset ? request.argument<int64_t>(3) : fs::kSharedOffset;
  if (has_offset && offset < (has_flags ? fs::kSharedOffset : 0)) return -EINVAL;
  const int flags = has_flags ? request.argument<int>(5) : 0;

  return with_description(request.argument<int>(0), [&](fs::Description description) -> long {
    if (!(kDirection == Direction::kRead ? is_readable(description) : is_writable(description)))
      return -EBADF;
    const auto count = request.argument<unsigned>(2);
    if (count > IOV_MAX) return -EINVAL;
    std::span buffers = request.array<const iovec>(1, count);
    iovec part{};
    if (const fs::Status status = limit_total(buffers, part)) return as_result(status);
    if (std::ranges::all_of(buffers, [](const iovec& buffer) { return buffer.iov_len == 0; })) return 0;
    const bool appends = (fs::flags_of(self.session, description) & O_APPEND) != 0;
    if ((flags & ~(kVectorFlags | (appends ? 0 : kNoAppend))) != 0) return -EOPNOTSUPP;
    const long result = move<kDirection>(description, buffers, offset, (flags & RWF_APPEND) != 0);
    if (kDirection == Direction::kWrite && result > 0 && (flags & (RWF_SYNC | RWF_DSYNC)) != 0) {
      // After EINTR the bytes would be written again.
      if (const fs::Status status = fs::sync(self.session, description))
        return status == EINTR ? -EIO : as_result(status);
    }
    return result;
  });
}

// Runs `change`, which may make a file `size` bytes long.
template <typename Change>
long resize(fs::Node node, int64_t size, const Change& change) {
  fs::Status status = check_growth(node, size);
  if (status == 0) status = change();
  if (status == 0) report_growth(node);
  if (status == 0 && mappings.has_unfilled()) fill_after_growth();
  return as_result(status);
}

// For calls that need no work in memory, but must be refused where Linux refuses them.
long check_only(const Request& request, bool valid) {
  return with_description(request.argument<int>(0), [&](fs::Description description) -> long {
    if (is_path_only(description)) return -EBADF;
    return valid ? 0 : -EINVAL;
  });
}

}  // namespace

long read(const Request& request) { return move_one<Direction::kRead>(request, fs::kSharedOffset); }

long write(const Request& request) { return move_one<Direction::kWrite>(request, fs::kSharedOffset); }

long pread(const Request& request) {
  const auto offset = request.argument<int64_t>(3);
  return offset < 0 ? -EINVAL : move_one<Direction::kRead>(request, offset);
}

long pwrite(const Request& request) {
  const auto offset = request.argument<int64_t>(3);
  return offset < 0 ? -EINVAL : move_one<Direction::kWrite>(request, offset);
}

long read_vector(const Request& request) { return move_vector<Direction::kRead>(request); }

long write_vector(const Request& request) { return move_vector<Direction::kWrite>(request); }

long seek(const Request& request) {
  return with_description(request.argument<int>(0), [&](fs::Description description) {
    return as_result(
        fs::seek(self.session, description, request.argument<int64_t>(1), request.argument<int>(2)));
  });
}

long truncate(const Request& request) {
  const auto size = request.argument<int64_t>(1);
  if (size < 0) return -EINVAL;
  return with_node(request, [&](fs::Node node) {
    return resize(node, size, [&] { return fs::truncate(self.session, self.credentials, node, size); });
  });
}

long truncate_open_file(const Request& request) {
  const auto size = request.argument<int64_t>(1);
  if (size < 0) return -EINVAL;
  return with_description(request.argument<int>(0), [&](fs::Description description) {
    return resize(fs::node_of(self.session, description), is_writable(description) ? size : 0,
                  [&] { return fs::truncate(self.session, description, size); });
  });
}

long allocate(const Request& request) {
  const int mode = request.argument<int>(1);
  const auto offset = request.argument<int64_t>(2), length = request.argument<int64_t>(3);
  const bool grows =
      (mode & FALLOC_FL_PUNCH_HOLE) == 0 && offset >= 0 && length > 0 && length <= INT64_MAX - offset;
  return with_description(request.argument<int>(0), [&](fs::Description description) {
    return resize(fs::node_of(self.session, description),
                  grows && is_writable(description) ? offset + length : 0,
                  [&] { return fs::allocate(self.session, description, mode, offset, length); });
  });
}

long sync_file(const Request& request) {
  return with_description(request.argument<int>(0), [&](fs::Description description) {
    return as_result(fs::sync(self.session, description));
  });
}

// It promises no durability, so there is nothing to do.
long sync_file_range(const Request& request) {
  constexpr unsigned kFlags =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  const auto offset = request.argument<int64_t>(1), length = request.argument<int64_t>(2);
  return check_only(request, offset >= 0 && length >= 0 && length <= INT64_MAX - offset &&
                                 (request.argument<unsigned>(3) & ~kFlags) == 0);
}

long sync_file_system(const Request& request) {
  const long status = check_only(request, true);
  return status != 0 ? status : as_result(process.volume.sync());
}

long advise(const Request& request) {
  return check_only(request,
                    request.argument<int64_t>(2) >= 0 && request.argument<unsigned>(3) <= POSIX_FADV_NOREUSE);
}

long read_ahead(const Request& request) {
  return with_description(request.argument<int>(0), [&](fs::Description description) -> long {
    if (!is_readable(description)) return -EBADF;
    return S_ISREG(fs::type_of(self.session, description)) ? 0 : -EINVAL;
  });
}

}  // namespace headpond::client::calls
