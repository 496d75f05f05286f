#include "fs/replica.h"

#include <linux/falloc.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include <utility>

#include "fs/backing.h"
#include "fs/journal.h"
#include "fs/pool.h"
#include "fs/pool_file.h"

namespace headpond::fs {

// The ledger's first block. The map of blocks in use follows, and from the next block on the records.
struct Replica::Ledger {
  static constexpr uint64_t kMagic = 0x5245'4744'454c'5048;  // "HPLEDGER"
  static constexpr uint64_t kVersion = 1;

  struct State {
    Position position;
    uint64_t is_volume;
  };

  Shared<uint64_t> magic;
  uint64_t version;
  uint64_t pool_bytes;
  Shared<uint64_t>
      committed;  // While not 0: one more than the bytes of records that lead from `now` to `next`.
  State now, next;
};

// Its bytes follow, padded to a line, as it is itself.
struct alignas(kLineBytes) Replica::Record {
  uint64_t offset, length;
};

namespace {

constexpr uint64_t kKeptRoomBytes = 4 * kChunkBytes;

Status allocate(const os::File& file, uint64_t offset, uint64_t bytes, int mode = 0) {
  long result = -EINTR;
  while (result == -EINTR) result = os::call(SYS_fallocate, file.descriptor(), mode, offset, bytes);
  return static_cast<Status>(-result);
}

uint64_t size_of(const os::File& file) { return std::max<off_t>(lseek(file.descriptor(), 0, SEEK_END), 0); }

int open_flags(bool create) { return O_RDWR | O_NOFOLLOW | (create ? O_CREAT : 0); }

}  // namespace

Replica::Replica(const std::string& pool_path, bool create)
    : pool_path_(pool_path),
      pool_file_(pool_path.c_str(), open_flags(create), 0600),
      ledger_file_(ledger_path(pool_path).c_str(), open_flags(create && size_of(pool_file_) == 0), 0600) {}

Replica::~Replica() {
  if (pool_ != nullptr) munmap(pool_, pool_bytes_);
  if (ledger_ != nullptr) munmap(ledger_, ledger_bytes());
}

char* Replica::use_map() const { return reinterpret_cast<char*>(ledger_) + kBlockBytes; }
char* Replica::records() const { return use_map() + round_up(use_map_bytes(pool_bytes_), kBlockBytes); }

// Address space for the worst batch: every second line, each with its record.
uint64_t Replica::ledger_bytes() const { return pool_bytes_ + pool_bytes_ / 8; }

std::unique_ptr<Replica> Replica::open(const std::string& pool_path, uint64_t pool_bytes,
                                       std::string& error) {
  if (pool_bytes != 0 &&
      (pool_bytes < kMinPoolBytes || pool_bytes > kMaxPoolBytes || pool_bytes % kChunkBytes != 0)) {
    error = "no pool has " + std::to_string(pool_bytes) + " bytes, so there can be no replica of one";
    return nullptr;
  }
  std::unique_ptr<Replica> replica(new Replica(pool_path, pool_bytes != 0));
  error = replica->start(pool_bytes);
  return error.empty() ? std::move(replica) : nullptr;
}

std::string Replica::start(uint64_t pool_bytes) {
  const std::string left = ", and was left as it is. ";
  if (pool_file_.error() != 0) return cannot("open the replica", pool_path_, pool_file_.error());
  if (ledger_file_.error() == ENOENT) return pool_path_ + " is not a replica" + left + "Name another place";
  if (ledger_file_.error() != 0) return cannot("open the ledger of", pool_path_, ledger_file_.error());
  if (os::lock_byte(pool_file_.descriptor(), F_WRLCK, 0) != 0)
    return "the replica " + pool_path_ + " is in use";

  Ledger found{};
  const bool is_new =
      pread(ledger_file_.descriptor(), &found, sizeof(found), 0) <= 0 || found.magic.get() == 0;
  pool_bytes_ = is_new ? pool_bytes : found.pool_bytes;
  if (!is_new && found.magic.get() == Ledger::kMagic && found.version > Ledger::kVersion)
    return "the replica " + pool_path_ + " has a newer format" + left + "Use a newer Headpond";
  if (!is_new && pool_bytes != 0 && pool_bytes != pool_bytes_)
    return "the replica " + pool_path_ + " is of a pool of another size" + left +
           "Remove it to make a new one";
  const uint64_t head_bytes = kBlockBytes + round_up(use_map_bytes(pool_bytes_), kBlockBytes);
  if (pool_bytes_ < kMinPoolBytes || pool_bytes_ > kMaxPoolBytes || pool_bytes_ % kChunkBytes != 0 ||
      (!is_new &&
       (found.magic.get() != Ledger::kMagic || size_of(pool_file_) != pool_bytes_ ||
        size_of(ledger_file_) < head_bytes ||
        found.committed.get() > std::min(size_of(ledger_file_), ledger_bytes()) - head_bytes + 1))) {
    return "the replica " + pool_path_ + " is damaged" + left + "Remove it to make a new one";
  }

  struct statfs system {};
  in_memory_ = fstatfs(pool_file_.descriptor(), &system) == 0 && system.f_type == TMPFS_MAGIC;
  Status error = allocate(ledger_file_, 0, head_bytes);
  if (error == 0 && ftruncate(pool_file_.descriptor(), static_cast<off_t>(pool_bytes_)) != 0) error = errno;
  // A pool on a disk has all its storage from the start, as Pool::open expects.
  if (error == 0 && !in_memory_) error = allocate(pool_file_, 0, pool_bytes_);
  if (error == 0) error = map();
  if (error != 0) {
    if (is_new && ::unlink(pool_path_.c_str()) == 0) ::unlink(ledger_path(pool_path_).c_str());
    return cannot("make room for the replica", pool_path_, error);
  }
  backed_.assign(pool_bytes_ / kChunkBytes, !in_memory_);
  if (is_new) {
    ledger_->version = Ledger::kVersion;
    ledger_->pool_bytes = pool_bytes_;
    ledger_->magic.set(Ledger::kMagic);
  }
  replay();
  return "";
}

Status Replica::map() {
  const long aligned = reserve_addresses(pool_bytes_);
  if (aligned < 0) return static_cast<Status>(-aligned);
  pool_ = reinterpret_cast<char*>(aligned);
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  if (mmap(pool_, pool_bytes_, kAccess, MAP_SHARED | MAP_FIXED, pool_file_.descriptor(), 0) == MAP_FAILED)
    return errno;
  void* ledger = mmap(nullptr, ledger_bytes(), kAccess, MAP_SHARED, ledger_file_.descriptor(), 0);
  if (ledger == MAP_FAILED) return errno;
  ledger_ = static_cast<Ledger*>(ledger);
  return 0;
}

Position Replica::position() const {
  const std::scoped_lock lock(mutex_);
  return ledger_->now.position;
}

bool Replica::is_volume() const {
  const std::scoped_lock lock(mutex_);
  return ledger_->now.is_volume != 0;
}

bool Replica::back_chunk(uint64_t chunk) {
  if (backed_[chunk]) return true;
  const uint64_t start = chunk * kChunkBytes;
  if (allocate(pool_file_, start, kBlockBytes) != 0) return false;
  if (!make_huge_page(pool_ + start) && allocate(pool_file_, start, kChunkBytes) != 0) return false;
  backed_[chunk] = true;
  return true;
}

Status Replica::prefault() {
  for (uint64_t chunk = 0; chunk < backed_.size(); ++chunk) {
    const std::scoped_lock lock(mutex_);
    if (!back_chunk(chunk)) return ENOSPC;
  }
  return 0;
}

Status Replica::begin(const BatchHead& head) {
  const std::scoped_lock lock(mutex_);
  begun_ = false;
  staged_bytes_ = 0;
  const Position now = ledger_->now.position;
  const bool between = now.lineage == head.reached.lineage && now.cut <= head.reached.cut &&
                       (head.since.lineage != now.lineage || head.since.cut <= now.cut);
  if (head.reached.lineage == 0) return EINVAL;
  if (head.since.lineage != 0 && now != head.since && !between) return ESTALE;
  if (head.since.lineage == 0 || head.rough) ledger_->now.is_volume = 0;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (head.since.lineage == 0) {
    ledger_->now.position = {};
    // Nothing but the tables says what the other blocks hold. They take at most this much.
    const uint64_t tables = raw(storage_offset(Lock::kOwnerMask, pool_bytes_));
    for (uint64_t chunk = 0; chunk * kChunkBytes < std::min(tables, pool_bytes_); ++chunk) {
      const off_t data = lseek(pool_file_.descriptor(), static_cast<off_t>(chunk * kChunkBytes), SEEK_DATA);
      if (data < 0 || static_cast<uint64_t>(data) / kChunkBytes != chunk) continue;
      if (!back_chunk(chunk)) return ENOSPC;
      std::memset(pool_ + chunk * kChunkBytes, 0, kChunkBytes);
    }
    std::memset(use_map(), 0, use_map_bytes(pool_bytes_));
  }
  ledger_->next = {head.reached, head.rough ? 0U : 1U};
  begun_ = true;
  return 0;
}

bool Replica::is_piece(uint64_t offset, uint64_t length) const {
  const uint64_t end = pool_bytes_ + use_map_bytes(pool_bytes_);
  return length != 0 && offset < end && length <= end - offset &&
         length <= kChunkBytes - offset % kChunkBytes;
}

bool Replica::is_free(uint64_t offset, uint64_t length) const {
  if (offset >= pool_bytes_) return false;
  if (ledger_->now.is_volume == 0) return true;
  const auto& superblock = *reinterpret_cast<const Superblock*>(pool_);
  if (Offset{offset} < storage_offset(superblock.intent_count, pool_bytes_)) return false;
  uint64_t used = 0;
  for_each_word(
      offset / kBlockBytes, round_up(offset + length, kBlockBytes) / kBlockBytes,
      [&](uint64_t word, uint64_t blocks) { used |= reinterpret_cast<uint64_t*>(use_map())[word] & blocks; });
  return used == 0;
}

Result<std::span<char>> Replica::place(uint64_t offset, uint64_t length) {
  const std::scoped_lock lock(mutex_);
  if (!begun_ || !is_piece(offset, length)) return Error{EINVAL};
  if (!back_chunk(0) || (offset < pool_bytes_ && !back_chunk(offset / kChunkBytes))) return Error{ENOSPC};
  if (is_free(offset, length)) return std::span(pool_ + offset, length);

  const uint64_t start = records() - reinterpret_cast<char*>(ledger_);
  const uint64_t end = staged_bytes_ + sizeof(Record) + round_up(length, kLineBytes);
  if (end > room_bytes_) {
    const uint64_t room = round_up(end, kChunkBytes / 8);
    if (start + room > ledger_bytes() || allocate(ledger_file_, start + room_bytes_, room - room_bytes_) != 0)
      return Error{ENOSPC};
    madvise(records() + room_bytes_, room - room_bytes_, MADV_POPULATE_WRITE);
    room_bytes_ = room;
  }
  auto* record = reinterpret_cast<Record*>(records() + std::exchange(staged_bytes_, end));
  *record = {offset, length};
  return std::span(reinterpret_cast<char*>(record + 1), length);
}

Status Replica::commit() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(begun_, false)) return EINVAL;
  ledger_->committed.set(staged_bytes_ + 1);
  replay();
  if (room_bytes_ > kKeptRoomBytes && staged_bytes_ < room_bytes_ / 4) {
    const uint64_t start = records() - reinterpret_cast<char*>(ledger_);
    allocate(ledger_file_, start + kKeptRoomBytes, room_bytes_ - kKeptRoomBytes,
             FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
    room_bytes_ = kKeptRoomBytes;
  }
  return 0;
}

// May be repeated, by whoever opens the replica after this process is killed.
void Replica::replay() {
  const uint64_t committed = ledger_->committed.get();
  if (committed == 0) return;
  for (uint64_t at = 0; at + sizeof(Record) < committed;) {
    const Record record = *reinterpret_cast<const Record*>(records() + at);
    at += sizeof(Record);
    if (!is_piece(record.offset, record.length) || at + record.length >= committed) break;
    char* to =
        record.offset < pool_bytes_ ? pool_ + record.offset : use_map() + (record.offset - pool_bytes_);
    std::memcpy(to, records() + at, record.length);
    at += round_up(record.length, kLineBytes);
  }
  ledger_->now = ledger_->next;
  ledger_->committed.set(0);
}

Position Replica::release(std::unique_ptr<Replica> replica) {
  ::unlink(ledger_path(replica->pool_path_).c_str());
  return replica->position();
}

}  // namespace headpond::fs
