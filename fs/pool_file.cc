#include "fs/pool_file.h"

#include <libpmem.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <array>
#include <set>
#include <system_error>
#include <utility>

#include "fs/pool.h"
#include "fs/pool_device.h"
#include "fs/transaction.h"
#include "kmod/uapi.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace headpond::fs {
namespace {

// On these, mappings are not coherent or locks are not kept.
bool is_remote(uint64_t magic) {
  constexpr uint64_t kLustre = 0x0bd00bd0, kGpfs = 0x47504653, kBeeGfs = 0x19830326, kCifs = 0xff534d42,
                     kSmb2 = 0xfe534d42, kCeph = 0x00c36400, kFuse = 0x65735546;
  constexpr std::array<uint64_t, 8> kRemote{NFS_SUPER_MAGIC, kLustre, kGpfs, kBeeGfs,
                                            kCifs,           kSmb2,   kCeph, kFuse};
  return std::ranges::find(kRemote, magic) != kRemote.end();
}

bool changes(PoolFile::Use use) {
  return use == PoolFile::Use::kChange || use == PoolFile::Use::kChangeOrCreate;
}

bool maps_synchronously(int descriptor) {
  void* page = mmap(nullptr, kBlockBytes, PROT_READ, MAP_SHARED_VALIDATE | MAP_SYNC, descriptor, 0);
  return page != MAP_FAILED && munmap(page, kBlockBytes) == 0;
}

}  // namespace

std::span<Intent> intents_of(char* pool) {
  return {reinterpret_cast<Intent*>(pool + raw(kIntentsOffset)),
          reinterpret_cast<Superblock*>(pool)->intent_count};
}

bool is_at_rest(char* pool) {
  return reinterpret_cast<Superblock*>(pool)->in_use.get() == 0 &&
         std::ranges::all_of(intents_of(pool), [](const Intent& intent) { return intent.count.get() == 0; });
}

bool is_well_formed(const Intent& intent, const Superblock& superblock) {
  const auto in_storage = [&](const Store& store) {
    const uint64_t target = store.target & ~uint64_t{1};
    return target % ((store.target & 1) != 0 ? 4 : 8) == 0 && target < superblock.pool_bytes &&
           target >= raw(storage_offset(superblock.intent_count, superblock.pool_bytes));
  };
  return intent.count.get() <= Intent::kCapacity &&
         std::all_of(intent.stores, intent.stores + intent.count.get(), in_storage);
}

std::string cannot(std::string_view what, const std::string& path, int error) {
  return "cannot " + std::string(what) + " " + path + ": " + std::generic_category().message(error);
}

Media libpmem_media() {
  Media media;
  media.use({pmem_flush, pmem_drain, pmem_memcpy_nodrain, pmem_memset_nodrain});
  return media;
}

uint64_t superblock_checksum(const Superblock& superblock) {
  return XXH3_64bits(&superblock, offsetof(Superblock, checksum));
}

PoolFile::~PoolFile() {
  if (base_ != nullptr) munmap(base_, mapped_bytes_);
  if (kept_) return;
  if (created_) {
    ::unlink(path_.c_str());
  } else if (bytes_before_reserve_) {
    os::call(SYS_ftruncate, descriptor(), 0L);
    os::call(SYS_ftruncate, descriptor(), *bytes_before_reserve_);
  }
}

