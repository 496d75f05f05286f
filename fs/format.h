// Core state: every byte that a pool holds. docs/format.md explains it. All numbers are little-endian.
#pragma once

#include <bit>
#include <cstddef>

#include "fs/shared.h"
#include "fs/types.h"

namespace headpond::fs {

static_assert(std::endian::native == std::endian::little);

inline constexpr uint64_t kPoolMagic = 0x444e4f5044414548;  // "HEADPOND"
inline constexpr uint32_t kFormatVersion = 1;

// Bits of Superblock::added_features.
inline constexpr uint64_t kSharedFeature = 1;  // Inodes use their last three words.
inline constexpr uint64_t kSpillFeature = 2;   // Extents may be spilled.
inline constexpr uint64_t kKnownFeatures = kSharedFeature | kSpillFeature;

inline constexpr uint64_t kLineBytes = 64;
inline constexpr uint64_t kChunkBytes = uint64_t{2} << 20;
inline constexpr uint32_t kBlocksPerChunk = kChunkBytes / kBlockBytes;

template <typename Enum>
constexpr auto raw(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

constexpr uint64_t round_down(uint64_t value, uint64_t unit) { return value / unit * unit; }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return round_down(value + unit - 1, unit); }

// Bytes from the start of the pool.
enum class Offset : uint64_t { kNone = 0 };
constexpr Offset operator+(Offset offset, uint64_t bytes) { return Offset{raw(offset) + bytes}; }

// An inode's offset divided by its size. Outside the shared tree it is st_ino.
enum class InodeId : uint64_t { kNone = 0 };

// What a piece of storage is for, which fixes its size.
enum class Class : uint8_t {
  kNone,
  // Slab objects in the pool. The class table gives one of these, or kNone, for every block.
  kInode,
  kEntry64,
  kEntry128,
  kEntry512,
  kTreeNode,
  kTiny64,  // Then 128, 256, 512 and 1024 bytes.
  kTiny2048 = kTiny64 + 5,
  // Slab objects in auxiliary state.
  kBucket,
  kBranch,
  kDescription,
  kRecord,
  // Aligned runs of 1, 8, 64 and 512 blocks.
  kRun0,
  kRun3 = kRun0 + 3,
};
inline constexpr unsigned kSlabClasses = raw(Class::kRun0);
inline constexpr unsigned kMaxRunLevel = 3;

inline constexpr uint8_t kClassShifts[] = {12, 7, 6, 7, 9, 6, 6, 7, 8, 9, 10, 11, 7, 6, 6, 6, 12, 15, 18, 21};
constexpr unsigned log2_bytes(Class of) { return kClassShifts[raw(of)]; }
constexpr uint64_t bytes_of(Class of) { return uint64_t{1} << log2_bytes(of); }
constexpr Class run_class(unsigned level) { return Class(raw(Class::kRun0) + level); }
constexpr Class tiny_class(unsigned level) { return Class(raw(Class::kTiny64) + level); }
constexpr bool is_entry(Class of) { return of >= Class::kEntry64 && of <= Class::kEntry512; }

// One word of a file's tree: level in the top byte, kind in the low six bits, and the offset between.
// At level n it stands for 4 KiB times 8 to the n of the file.
class Extent {
 public:
  enum Kind : uint8_t {
    kHole,
    kTree,       // A TreeNode, whose eight children are one level lower.
    kInline,     // Only at a root: a slab object of 64 bytes times 2 to the level, the start of the file.
    kLocal,      // A run of blocks. Bytes at or past the file's size are undefined.
    kUnwritten,  // A run of blocks that reads as zeros.
    kSpilled,    // As those two, but the offset is in the spill file. See spill_file.h.
    kReserved,
  };

  Extent() = default;
  constexpr Extent(Kind kind, unsigned level, Offset offset)
      : word_(uint64_t{level} << 56 | raw(offset) | kind) {}

