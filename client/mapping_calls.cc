// mmap, and the calls that change a mapping. The kernel's own mremap would show the next file's blocks.
#include <sys/stat.h>

#include "client/calls.h"
#include "client/gate.h"
#include "client/mappings.h"
#include "client/open_file.h"
#include "client/settings.h"
#include "client/sharing.h"
#include "client/stand_in.h"
#include "fs/description.h"
#include "fs/file.h"
#include "fs/mapping.h"
#include "fs/shared_contents.h"

namespace headpond::client::calls {
namespace {

constexpr uint64_t kMaxMappingBytes = uint64_t{1} << 56;
constexpr int kDontUnmap = 4;  // A flag of mremap's that older headers lack.

struct Range {
  uintptr_t start, end;

  static Range of(uintptr_t start, uint64_t length) { return {start, start + round_up(length, kPageBytes)}; }
  static Range of(const Request& request) {
    return of(request.argument<uintptr_t>(0), request.argument<uint64_t>(1));
  }
  bool valid() const { return start % kPageBytes == 0 && start < end; }
  uint64_t length() const { return end - start; }
  bool is_ours() const { return valid() && !mappings.overlapping(start, end).empty(); }
};

// Runs `change`, a system call that replaces or removes whatever is in a range. Requires the mutex.
template <typename Change>
long overwrite(Range range, const Change& change) {
  if (!range.is_ours()) return change();
  if (connect() == 0 && mappings.cut(range.start, range.end) != 0) return -ENOMEM;
  const long result = change();
  if (!failed(result)) mappings.remove(range.start, range.end);
  return result;
}

void unmap_range(Range range) {
  overwrite(range, [&] { return raw_syscall(SYS_munmap, range.start, range.length()); });
}

// Maps a piece where `flags` say, and records it. Requires the mutex.
long place(Piece piece, int flags) {
  const uint64_t length = piece.length();
  const auto reserve = [&] { return reserve_piece(piece, flags); };
  const long address = (flags & MAP_FIXED) != 0 ? overwrite({piece.start, piece.end}, reserve) : reserve();
  if (failed(address)) return address;
  piece.start = address, piece.end = address + length, piece.filled = false;
  mappings.remove(piece.start, piece.end);  // Any that were unmapped without libc's help.
  fs::Status status = mappings.add(piece);
  if (status == 0) status = mappings.fill_ahead(piece.start, piece.end);
  if (status == 0) return address;
  unmap_range({piece.start, piece.end});
  return status == ENOSPC ? -ENOMEM : as_result(status);
}

// For a private mapping that the pool cannot give, as a noexec mount gives no code.
long place_copy(const Piece& piece, int flags) {
  const auto reserve = [&] {
    return raw_syscall(SYS_mmap, piece.start, piece.length(), PROT_READ | PROT_WRITE,
                       flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  };
  const long address = (flags & MAP_FIXED) != 0 ? overwrite({piece.start, piece.end}, reserve) : reserve();
  if (failed(address)) return address;
  const iovec whole{reinterpret_cast<void*>(address), piece.length()};
  long status = as_result(
      fs::read(self.session, piece.description, {&whole, 1}, static_cast<int64_t>(piece.offset)).error());
  if (status == 0) status = raw_syscall(SYS_mprotect, address, piece.length(), piece.protection);
  if (status != 0) raw_syscall(SYS_munmap, address, piece.length());
  return status != 0 ? status : address;
}

long map_file(const Request& request, fs::Description description) {
  const auto length = request.argument<uint64_t>(1), offset = request.argument<uint64_t>(5);
  const int protection = request.argument<int>(2), flags = request.argument<int>(3), type = flags & MAP_TYPE;
  if (offset % kPageBytes != 0) return -EINVAL;
  if (is_path_only(description)) return -EBADF;
  if (length == 0 || (flags & MAP_HUGETLB) != 0) return -EINVAL;
  if (length > kMaxMappingBytes) return -ENOMEM;
  if (offset > fs::kMaxFileBytes - round_up(length, kPageBytes)) return -EOVERFLOW;
  if (type != MAP_PRIVATE && type != MAP_SHARED && type != MAP_SHARED_VALIDATE) return -EINVAL;
  const fs::Medium medium = process.volume.medium();
  const bool persistent = medium == fs::Medium::kFsDax || medium == fs::Medium::kDevDax;
  if (type == MAP_SHARED_VALIDATE && (flags & MAP_SYNC) != 0 && !persistent) return -EOPNOTSUPP;
  const bool shared = type != MAP_PRIVATE;
  if (!is_readable(description) || (shared && (protection & PROT_WRITE) != 0 && !is_writable(description)))
    return -EACCES;
  if (!S_ISREG(fs::type_of(self.session, description))) return -ENODEV;
  // Other nodes' bytes are waited for here, and not under the mutex.
  if (has_shared_tree() && length <= process.volume.size_bytes() - process.volume.used_bytes()) {
    const fs::Status status = fs::fetch(self.session, description, offset, length);
    if (status == EIO || status == EINTR) return as_result(status);
  }

  const Range range = Range::of(request);
  const Piece piece{range.start, range.end, description, offset, protection, shared, false};
  const Locked locked(mappings.mutex());
  const long result = place(piece, flags);
  return !shared && result == -EPERM ? place_copy(piece, flags) : result;
}

// FUSE refuses to share a mapping, but if the file is the buffer's then we can.
long map_foreign(const Request& request) {
  const long result = [&] {
    if ((request.argument<int>(3) & MAP_FIXED) == 0) return call_kernel_inside(request.call);
    const Locked locked(mappings.mutex());
    return overwrite(Range::of(request), [&] { return call_kernel_inside(request.call); });
  }();
  if (result != -ENODEV || !settings.mounted) return result;
  const int number = request.argument<int>(4);
  struct stat found {};
  if (raw_syscall(SYS_fstat, number, &found) != 0 || found.st_dev != settings.mount_device) return result;
  const auto description = description_behind(number);
  if (!description || connect() != 0 || borrow(*description) != 0) return result;
  return map_file(request, *description);
}

// The part of the file that follows a piece, as a piece at `range`.
Piece continuation(const Piece& last, Range range) {
  Piece next = last;
  next.start = range.start, next.end = range.end;
  next.offset += last.length();
  next.filled = next.copied = false;
  return next;
}

// Whether one file's pages, in order, make up all of a range that has been cut.
bool is_one_mapping(Range range) {
  const std::span<Piece> pieces = mappings.overlapping(range.start, range.end);
  uintptr_t next = range.start;
  for (const Piece& piece : pieces) {
    if (piece.start != next || piece.description != pieces[0].description ||
        piece.shared != pieces[0].shared || piece.offset != pieces[0].offset + (next - range.start))
      return false;
    next = piece.end;
  }
  return next == range.end;
}

// A private piece has pages of its own, which only the kernel can move, and only run by run.
long move_piece(Piece piece, uintptr_t to) {
  const uintptr_t from = piece.start;
  piece.end = to + piece.length(), piece.start = to;
  if (piece.shared || !piece.filled) return place(piece, MAP_FIXED);
  const auto move_run = [&](const fs::MappedRun& run) {
    const uint64_t skip = run.file_offset - piece.offset;
    const long result = raw_syscall(SYS_mremap, from + skip, run.length, run.length,
                                    MREMAP_MAYMOVE | MREMAP_FIXED, to + skip);
    return failed(result) ? static_cast<fs::Status>(-result) : 0;
  };
  const fs::Status status =
      piece.copied ? move_run({piece.offset, 0, piece.length()})
                   : fs::map_range(self.session, piece.description, piece.offset, piece.length(), move_run);
  return as_result(status != 0 ? status : mappings.add(piece));
}

// Moves `old`, which is no longer than `length`, to `wanted` or to anywhere if that is null.
long move_mapping(Range old, uint64_t length, uintptr_t wanted) {
  const auto reserve = [&] {
    return raw_syscall(SYS_mmap, wanted, length, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (wanted != 0 ? MAP_FIXED : 0), -1, 0);
  };
  const long address = wanted != 0 ? overwrite(Range::of(wanted, length), reserve) : reserve();
  if (failed(address)) return address;
  const Range moved = Range::of(address, length);
  long result = 0;
  if (length > old.length()) {
    const Piece last = mappings.overlapping(old.start, old.end).back();
    result = place(continuation(last, {moved.start + old.length(), moved.end}), MAP_FIXED);
  }
  for (uintptr_t next = old.start; next < old.end && !failed(result);) {
    const Piece piece = mappings.overlapping(next, old.end).front();
    result = move_piece(piece, moved.start + (next - old.start));
    next = piece.end;
  }
  unmap_range(failed(result) ? moved : old);
  return failed(result) ? result : address;
}

long remap_ours(Range old, uint64_t length, int flags, uintptr_t wanted) {
  const bool fixed = (flags & MREMAP_FIXED) != 0, may_move = (flags & MREMAP_MAYMOVE) != 0;
  if ((flags & ~(MREMAP_FIXED | MREMAP_MAYMOVE)) != 0 || length == 0 || length > kMaxMappingBytes)
    return -EINVAL;
  if (fixed && (!may_move || wanted % kPageBytes != 0 || (wanted < old.end && old.start < wanted + length)))
    return -EINVAL;
  if (length < old.length()) {
    unmap_range({old.start + length, old.end});
    old.end = old.start + length;
  }
  if (!fixed && length == old.length()) return static_cast<long>(old.start);
  if (const fs::Status status = connect()) return as_result(status);
  if (mappings.cut(old.start, old.end) != 0) return -ENOMEM;
  if (!is_one_mapping(old)) return -EFAULT;
  if (fixed) return move_mapping(old, length, wanted);

  const Piece last = mappings.overlapping(old.start, old.end).back();
  const long grown = place(continuation(last, {old.end, old.start + length}), MAP_FIXED_NOREPLACE);
  if (grown == static_cast<long>(old.end)) return static_cast<long>(old.start);
  if (!failed(grown))
    unmap_range(Range::of(grown, length - old.length()));  // An old kernel took it as a hint.
  return may_move ? move_mapping(old, length, 0) : -ENOMEM;
}

// With an old length of zero, mremap makes a second view of a shared mapping.
long map_again(uintptr_t address, uint64_t length, int flags, uintptr_t wanted) {
  Piece piece = mappings.overlapping(address, address + 1).front();
  if (!piece.shared || length == 0 || (flags & kDontUnmap) != 0) return -EINVAL;
  if ((flags & MREMAP_MAYMOVE) == 0) return -ENOMEM;
  if (const fs::Status status = connect()) return as_result(status);
  piece.offset += address - piece.start;
  piece.start = wanted, piece.end = wanted + length;
  return place(piece, wanted != 0 ? MAP_FIXED : 0);
}

// The kernel refuses to sync a DAX device. Requires the mutex.
long sync_around_pieces(Range range, int flags) {
  long result = raw_syscall(SYS_msync, range.start, range.length(), flags & ~MS_SYNC);
  uintptr_t next = range.start;
  const auto sync_until = [&](uintptr_t end) {
    if (result == 0 && next < end) result = raw_syscall(SYS_msync, next, end - next, flags);
  };
  for (const Piece& piece : mappings.overlapping(range.start, range.end)) {
    sync_until(piece.start);
    next = piece.end;
  }
  sync_until(range.end);
  return result;
}

long refuse_in_ours(const Request& request, int error) {
  const Locked locked(mappings.mutex());
  return Range::of(request).is_ours() ? -error : kPassOn;
}

}  // namespace

long map(const Request& request) {
  const int number = request.argument<int>(4), flags = request.argument<int>(3);
  if ((flags & MAP_ANONYMOUS) == 0 && descriptors().knows(number))
    return with_description(number,
                            [&](fs::Description description) { return map_file(request, description); });
  return (flags & (MAP_FIXED | MAP_SHARED)) != 0 ? map_foreign(request) : kPassOn;
}

long unmap(const Request& request) {
  const Range range = Range::of(request);
  if (range.valid()) publish_mappings(range.start, range.end);
  const Locked locked(mappings.mutex());
  return range.is_ours() ? overwrite(range, [&] { return call_kernel_inside(request.call); }) : kPassOn;
}

long remap(const Request& request) {
  if (mappings.empty()) return kPassOn;
  const Range old = Range::of(request);
  const uint64_t length = round_up(request.argument<uint64_t>(2), kPageBytes);
  const int flags = request.argument<int>(3);
  const uintptr_t wanted = (flags & MREMAP_FIXED) != 0 ? request.argument<uintptr_t>(4) : 0;
  const Locked locked(mappings.mutex());
  if (Range::of(old.start, 1).is_ours())
    return old.length() == 0 ? map_again(old.start, length, flags, wanted)
                             : remap_ours(old, length, flags, wanted);
  if (wanted == 0) return kPassOn;
  return overwrite(Range::of(wanted, length), [&] { return call_kernel_inside(request.call); });
}

long protect(const Request& request) {
  const Range range = Range::of(request);
  const Locked locked(mappings.mutex());
  if (!range.is_ours() || connect() != 0) return kPassOn;
  // The kernel would allow it in the copies and zeros that stand in for a read-only volume's blocks.
  for (const Piece& piece : mappings.overlapping(range.start, range.end)) {
    if ((request.argument<int>(2) & PROT_WRITE) != 0 && piece.shared && !is_writable(piece.description))
      return -EACCES;
  }
  if (mappings.cut(range.start, range.end) != 0 ||
      copy_before_protecting(range.start, range.end, request.argument<int>(2)) != 0) {
    return -ENOMEM;
  }
  const long result = call_kernel_inside(request.call);
  if (result != 0) return result;
  for (Piece& piece : mappings.overlapping(range.start, range.end)) {
    if (piece.filled && piece.shared && (piece.protection & PROT_WRITE) != 0)
      fs::sync_mapped(self.session, piece.description, piece.offset, piece.length());
    piece.protection = request.argument<int>(2);
    if (request.call.number == SYS_pkey_mprotect && request.argument<int>(3) >= 0)
      piece.key = request.argument<uint8_t>(3);
  }
  return 0;
}

// The kernel then checks the arguments, and syncs whatever else is in the range.
long sync_mapping(const Request& request) {
  const Range range = Range::of(request);
  if (range.valid()) {
    if (const fs::Status status = publish_mappings(range.start, range.end)) return as_result(status);
  }
  const Locked locked(mappings.mutex());
  if (!range.is_ours()) return kPassOn;
  if (const fs::Status status = connect()) return as_result(status);
  for (const Piece& piece : mappings.overlapping(range.start, range.end)) {
    if (!piece.filled || !piece.shared || (piece.protection & PROT_WRITE) == 0) continue;
    const uintptr_t start = std::max(piece.start, range.start), end = std::min(piece.end, range.end);
    if (const fs::Status status = fs::sync_mapped(self.session, piece.description,
                                                  piece.offset + (start - piece.start), end - start))
      return as_result(status);
  }
  const int flags = request.argument<int>(2);
  if (process.volume.medium() == fs::Medium::kDevDax && (flags & (MS_SYNC | MS_ASYNC)) == MS_SYNC)
    return sync_around_pieces(range, flags);
  // The kernel would write back only the range's own pages, and not the extents that lead to them.
  const fs::Status status = (flags & MS_SYNC) != 0 ? process.volume.sync() : 0;
  return status != 0 ? as_result(status) : kPassOn;
}

// MADV_REMOVE would punch a hole in the pool itself.
long advise_mapping(const Request& request) {
  return request.argument<int>(2) == MADV_REMOVE ? refuse_in_ours(request, EOPNOTSUPP) : kPassOn;
}

long remap_pages(const Request& request) { return refuse_in_ours(request, EINVAL); }

}  // namespace headpond::client::calls
