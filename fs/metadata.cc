#include "fs/metadata.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "fs/pool_file.h"
#include "fs/transaction.h"

namespace headpond::fs {

bool is_zero_block(const char* block) {
  static constexpr char kZeros[kBlockBytes] = {};
  return std::memcmp(block, kZeros, kBlockBytes) == 0;
}

Metadata::Metadata(const char* pool, const Superblock& shape)
    : pool_(pool),
      bytes_(shape.pool_bytes),
      classes_(class_table_offset(shape.intent_count)),
      taken_(bytes_ / kBlockBytes) {
  void* memory =
      mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  base_ = memory == MAP_FAILED ? nullptr : static_cast<char*>(memory);
  if (base_ == nullptr) return;
  const uint64_t storage = raw(storage_offset(shape.intent_count, bytes_)) / kBlockBytes;
  for (uint64_t block = 0; block < storage; ++block) {
    if (block == 0 || !is_zero_block(pool + block * kBlockBytes)) take(block);
  }
  for (uint64_t block = storage; block < taken_.size(); ++block) {
    const auto of = Class(base_[raw(classes_) + block]);
    if (of != Class::kNone && of <= Class::kTiny2048) take(block);
  }
}

Metadata::~Metadata() {
  if (base_ != nullptr) munmap(base_, bytes_);
}

void Metadata::take(uint64_t block) {
  if (block >= taken_.size() || taken_[block]) return;
  taken_[block] = true;
  blocks_.push_back(block);
  std::memcpy(base_ + block * kBlockBytes, pool_ + block * kBlockBytes, kBlockBytes);
}

// The survey refuses any that this leaves out. One that lies over the tables must not add to them.
void Metadata::take_blob(Extent blob) {
  if (blob.kind() != Extent::kLocal || blob.level() > kMaxRunLevel ||
      level_bytes(blob.level()) > kMaxXattrBytes ||
      blob.offset() < storage_offset(superblock().intent_count, bytes_)) {
    return;
  }
  for (uint64_t within = 0; within < level_bytes(blob.level()); within += kBlockBytes)
    take((raw(blob.offset()) + within) / kBlockBytes);
}

// `visit` may take more blocks.
template <typename Visit>
void Metadata::for_each_inode(Visit visit) {
  for (size_t index = 0, count = blocks_.size(); index < count; ++index) {
    const uint64_t block = blocks_[index];
    if (Class(base_[raw(classes_) + block]) != Class::kInode) continue;
    for (uint64_t within = 0; within < kBlockBytes; within += sizeof(Inode))
      visit(inode_at(Offset{block * kBlockBytes + within}));
  }
}

uint64_t Metadata::settle() {
  uint64_t malformed = 0;
  for (Intent& intent : intents_of(base_)) {
    if (intent.count.get() == 0) continue;
    const bool usable = is_well_formed(intent, superblock());
    malformed += usable ? 0 : 1;
    for (const Store& store : std::span(intent.stores, usable ? intent.count.get() : 0))
      make_store(base_, store);
    intent.count.set(0);
  }
  superblock().in_use.set(0);
  for_each_inode([this](InodeId id) {
    const Inode& own = inode(id);
    if (own.links.get() == 0) return;  // It is dead, or else the survey refuses it.
    take_blob(own.xattrs.get());
    if (S_ISLNK(own.mode.get())) take_blob(own.data.get());
  });
  std::ranges::sort(blocks_);
  return malformed;
}

void Metadata::forget_inodes_but(std::span<const InodeId> living) {
  for_each_inode([&](InodeId id) {
    if (!living.empty() && living.front() == id) {
      living = living.subspan(1);
    } else {
      std::memset(base_ + raw(offset_of(id)), 0, sizeof(Inode));
    }
  });
}

}  // namespace headpond::fs