  Kind kind() const { return Kind(word_ & 63); }
  unsigned level() const { return word_ >> 56; }
  Offset offset() const { return Offset{word_ & 0x00ff'ffff'ffff'ffc0}; }
  bool has_bytes() const { return kind() == kInline || kind() == kLocal; }
  bool holds_data() const { return has_bytes() || kind() == kSpilled; }
  bool is_run() const { return kind() == kLocal || kind() == kUnwritten; }
  bool is_cold() const { return kind() == kSpilled || kind() == kReserved; }
  bool is_vacant() const { return is_zero() || kind() == kReserved; }  // Zeros, with nothing in the pool.
  bool is_zero() const { return word_ == 0; }
  Extent as(Kind kind) const { return {kind, level(), offset()}; }

  Class storage() const {
    if (kind() == kTree) return Class::kTreeNode;
    return kind() == kInline ? tiny_class(level()) : run_class(level());
  }

 private:
  uint64_t word_;
};
inline constexpr Extent kHoleExtent{Extent::kHole, 0, Offset::kNone};
inline constexpr unsigned kMaxTreeLevel = 17;
inline constexpr unsigned kFanOut = 8;
inline constexpr uint64_t kMaxInlineBytes = bytes_of(Class::kTiny2048);
constexpr uint64_t level_bytes(unsigned level) { return kBlockBytes << (3 * level); }

struct TreeNode {
  Shared<Extent> children[kFanOut];
};

// The first line holds all that a path walk, a read or a write needs.
struct Inode {
  Shared<uint32_t> mode;
  Shared<uint32_t> links;
  Shared<uint32_t> uid;
  Shared<uint32_t> gid;
  Shared<uint64_t> size;
  Shared<Extent> data;  // A regular file's tree, or a symbolic link's target.
  Shared<Time> accessed;
  Shared<Time> modified;
  Shared<Time> changed;
  Shared<uint64_t> changes;  // Rises with every change; in a directory, only when `changed` moves.

  Shared<uint64_t> allocated;  // Bytes in a regular file's extents.
  Shared<Extent> xattrs;       // Inline or local: XattrHeaders, each followed by its name and value.
  Shared<Time> born;
  Shared<uint64_t> device;      // In a shared directory with no entry here: its parent's InodeId.
  Shared<uint64_t> generation;  // Differs between the lives of one inode number.

  // All 0 outside the shared tree.
  static constexpr uint64_t kMadeHere = 1;
  enum Keeping : uint32_t { kByName, kAlways, kForOthers };
  Shared<uint64_t> global_number;  // kMadeHere, or else this is a copy, and that is its GlobalId
  Shared<uint64_t> global_life;
  Shared<int32_t> elsewhere;  // How many of `links` are not entries here. In a directory: how many to add.
  Shared<Keeping> keeping;    // Past kByName it lives with no entry. kForOthers: until its home says so.
};

// A name. Directories do not list their entries: each entry names its directory, and the class table finds
// them all.
struct Entry {
  Shared<InodeId> inode;  // kNone in a free entry. Storing it publishes the rest.
  Shared<InodeId> parent;
  uint8_t length;
  uint8_t type;   // DT_REG and so on.
  char text[46];  // Runs on in the larger classes.

  static constexpr size_t kHeadBytes = 18;
  char* name_bytes() { return reinterpret_cast<char*>(this) + kHeadBytes; }
  std::string_view name() const { return {reinterpret_cast<const char*>(this) + kHeadBytes, length}; }
};

constexpr Class entry_class(size_t name_length) {
  const size_t bytes = Entry::kHeadBytes + name_length;
  return bytes <= 64 ? Class::kEntry64 : bytes <= 128 ? Class::kEntry128 : Class::kEntry512;
}

// Not aligned. A name length of 0, or the end of the storage, ends the list.
struct XattrHeader {
  uint32_t name_length;
  uint32_t value_length;
};
inline constexpr uint64_t kMaxXattrBytes = level_bytes(2);

struct Store {
  uint64_t target;  // An offset; its low bit is set for a store of four bytes in place of eight.
  uint64_t value;
};

// A change to several words. While `count` is not 0, the pool is as if those stores had all been made.
struct Intent {
  static constexpr unsigned kCapacity = 15;
  Shared<uint64_t> count;
  uint64_t spare;
  Store stores[kCapacity];
};

struct Superblock {
  uint64_t magic;
  uint32_t version;
  uint32_t intent_count;
  uint64_t required_features;  // A pool with a bit that we do not know is refused.
  uint64_t optional_features;
  uint8_t uuid[16];
  uint64_t pool_bytes;
  InodeId root;
  uint64_t spare[7];
  uint64_t checksum;  // XXH3-64 of all the above, which never changes.

  Shared<uint64_t> epoch;  // How often the pool has been opened.
  Shared<uint64_t> in_use;
  Shared<uint64_t> added_features;  // More required ones, which one store can switch on in a living volume.
  Shared<uint64_t> spare_roots[5];  // Each needs a feature of its own.
};

// After the superblock's block come the intents, then the class table with a byte per block, then storage.
inline constexpr Offset kIntentsOffset{kBlockBytes};
constexpr Offset class_table_offset(uint32_t intent_count) {
  return kIntentsOffset + round_up(intent_count * sizeof(Intent), kBlockBytes);
}
constexpr Offset storage_offset(uint32_t intent_count, uint64_t pool_bytes) {
  return class_table_offset(intent_count) + round_up(pool_bytes / kBlockBytes, kBlockBytes);
}

constexpr Offset offset_of(InodeId inode) { return Offset{raw(inode) * sizeof(Inode)}; }
constexpr InodeId inode_at(Offset offset) { return InodeId{raw(offset) / sizeof(Inode)}; }

static_assert(sizeof(TreeNode) == 64);
static_assert(sizeof(Inode) == 128 && offsetof(Inode, allocated) == 64);
static_assert(sizeof(Entry) == 64 && offsetof(Entry, text) == Entry::kHeadBytes);
static_assert(sizeof(Intent) == 256);
static_assert(sizeof(Superblock) == 192 && offsetof(Superblock, epoch) == 128);

}  // namespace headpond::fs