std::string PoolFile::open(Use use) {
  // O_NONBLOCK, so that naming a FIFO gives an error and not a wait.
  const int flags = (changes(use) ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_NOCTTY;
  file_.emplace(path_.c_str(), flags);
  bool made = false;
  if (file_->error() == ENOENT && use == Use::kChangeOrCreate) {
    file_.emplace(path_.c_str(), flags | O_CREAT | O_EXCL, 0600);
    made = file_->error() == 0;
  }
  if (file_->error() != 0) return cannot("open the pool", path_, file_->error());
  if (std::string problem = lock(use); !problem.empty()) return problem;
  created_ = made;
  return identify();
}

std::string PoolFile::lock(Use use) const {
  if (use == Use::kReadBesideWriters) return "";
  Status error = os::lock_byte(descriptor(), changes(use) ? F_WRLCK : F_RDLCK, kPoolUseByte);
  const auto telltale = static_cast<off_t>(use == Use::kReadBesideReaders ? kPoolWriteByte : kPoolUseByte);
  struct flock other = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = telltale, .l_len = 1};
  if (error == 0 && fcntl(descriptor(), F_OFD_GETLK, &other) == 0 && other.l_type != F_UNLCK) error = EAGAIN;
  if (error == EAGAIN || error == EACCES) {
    return "the pool " + path_ +
           " is in use. Stop its buffer (see: headpond list), and end any program that still uses it";
  }
  return error == 0 ? "" : cannot("lock the pool", path_, error);
}

std::string PoolFile::identify() {
  struct stat status;
  struct statfs system;
  if (fstat(descriptor(), &status) != 0 || fstatfs(descriptor(), &system) != 0) {
    return cannot("examine the pool", path_, errno);
  }
  if (S_ISREG(status.st_mode)) {
    if (is_remote(static_cast<uint32_t>(system.f_type))) {
      return "the pool " + path_ + " is on a network or FUSE file system. Name a file on a local one";
    }
    medium_ = system.f_type == TMPFS_MAGIC       ? Medium::kDram
              : maps_synchronously(descriptor()) ? Medium::kFsDax
                                                 : Medium::kFile;
    file_bytes_ = status.st_size;
    blank_ = file_bytes_ == 0 || (lseek(descriptor(), 0, SEEK_DATA) < 0 && errno == ENXIO);
    return "";
  }
  if (const std::optional<DaxDevice> device = examine_dax_device(status)) {
    if (device->alignment_bytes > kBlockBytes) {
      return "the device " + path_ + " can be mapped only in pieces of " +
             std::to_string(device->alignment_bytes >> 20) +
             " MiB, and a pool needs 4 KiB. Make its namespace with --align 4K, or use a grant of it (see: "
             "headpond grant --help)";
    }
    file_bytes_ = device->bytes;
  } else if (!S_ISCHR(status.st_mode) || ioctl(descriptor(), HEADPOND_GET_BYTES, &file_bytes_) != 0) {
    return "the pool " + path_ + " is neither a regular file nor a DAX device. Name one of those";
  }
  medium_ = Medium::kDevDax;
  const uint64_t start_bytes = std::min(file_bytes_, kChunkBytes);
  if (std::string problem = map_bytes(start_bytes, false); !problem.empty()) return problem;
  blank_ = std::string_view(base_, start_bytes).find_first_not_of('\0') == std::string_view::npos;
  munmap(std::exchange(base_, nullptr), start_bytes);
  return "";
}

std::string PoolFile::reserve(uint64_t bytes) {
  if (medium_ == Medium::kDevDax) {
    if (bytes <= file_bytes_) return "";
    return "the device " + path_ + " has only " + std::to_string(file_bytes_ >> 20) +
           " MiB. Ask for a smaller size";
  }
  bytes_before_reserve_ = file_bytes_;
  struct statfs system;
  // Asking for too much would fill the disk for everyone before it failed.
  const bool fits = medium_ == Medium::kDram || fstatfs(descriptor(), &system) != 0 ||
                    bytes <= system.f_bavail * system.f_bsize + file_bytes_;
  int error = !fits ? ENOSPC : ftruncate(descriptor(), static_cast<off_t>(bytes)) == 0 ? 0 : errno;
  if (error == 0 && medium_ != Medium::kDram)
    error = posix_fallocate(descriptor(), 0, static_cast<off_t>(bytes));
  if (error != 0) {
    return cannot("set aside " + std::to_string(bytes >> 20) + " MiB for the pool", path_, error) +
           ". Ask for a smaller size";
  }
  file_bytes_ = bytes;
  return "";
}

