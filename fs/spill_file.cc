#include "fs/spill_file.h"

#include <sys/sendfile.h>
#include <sys/statvfs.h>

#include <climits>
#include <cstring>

#include "fs/os.h"

namespace headpond::fs {
namespace {

std::string because(const std::string& what, int error) { return what + ": " + std::strerror(error); }

// A file system without locks has no objection.
bool is_in_use(int descriptor) {
  const Status refusal = os::lock_byte(descriptor, F_WRLCK, 0);
  return refusal == EAGAIN || refusal == EACCES;
}

std::string fault_of(const SpillHeader& header, const char* pool) {
  const uint64_t token = reinterpret_cast<const SpillRecord*>(pool + raw(kSpillRecordOffset))->token.get();
  if (header.magic != kSpillMagic) return "holds something else";
  if (header.version != kSpillVersion) {
    return "has a newer format (version " + std::to_string(header.version) +
           ") than this Headpond knows (version " + std::to_string(kSpillVersion) + ")";
  }
  if (std::memcmp(header.uuid, reinterpret_cast<const Superblock*>(pool)->uuid, sizeof(header.uuid)) != 0)
    return "belongs to another pool";
  return token == header.token || token == header.old_token
             ? ""
             : "belongs to an earlier or later copy of the pool";
}

}  // namespace

SpillFile::SpillFile(std::string path, int flags) : path_(std::move(path)) {
  flags |= O_CLOEXEC | O_NOFOLLOW | O_NOCTTY;
  cached_ = ::open(path_.c_str(), flags | O_NONBLOCK, 0600);  // The name may be a FIFO's.
  struct stat status;
  error_ = cached_ < 0 || fstat(cached_, &status) != 0 ? errno : S_ISREG(status.st_mode) ? 0 : EINVAL;
  if (error_ != 0) return;
  least_size_ = status.st_size;
  if ((flags & O_ACCMODE) != O_RDWR) return;
  fcntl(cached_, F_SETFL, 0);
  direct_ = ::open(("/proc/self/fd/" + std::to_string(cached_)).c_str(), O_RDWR | O_DIRECT | O_CLOEXEC);
}

SpillFile::~SpillFile() {
  if (cached_ >= 0) ::close(cached_);
  if (direct_ >= 0) ::close(direct_);
}

std::unique_ptr<SpillFile> SpillFile::create(const std::string& path, const Superblock& owner, uint64_t token,
                                             std::string& reason) {
  if (const SpillFile old(path, O_RDWR); old.error_ == 0 && is_in_use(old.cached_)) {
    reason = "is in use by another buffer";
    return nullptr;
  }
  ::unlink(path.c_str());
  std::unique_ptr<SpillFile> file(new SpillFile(path, O_RDWR | O_CREAT | O_EXCL));
  file->header_ = {.magic = kSpillMagic, .version = kSpillVersion};
  std::memcpy(file->header_.uuid, owner.uuid, sizeof(owner.uuid));
  Status error = file->error_;
  if (error == 0) error = is_in_use(file->cached_) ? EBUSY : file->set_tokens(token, token);
  if (error == 0) return file;
  if (file->error_ == 0) ::unlink(path.c_str());
  reason = because("cannot be made", error);
  return nullptr;
}

std::unique_ptr<SpillFile> SpillFile::open(const std::string& path, const char* pool, uint64_t needed_end,
                                           bool writable, std::string& reason, Status* unreadable) {
  std::unique_ptr<SpillFile> file(new SpillFile(path, writable ? O_RDWR : O_RDONLY));
  Status error = file->error_;
  if (error == 0 && pread(file->cached_, &file->header_, sizeof(SpillHeader), 0) < 0) error = errno;
  if (unreadable != nullptr) *unreadable = error;
  if (error != 0) {
    reason = because("cannot be read", error);
  } else if (reason = fault_of(file->header_, pool); !reason.empty()) {
    return nullptr;
  } else if (file->least_size_ < needed_end) {
    reason = "has been cut short";
  } else if (writable && is_in_use(file->cached_)) {
    reason = "is in use by another buffer";
  }
  return reason.empty() ? std::move(file) : nullptr;
}

uint64_t SpillFile::size_bytes() const {
  struct stat status;
  return fstat(cached_, &status) == 0 ? status.st_size : 0;
}

uint64_t SpillFile::room_bytes() const {
  struct statvfs status;
  return fstatvfs(cached_, &status) == 0 ? status.f_bavail * status.f_frsize : 0;
}

bool SpillFile::is_cut_short() const {
  const uint64_t least = least_size_;  // First, since both may be growing.
  return size_bytes() < least;
}

void SpillFile::note_end(uint64_t end) {
  for (uint64_t seen = least_size_; seen < end && !least_size_.compare_exchange_weak(seen, end);) {
  }
}

// In order, so that a copy that is left unfinished counts as cut short.
Status SpillFile::put_back() {
  struct stat status;
  if (fstat(cached_, &status) != 0) return errno;
  if (status.st_nlink != 0) return 0;
  SpillFile copy(path_, O_RDWR | O_CREAT | O_EXCL);
  if (copy.error_ != 0) return copy.error_;
  for (off_t at = 0; (at = lseek(cached_, at, SEEK_DATA)) >= 0;) {
    const off_t end = lseek(cached_, at, SEEK_HOLE);
    if (end < 0 || lseek(copy.cached_, at, SEEK_SET) < 0) return errno;
    while (at < end) {
      const ssize_t sent = sendfile(copy.cached_, cached_, &at, end - at);
      if (sent == 0 || (sent < 0 && errno != EINTR)) return sent == 0 ? EIO : errno;
    }
  }
  if (errno != ENXIO || ftruncate(copy.cached_, status.st_size) != 0) return errno;
  const Status error = copy.sync();
  return error != 0 ? error : sync_name();
}

Status SpillFile::set_tokens(uint64_t token, uint64_t old_token) {
  header_.token = token;
  header_.old_token = old_token;
  char block[kBlockBytes] = {};
  std::memcpy(block, &header_, sizeof(header_));
  return os::write_all(cached_, {block, sizeof(block)}, 0);
}

// Some devices want larger blocks, and the kernel cannot pin every kind of memory.
bool SpillFile::gives_up_direct(int descriptor) {
  if (descriptor != direct_ || (errno != EINVAL && errno != EFAULT)) return false;
  refuses_direct_ = true;
  return true;
}

Status SpillFile::read(char* to, Place place) {
  while (place.first < place.end) {
    const int descriptor = is_cached() ? cached_ : direct_;
    const long got = syscall(SYS_pread64, descriptor, to, place.bytes(), place.first);
    if (got < 0 && (errno == EINTR || gives_up_direct(descriptor))) continue;
    if (got <= 0) return EIO;
    to += got;
    place.first += got;
  }
  return 0;
}

// By the bare system call: the bytes may be changing, in which case the copy is thrown away.
Status SpillFile::write(std::vector<iovec> pieces, uint64_t first, uint64_t& reached) {
  reached = first;
  for (std::span<iovec> left = pieces; !left.empty();) {
    const int descriptor = is_cached() ? cached_ : direct_;
    const long written =
        syscall(SYS_pwritev, descriptor, left.data(), std::min<size_t>(left.size(), IOV_MAX), reached, 0L);
    if (written < 0 && (errno == EINTR || gives_up_direct(descriptor))) continue;
    if (written <= 0) return written < 0 ? errno : EIO;
    reached += written;
    size_t rest = written;
    for (; !left.empty() && rest >= left[0].iov_len; left = left.subspan(1)) rest -= left[0].iov_len;
    if (rest != 0) left[0] = {static_cast<char*>(left[0].iov_base) + rest, left[0].iov_len - rest};
  }
  return 0;
}

// Where nothing can be set aside, the file at least grows to hold the place.
Status SpillFile::reserve(Place place) {
  if (fallocate(cached_, 0, static_cast<off_t>(place.first), static_cast<off_t>(place.bytes())) == 0)
    return 0;
  if (errno != EOPNOTSUPP) return errno;
  alignas(kBlockBytes) char zeros[kBlockBytes] = {};
  uint64_t reached = 0;
  return write({{zeros, sizeof(zeros)}}, place.end - kBlockBytes, reached);
}

// Where that cannot be done, the place is still used again.
void SpillFile::discard(Place place) {
  fallocate(cached_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(place.first),
            static_cast<off_t>(place.bytes()));
}

Status SpillFile::sync() { return fdatasync(cached_) == 0 ? 0 : errno; }

Status SpillFile::sync_name() {
  const os::File directory(path_.substr(0, path_.rfind('/') + 1).c_str(), O_RDONLY | O_DIRECTORY);
  return directory.error() != 0 || fsync(directory.descriptor()) == 0 || errno == EINVAL ? 0 : errno;
}

}  // namespace headpond::fs
