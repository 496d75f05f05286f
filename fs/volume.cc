#include "fs/volume.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "fs/backing.h"
#include "fs/bridge.h"
#include "fs/container.h"
#include "fs/cooling.h"
#include "fs/journal.h"
#include "fs/os.h"

namespace headpond::fs {
namespace {

// Reads the first `bytes` of the header.
Status read_header(const os::File& state, StateHeader& header, size_t bytes) {
  if (state.error() != 0) return state.error();
  const long got = os::call(SYS_pread64, state.descriptor(), &header, bytes, 0L);
  if (got < 0) return static_cast<Status>(-got);
  return static_cast<size_t>(got) == bytes && header.magic == kStateMagic ? 0 : EPROTO;
}

// Room after the state for the private table of mapped chunks.
uint64_t reserved_bytes(const StateLayout& layout) {
  return layout.total_bytes + round_up(layout.pool_bytes / kChunkBytes, kBlockBytes);
}

Status give_key(uint64_t address, uint64_t bytes, long protection, long key) {
  return static_cast<Status>(-os::call(SYS_pkey_mprotect, address, bytes, protection, key));
}

// With a key, there is no moment at which another thread could reach the pages without it.
Status map_at(uint64_t address, uint64_t bytes, int flags, long descriptor, int key = 0,
              long protection = PROT_READ | PROT_WRITE) {
  const long result = os::call(SYS_mmap, address, bytes, key != 0 ? PROT_NONE : protection, flags | MAP_FIXED,
                               descriptor, 0L);
  if (result < 0) return static_cast<Status>(-result);
  return key != 0 ? give_key(address, bytes, protection, key) : 0;
}

// The kernel marks a lifeline with the rights of the thread that dies, and libc writes to it whenever the
// program locks a robust mutex of its own. The lifelines have whole pages to themselves.
Status take_key_off_lifelines(uint64_t base, const StateLayout& layout) {
  return give_key(base + raw(layout.lifelines), layout.slot_count * sizeof(Lifeline), PROT_READ | PROT_WRITE,
                  0);
}

}  // namespace

void Volume::load_libraries(const char* state_path) {
  StateHeader header;
  Persistence persistence;
  if (read_header(os::File(state_path, O_RDONLY), header, offsetof(StateHeader, hash_seed)) == 0 &&
      header.flushes && load_libpmem(persistence) == 0) {
    media_.use(persistence);
  }
}

Status Volume::attach(const char* state_path, int key) {
  const size_t length = std::strlen(state_path);
  if (length >= sizeof(state_path_)) return ENAMETOOLONG;
  const os::File state(state_path, O_RDWR);
  StateHeader header;
  if (const Status error = read_header(state, header, sizeof(header))) return error;
  if (header.flushes && !media_.flushes()) {
    Persistence persistence;
    if (const Status error = load_libpmem(persistence)) return error;
    media_.use(persistence);
  }
  std::memcpy(state_path_, state_path, length + 1);
  return map(state.descriptor(), header, key);
}

Status Volume::map(int state, const StateHeader& header, int key) {
  const bool writable = header.access != Access::kReadOnly;
  const os::File pool(local_pool_path(header, state_path_), writable ? O_RDWR : O_RDONLY);
  if (pool.error() != 0) return pool.error();
  struct stat identity;
  if (os::call(SYS_fstat, pool.descriptor(), &identity) != 0 || identity.st_dev != header.pool_device ||
      identity.st_ino != header.pool_inode) {
    return ESTALE;
  }
  // The mapping keeps these locks, which tell a later keeper that the pool is in use.
  if (os::lock_bytes(pool.descriptor(), F_RDLCK, kPoolUseByte, writable ? 2 : 1) != 0) return EBUSY;

  const StateLayout& layout = header.layout;
  const uint64_t reserved = reserved_bytes(layout);
  const long base = reserve_addresses(reserved);
  if (base < 0) return static_cast<Status>(-base);
  const uint64_t table = base + layout.total_bytes;
  const int sharing = header.medium == Medium::kFsDax ? MAP_SHARED_VALIDATE | MAP_SYNC : MAP_SHARED;
  Status error = map_at(base, layout.pool_bytes, sharing, pool.descriptor(), key,
                        writable ? PROT_READ | PROT_WRITE : PROT_READ);
  if (error == 0)
    error = map_at(base + layout.pool_bytes, layout.total_bytes - layout.pool_bytes, MAP_SHARED, state, key);
  if (error == 0 && key != 0) error = take_key_off_lifelines(base, layout);
  if (error == 0) error = map_at(table, reserved - layout.total_bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (error != 0) {
    os::call(SYS_munmap, base, reserved);
    return error;
  }
  os::call(SYS_madvise, base, layout.total_bytes, MADV_DONTDUMP);
  // A forked child starts without page tables for shared files.
  os::call(SYS_madvise, table, reserved - layout.total_bytes, MADV_WIPEONFORK);

  layout_ = layout;
  access_ = header.access;
  can_pause_ = header.replication != Replication::kOff || access_ == Access::kCheckpointed;
  header_ = reinterpret_cast<StateHeader*>(base + layout.pool_bytes);
  chunks_mapped_ = reinterpret_cast<Shared<uint8_t>*>(table);
  base_ = reinterpret_cast<char*>(base);
  if (header.replication != Replication::kOff) media_.journal_to(*this);
  return 0;
}

void Volume::detach() {
  if (attached()) os::call(SYS_munmap, base_, reserved_bytes(layout_));
  base_ = nullptr;
  header_ = nullptr;
  media_ = {};
  paths_.discard();
}

// One call for 512 small pages costs much less than a fault on each.
void Volume::map_chunk(uint64_t chunk) const {
  if (medium() == Medium::kDram && (backing(chunk).get() & kHugePage) == 0) {
    os::call(SYS_madvise, base_ + chunk * kChunkBytes, kChunkBytes, MADV_POPULATE_READ);
  }
  chunks_mapped_[chunk].set(1);
}

uint32_t Volume::current_node() const {
  const auto processor = static_cast<unsigned>(sched_getcpu());
  return processor < kMaxProcessors ? header_->processor_nodes[processor] % layout_.node_count : 0;
}

void Volume::set_mount(dev_t device, bool mounted) {
  header_->device.set(device);
  header_->mounted.set(mounted ? 1 : 0);
}

uint64_t Volume::used_bytes() const {
  uint64_t total = segment(0).first_chunk * kChunkBytes;  // Those that the tables fill.
  for (uint32_t index = 0; index < layout_.segment_count; ++index) total += segment(index).used_bytes.get();
  return total;
}

void Volume::describe(struct statfs& result) const {
  constexpr uint64_t kEmptyFileBytes = sizeof(Inode) + sizeof(Entry);
  constexpr long kFlagsValid = 0x20;  // The kernel's ST_VALID, without which libc ignores f_flags.
  const uint64_t free_bytes = size_bytes() - used_bytes();
  result = {};
  result.f_type = kFileSystemMagic;
  result.f_bsize = result.f_frsize = kBlockBytes;
  result.f_blocks = size_bytes() / kBlockBytes;
  result.f_bfree = result.f_bavail = free_bytes / kBlockBytes;
  if (can_spill(*this)) {
    const Cooling& cooling = cooling_of(*this);
    const uint64_t cold_bytes = cooling.taken_bytes.get() + cooling.room_bytes.get();
    result.f_blocks += cold_bytes / kBlockBytes;
    result.f_bfree = result.f_bavail +=
        (cold_bytes - std::min(cold_bytes, cooling.spilled_bytes())) / kBlockBytes;
  }
  result.f_files = size_bytes() / kEmptyFileBytes;
  result.f_ffree = free_bytes / kEmptyFileBytes;
  std::memcpy(&result.f_fsid, superblock().uuid, sizeof(result.f_fsid));
  result.f_namelen = kMaxNameBytes;
  result.f_flags = kFlagsValid | ST_NOSUID | ST_NODEV | ST_RELATIME | (read_only() ? ST_RDONLY : 0);
}

Activity Volume::activity() const {
  Activity total{};
  for (uint32_t index = 0; index < header_->slots_used.get(); ++index) {
    const Slot& counts = slot(index);
    total.reads += counts.reads.get();
    total.opens += counts.opens.get();
    total.bytes_read += counts.bytes_read.get();
    total.bytes_delegated += counts.bytes_delegated.get();
    total.bytes_written += counts.bytes_written.get();
    for (unsigned operation = 0; operation < kOperations; ++operation) {
      const uint64_t count = counts.operations[operation].get();
      switch (Operation(operation)) {
        case Operation::kWrite: total.writes += count; break;
        case Operation::kCreate: total.creates += count; break;
        case Operation::kRemove: total.removes += count; break;
        case Operation::kRename: total.renames += count; break;
        default: total.other_changes += count;
      }
    }
  }
  return total;
}

Status Volume::sync() const {
  if (const Status error = write_back()) return error;
  return header_->replication == Replication::kPessimistic ? wait_for_replicas(*this) : 0;
}

Status Volume::write_back() const {
  if (medium() != Medium::kFile || read_only()) return 0;
  return static_cast<Status>(-os::call(SYS_msync, base_, size_bytes(), MS_SYNC));
}

}  // namespace headpond::fs
