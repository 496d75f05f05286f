#include "client/mappings.h"

#include <sys/stat.h>

#include <utility>

#include "client/gate.h"
#include "client/open_file.h"
#include "fs/attributes.h"
#include "fs/container.h"
#include "fs/description.h"
#include "fs/file.h"
#include "fs/mapping.h"

namespace headpond::client {
namespace {

constexpr uint64_t kPastEveryPool = uint64_t{1} << 44;

// How much one fault fills, and how far past the end of a file we fill without being asked.
constexpr uint64_t kWindowBytes = 2 << 20;

// With the access that the description has, so that the kernel refuses mprotect where it should.
const char* pool_path() { return fs::local_pool_path(process.volume.header(), process.volume.state_path()); }

KernelFile open_pool(const Piece& piece, const char* path = pool_path()) {
  return {path, piece.shared && is_writable(piece.description) ? O_RDWR : O_RDONLY};
}

bool on_device() { return process.volume.medium() == fs::Medium::kDevDax; }

// A private piece shares a device's blocks for as long as it is only read. /dev may forbid running code.
bool needs_copy(const Piece& piece, int protection) {
  return on_device() && !piece.shared && !piece.copied && (protection & (PROT_WRITE | PROT_EXEC)) != 0;
}

Piece part_of(Piece piece, const fs::MappedRun& run) {
  piece.start += run.file_offset - piece.offset;
  piece.end = piece.start + run.length;
  piece.offset = run.file_offset;
  return piece;
}

fs::Status read_into(long address, const Piece& piece) {
  for (uint64_t done = 0; done < piece.length();) {
    const iovec rest{reinterpret_cast<void*>(address + done), piece.length() - done};
    const auto read =
        fs::read(self.session, piece.description, {&rest, 1}, static_cast<int64_t>(piece.offset + done));
    if (!read || *read == 0) return read.error();
    done += *read;
  }
  return 0;
}

// The copy is made aside, so that no other thread sees half of it.
fs::Status copy_blocks(Piece& piece) {
  const uint64_t length = piece.length();
  const long copy = raw_syscall(SYS_mmap, 0, length, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (failed(copy)) return static_cast<fs::Status>(-copy);
  fs::Status status = read_into(copy, piece);
  if (status == 0 &&
      (failed(raw_syscall(SYS_mprotect, copy, length, piece.protection)) ||
       failed(raw_syscall(SYS_mremap, copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, piece.start)))) {
    status = ENOMEM;
  }
  if (status != 0) raw_syscall(SYS_munmap, copy, length);
  piece.copied = status == 0;
  return status;
}

fs::Status map_through(long file, const Piece& piece) {
  const uint64_t length = piece.length();
  if (failed(raw_syscall(SYS_ftruncate, file, length))) return ENOMEM;
  const long aside = raw_syscall(SYS_mmap, 0, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (failed(aside)) return ENOMEM;
  const auto copy_run = [&](const fs::MappedRun& run) {
    if (run.pool_offset == fs::MappedRun::kZeros) return 0;
    return read_into(aside + static_cast<long>(run.file_offset - piece.offset), part_of(piece, run));
  };
  const fs::Status status = fs::map_range(self.session, piece.description, piece.offset, length, copy_run);
  raw_syscall(SYS_munmap, aside, length);
  if (status != 0) return status;
  const long result = raw_syscall(SYS_mmap, piece.start, length, piece.protection,
                                  MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, file, 0);
  return failed(result) ? static_cast<fs::Status>(-result) : 0;
}

// Nothing can change a read-only volume, so a copy serves as well as its blocks. The copy lies in a file if
// the process may make one, because MADV_DONTNEED turns anonymous memory into zeros.
fs::Status map_copy(Piece& piece) {
  rlimit limit{};
  raw_syscall(SYS_getrlimit, RLIMIT_FSIZE, &limit);
  if (limit.rlim_cur < piece.length()) return copy_blocks(piece);
  const long file = raw_syscall(SYS_memfd_create, "headpond", MFD_CLOEXEC);
  if (failed(file)) return copy_blocks(piece);
  const fs::Status status = map_through(file, piece);
  raw_syscall(SYS_close, file);
  piece.copied = status == 0;
  return status;
}

fs::Status map_stand_in(Piece part, bool is_zeros) {
  if (!is_zeros) return map_copy(part);
  const long result = raw_syscall(SYS_mmap, part.start, part.length(), part.protection,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  return failed(result) ? static_cast<fs::Status>(-result) : 0;
}

// Each run takes one of the process's 65,530 mappings, and a reader cannot bring a file's blocks together.
bool is_too_scattered(const Piece& piece) {
  constexpr uint64_t kMaxRuns = 8192, kSmallRunBytes = 256 << 10;
  if (!process.volume.read_only() || piece.length() <= kMaxRuns * kPageBytes) return false;
  uint64_t runs = 0, stored_bytes = 0;
  fs::map_range(self.session, piece.description, piece.offset, piece.length(), [&](const fs::MappedRun& run) {
    ++runs;
    if (run.pool_offset != fs::MappedRun::kZeros) stored_bytes += run.length;
    return 0;
  });
  return runs > kMaxRuns && stored_bytes < runs * kSmallRunBytes;
}

fs::Status map_blocks(Piece& piece) {
  if (needs_copy(piece, piece.protection)) return copy_blocks(piece);
  if (is_too_scattered(piece)) return map_copy(piece);
  const KernelFile pool = open_pool(piece);
  if (!pool) return -pool.number();
  int flags = piece.shared || on_device() ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
  if (piece.shared && process.volume.medium() == fs::Medium::kFsDax) flags = MAP_SHARED_VALIDATE | MAP_SYNC;
  const auto map_run = [&](const fs::MappedRun& run) {
    if (run.pool_offset <= fs::MappedRun::kNeedsCopy)
      return map_stand_in(part_of(piece, run), run.pool_offset == fs::MappedRun::kZeros);
    const long result = raw_syscall(SYS_mmap, piece.start + (run.file_offset - piece.offset), run.length,
                                    piece.protection, flags | MAP_FIXED, pool.number(), run.pool_offset);
    return failed(result) ? static_cast<fs::Status>(-result) : 0;
  };
  return fs::map_range(self.session, piece.description, piece.offset, piece.length(), map_run);
}

// What is mapped over a piece starts without the program's key.
void restore_key(const Piece& piece) {
  if (piece.key != 0)
    raw_syscall(SYS_pkey_mprotect, piece.start, piece.length(), piece.protection, piece.key);
}

struct Extent {
  uint64_t bytes_in_file;  // From the start of the piece, in whole pages. It may be more than the piece has.
  uint64_t hole_bytes;     // In the whole file.
};

Extent measure(const Piece& piece) {
  struct stat status {};
  fs::stat(self.session, fs::node_of(self.session, piece.description), status);
  const uint64_t size = round_up(status.st_size, kPageBytes), stored = status.st_blocks * S_BLKSIZE;
  return {size - std::min(size, piece.offset), size - std::min(size, stored)};
}

uint64_t bytes_worth_filling(const Piece& piece) {
  const Extent extent = measure(piece);
  const uint64_t free_bytes = process.volume.size_bytes() - process.volume.used_bytes();
  if (!process.volume.read_only() && std::min(extent.hole_bytes, piece.length()) > free_bytes / 2) return 0;
  return piece.length() <= extent.bytes_in_file + kWindowBytes ? piece.length() : extent.bytes_in_file;
}

long serve_fault(const Request& request) {
  const auto address = request.argument<uintptr_t>(0);
  if (connect() != 0) return false;
  const Locked locked(mappings.mutex());
  const std::span<Piece> found = mappings.overlapping(address, address + 1);
  if (found.empty()) return false;
  // After an interrupted wait the instruction faults again, once the signal has been handled.
  if (!found[0].filled) return mappings.fill_around(address) || self.frame->wait > Frame::Wait::kLong;
  // Another thread may have filled it just now. If it faults again, the medium is at fault.
  return std::exchange(self.retried_fault, address) != address;
}

}  // namespace

std::span<Piece> Mappings::overlapping(uintptr_t start, uintptr_t end) {
  Piece* first =
      std::partition_point(pieces_, pieces_ + count_, [&](const Piece& at) { return at.end <= start; });
  Piece* last =
      std::partition_point(first, pieces_ + count_, [&](const Piece& at) { return at.start < end; });
  return {first, last};
}

void Mappings::summarize() {
  lowest_.store(count_ == 0 ? 0 : pieces_[0].start, std::memory_order_relaxed);
  highest_.store(count_ == 0 ? 0 : pieces_[count_ - 1].end, std::memory_order_relaxed);
  unfilled_.store(unfilled_count_ != 0, std::memory_order_relaxed);
}

fs::Status Mappings::insert(size_t index, const Piece& piece) {
  if (count_ == capacity_) {
    const size_t capacity = std::max<size_t>(2 * capacity_, kPageBytes / sizeof(Piece));
    auto* larger = map_memory<Piece>(capacity);
    if (larger == nullptr) return ENOMEM;
    std::copy_n(pieces_, count_, larger);
    unmap_memory(std::exchange(pieces_, larger), std::exchange(capacity_, capacity));
  }
  if (const fs::Status status = fs::pin(self.session, piece.description, process.holder)) return status;
  std::copy_backward(pieces_ + index, pieces_ + count_, pieces_ + count_ + 1);
  pieces_[index] = piece;
  ++count_;
  unfilled_count_ += piece.filled ? 0 : 1;
  summarize();
  return 0;
}

fs::Status Mappings::split(uintptr_t address) {
  const std::span<Piece> crossing = overlapping(address, address);
  if (crossing.empty()) return 0;
  const size_t index = crossing.data() - pieces_;
  Piece upper = crossing[0];
  upper.offset += address - upper.start;
  upper.start = address;
  if (const fs::Status status = insert(index + 1, upper)) return status;
  pieces_[index].end = address;
  return 0;
}

fs::Status Mappings::cut(uintptr_t start, uintptr_t end) {
  const fs::Status status = split(start);
  return status != 0 ? status : split(end);
}

fs::Status Mappings::add(const Piece& piece) {
  return insert(overlapping(piece.start, piece.end).data() - pieces_, piece);
}

void Mappings::remove(uintptr_t start, uintptr_t end) {
  const std::span<Piece> gone = overlapping(start, end);
  for (const Piece& piece : gone) {
    unfilled_count_ -= piece.filled ? 0 : 1;
    if (connect() != 0) continue;
    if (piece.filled && piece.shared && (piece.protection & PROT_WRITE) != 0)
      fs::sync_mapped(self.session, piece.description, piece.offset, piece.length());
    fs::unpin(self.session, piece.description, process.holder);
  }
  std::copy(gone.data() + gone.size(), pieces_ + count_, gone.data());
  count_ -= gone.size();
  summarize();
}

fs::Status Mappings::fill(uintptr_t start, uintptr_t end) {
  if (start == end) return 0;
  if (const fs::Status status = cut(start, end)) return status;
  for (Piece& piece : overlapping(start, end)) {
    if (piece.filled) continue;
    if (const fs::Status status = map_blocks(piece)) return status;
    restore_key(piece);
    piece.filled = true;
    --unfilled_count_;
    summarize();
  }
  return 0;
}

fs::Status Mappings::fill_ahead(uintptr_t start, uintptr_t end) {
  for (std::span<Piece> left; start < end && !(left = overlapping(start, end)).empty();) {
    const Piece piece = left[0];
    start = piece.end;
    if (piece.filled) continue;
    // In a full pool the mapping is still made, and touching a hole raises SIGBUS, as on tmpfs.
    const fs::Status status = fill(piece.start, piece.start + bytes_worth_filling(piece));
    if (status != 0 && status != ENOSPC) return status;
  }
  return 0;
}

bool Mappings::fill_around(uintptr_t address) {
  const std::span<Piece> found = overlapping(address, address + 1);
  if (found.empty()) return false;
  const Piece piece = found[0];
  if (piece.filled) return true;
  if (address - piece.start >= measure(piece).bytes_in_file) return false;
  const uintptr_t window = address / kWindowBytes * kWindowBytes, page = address / kPageBytes * kPageBytes;
  return fill(std::max(window, piece.start), std::min(window + kWindowBytes, piece.end)) == 0 ||
         fill(page, page + kPageBytes) == 0;
}

long reserve_piece(const Piece& piece, int flags) {
  // A grant cannot be mapped past its end, and the state file faults there just as well.
  const KernelFile pool = on_device() ? open_pool(piece, process.volume.state_path()) : open_pool(piece);
  if (!pool) return pool.number() == -EMFILE ? -ENFILE : pool.number();
  flags &= MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT;
  return raw_syscall(SYS_mmap, piece.start, piece.length(), piece.protection,
                     flags | (piece.shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE), pool.number(),
                     kPastEveryPool);
}

fs::Status copy_before_protecting(uintptr_t start, uintptr_t end, int protection) {
  for (Piece& piece : mappings.overlapping(start, end)) {
    if (!piece.filled || !needs_copy(piece, protection)) continue;
    if (const fs::Status status = copy_blocks(piece)) return status;
    restore_key(piece);
  }
  return 0;
}

void fill_for_transfer(std::span<const iovec> buffers) {
  for (const iovec& buffer : buffers) {
    const auto start = reinterpret_cast<uintptr_t>(buffer.iov_base), end = start + buffer.iov_len;
    if (!mappings.may_overlap(start, end - start)) continue;
    const Locked locked(mappings.mutex());
    std::span<Piece> left;
    for (uintptr_t next = start; next < end && !(left = mappings.overlapping(next, end)).empty();) {
      if (left[0].filled) {
        next = left[0].end;
      } else if (!mappings.fill_around(std::max(next, left[0].start))) {
        break;
      }
    }
  }
}

void fill_after_growth() {
  const Locked locked(mappings.mutex());
  mappings.fill_ahead(0, UINTPTR_MAX);
}

bool fill_after_fault(uintptr_t address) {
  static constexpr Rule kRule{serve_fault};
  return mappings.may_overlap(address, 1) && serve({0, {static_cast<long>(address)}}, kRule) > 0;
}

}  // namespace headpond::client