std::string PoolFile::map_bytes(uint64_t bytes, bool writable) {
  if (base_ != nullptr) munmap(base_, mapped_bytes_);
  void* base =
      mmap(nullptr, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, descriptor(), 0);
  base_ = base == MAP_FAILED ? nullptr : static_cast<char*>(base);
  mapped_bytes_ = bytes;
  writable_ = writable;
  return base_ == nullptr ? cannot("map the pool", path_, errno) : "";
}

std::string PoolFile::map(bool writable) {
  std::string foreign =
      path_ + " holds something other than a Headpond volume, and was left as it is. Name another pool";
  if (file_bytes_ < kBlockBytes) return foreign;
  if (std::string problem = map_bytes(std::min(file_bytes_, kMaxPoolBytes), writable); !problem.empty())
    return problem;
  return superblock().magic == kPoolMagic ? check_superblock() : foreign;
}

std::string PoolFile::check_superblock() const {
  const Superblock& own = superblock();
  const bool intact = own.checksum == superblock_checksum(own);
  const uint64_t features = own.required_features | own.added_features.get();
  if (own.version > kFormatVersion || (intact && (features & ~kKnownFeatures) != 0)) {
    return "the volume in " + path_ + " has a newer format (version " + std::to_string(own.version) +
           ", features " + std::to_string(features) + ") than this Headpond knows (version " +
           std::to_string(kFormatVersion) + "), and was left as it is. Open it with a newer Headpond";
  }
  const bool sane = intact && own.version != 0 && own.pool_bytes >= kMinPoolBytes &&
                    own.pool_bytes <= kMaxPoolBytes && own.pool_bytes % kChunkBytes == 0 &&
                    own.intent_count != 0 && own.intent_count < Lock::kOwnerMask &&
                    raw(storage_offset(own.intent_count, own.pool_bytes)) < own.pool_bytes / 2 &&
                    raw(own.root) < own.pool_bytes / sizeof(Inode) &&
                    offset_of(own.root) >= storage_offset(own.intent_count, own.pool_bytes);
  if (!sane)
    return "the superblock of " + path_ +
           " is damaged, so the volume cannot be read. Restore the pool from a copy";
  if (own.pool_bytes > file_bytes_) {
    return "the pool " + path_ + " has been cut short: its volume has " + std::to_string(own.pool_bytes) +
           " bytes. Restore it from a copy, or extend it to that size (truncate -s) and run: headpond check "
           "--repair";
  }
  return "";
}

void PoolFile::copy_page(uint64_t offset) {
  std::array<char, kBlockBytes> copy;
  std::memcpy(copy.data(), base_ + offset, copy.size());
  if (mmap(base_ + offset, kBlockBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
           0) == MAP_FAILED) {
    std::abort();
  }
  std::memcpy(base_ + offset, copy.data(), copy.size());
}

uint64_t PoolFile::apply_intents(const Media& media) {
  constexpr size_t kMaxCopiedPages = 16384;  // Well within the kernel's limit on mappings.
  uint64_t malformed = 0;
  std::set<uint64_t> copied;
  for (Intent& intent : intents_of(base_)) {
    if (intent.count.get() == 0) continue;
    const bool usable = is_well_formed(intent, superblock()) && copied.size() < kMaxCopiedPages;
    malformed += usable ? 0 : 1;
    for (const Store& store : std::span(intent.stores, usable ? intent.count.get() : 0)) {
      const uint64_t page = round_down(store.target, kBlockBytes);
      if (!writable_ && copied.insert(page).second) copy_page(page);
      media.flush(make_store(base_, store), 1);
    }
    if (!writable_) continue;
    media.fence();  // The power may fail again, so the intent stays until its stores are durable.
    intent.count.set(0);
    media.flush(intent.count);
    media.fence();  // It must never be replayed over later changes.
  }
  return malformed;
}

void PoolFile::share() const { os::lock_bytes(descriptor(), F_RDLCK, kPoolUseByte, 2); }

}  // namespace headpond::fs
