// Auxiliary state: what the processes of a volume share in DRAM. It is rebuilt whenever the pool is opened,
// so it is never flushed and has no lasting format. It is mapped right after the pool, and Offsets reach it
// too.
#pragma once

#include <pthread.h>

#include "fs/format.h"

namespace headpond::fs {

// Change it with any change to this file, or to how its structures are used.
inline constexpr uint64_t kStateMagic = 0x4850'5354'0000'0005;

enum class Medium : uint32_t { kDram, kFile, kFsDax, kDevDax };

// Whether a sync waits for the replicas. See journal.h.
enum class Replication : uint32_t { kOff, kPessimistic, kOptimistic };

enum class Access : uint8_t {
  kPlain,
  kCheckpointed,  // Blocks that were in use at opening are not used again. See retention.h.
  kReadOnly,      // Nothing is written to the pool, and changes get EROFS. Many keepers may share the pool.
};

// A lock that names its owner's slot, with a version for readers that take no lock.
struct Lock {
  static constexpr uint64_t kOwnerMask = 0xffff;  // The slot's index plus one.
  static constexpr uint64_t kChanging = 0x10000;  // The version is above it, and rises when this is cleared.
  Shared<uint64_t> word;

  bool held() const { return (word.get() & kOwnerMask) != 0; }
};

// A line of the heap, counted from the start of the state file.
enum class Line : uint32_t { kNone = 0 };

// An inode's auxiliary half. Its place follows from the inode's, and it is never used for anything else, so
// a thread with a stale Node may lock it safely before it finds that out.
struct Shadow {
  static constexpr uint32_t kLinkable = 1;  // Has never had a name, and may get one.
  static constexpr uint32_t kOverhang = 2;  // Has blocks past its end that only a pin keeps.
  static constexpr uint32_t kMapped = 4;    // Its blocks have been handed out since it last had no pin.

  // In the shared tree. An inode that no other node has heard of has only the first. See sharing.h.
  static constexpr uint32_t kShared = 1 << 8;
  static constexpr uint32_t kKnown = 1 << 9;  // To other nodes. Only the daemon ends it.
  static constexpr uint32_t kLacksAttributes = 1 << 10, kLacksAttributeChanges = 1 << 11;
  static constexpr uint32_t kLacksNames = 1 << 12, kLacksNameChanges = 1 << 13;
  static constexpr uint32_t kLacksListing = 1 << 14, kLacksSummary = 1 << 15;
  static constexpr uint32_t kHasLentNames = 1 << 16;
  static constexpr uint32_t kLost = 1 << 17;     // With the node that had it. It can only be removed.
  static constexpr uint32_t kWatched = 1 << 18;  // The daemon is to hear of its last close.
  static constexpr unsigned kFirstContentsBit = 20, kFirstLockBit = 28;

  Lock lock;                    // Guards the inode, this, and its descriptions and file locks.
  Lock drain;                   // While held, no write starts in a file and no name changes in a directory.
  Shared<uint32_t> generation;  // Odd while the inode lives.
  Shared<uint32_t> index;       // A directory's name index; see Branch.
  Shared<uint32_t> opens;       // Descriptions.
  Shared<uint32_t> pins;
  Shared<Line> file_locks;        // LockRecords.
  Shared<uint32_t> lock_changes;  // A futex. The low bit says that someone waits.
  Shared<uint32_t> writers;       // Bit n: a slot whose index is n modulo 32 may have a range here.
  Shared<uint32_t> flags;
  Shared<Offset> entry;  // One of its names, if known; or its last, unpublished, while it is still open.
  Shared<Node> parent;   // The directory of `entry`.
};

// A leaf of a name index. An item is 0, or an entry's line number below the low bits of its InodeId. Those
// are only a hint, which lets a lookup wait for the entry and the inode at once. A tag is the top of the
// name's hash.
struct Bucket {
  static constexpr unsigned kItems = 10;
  Lock lock;
  Shared<uint32_t> tags[kItems];
  Shared<uint64_t> items[kItems];
};

// An inner node of a name index, chosen in by four bits of the hash. A link is a Line times two, plus one if
// it is a Branch. An aligned group of links may share one bucket, whose lock guards them.
struct Branch {
  static constexpr unsigned kBits = 4;
  Shared<uint32_t> links[1 << kBits];
};

struct Reference {
  Shared<Holder> holder;
  Shared<uint32_t> count;  // Pins included.
  Shared<uint32_t> pins;
  Shared<Line> next;
};

struct OpenFile {
  Shared<Description> self;  // kNone when free.
  Shared<Node> node;
  Shared<uint64_t> offset;
  Shared<Offset> entry;  // The name that it was opened by. Only a hint.
  Shared<uint32_t> flags;
  Shared<uint32_t> type;
  Shared<uint32_t> privileged;  // Its writes leave set-id bits alone.
  Shared<uint32_t> lives;
  Reference first;  // Its count may be 0 while later ones remain.
};

struct LockRecord {
  Shared<uint64_t> first;
  Shared<uint64_t> last;
  Shared<Line> next;
  Holder holder;   // kNone if a description owns it.
  uint64_t owner;  // Then that Description.
  pid_t pid;
  short type;
  uint8_t kind;
};

// A piece of storage: its offset, with its Class in the low six bits.
enum class Allocation : uint64_t { kNone = 0 };
constexpr Allocation allocation(Offset offset, Class of) { return Allocation{raw(offset) | raw(of)}; }
constexpr Offset offset_of(Allocation piece) { return Offset{raw(piece) & ~uint64_t{63}}; }
constexpr Class class_of(Allocation piece) { return Class(raw(piece) & 63); }

template <typename T, unsigned kCapacity>
struct SharedList {
  Shared<uint64_t> count;
  Shared<T> items[kCapacity];

  void push(T item) {
    const uint64_t index = count.get();
    if (index >= kCapacity) __builtin_trap();
    items[index].set(item);
    count.set(index + 1);
  }
};
using AllocationList = SharedList<Allocation, 11>;

// The logical changes, each of which passes through Transaction::commit once.
enum class Operation : uint8_t {
  kCreate,
  kLink,
  kRemove,
  kRename,
  kWrite,
  kResize,
  kAllocate,
  kAttributes,
  kXattr,
};
inline constexpr unsigned kOperations = raw(Operation::kXattr) + 1;

// A copy that a writer asks a delegate to make. See delegation.h.
struct alignas(kLineBytes) Errand {
  enum State : uint32_t { kNone, kAsked, kDone };

  Lock lock;               // The delegate's, while it copies.
  Shared<uint32_t> state;  // A futex.
  Shared<uint16_t> node;
  Shared<pid_t> pid;
  Shared<uint64_t> from;  // An address in the writer.
  Shared<Offset> to;
  Shared<uint64_t> bytes;
  Shared<uint64_t> token_address, token;  // By which the delegate knows that `pid` is the writer to it too.
};

// All that another thread needs to finish or undo this one's call.
struct alignas(1024) Slot {
  static constexpr unsigned kStoreCapacity = 20;
  enum Phase : uint8_t { kPreparing, kCommitted, kApplied };

  // On a line of its own, since other writers of the file read it.
  struct alignas(kLineBytes) {
    Shared<Node> node;
    Shared<uint64_t> first;
    Shared<uint64_t> end;
  } range;

  // The record lock that this thread waits for, valid while `word` holds `value`.
  struct alignas(kLineBytes) {
    Shared<Offset> word;
    Shared<uint32_t> value;
    Shared<Holder> holder, blocker;
    Shared<uint64_t> owner, blocker_owner;
  } waiting;

  Errand errand;

  SharedList<Offset, 15> held;   // Locks that it has or is trying for; their words say which.
  Shared<uint32_t> changing;     // Only in a volume that can be paused: the depth of its ChangeScopes.
  Shared<Offset> segment;        // The same, for the one segment that it may hold.
  Shared<uint64_t> progress;     // A Phase; above it a byte each for the counts of core and auxiliary stores.
  Shared<InodeId> doomed;        // An inode that nothing reaches any more, still to be taken apart.
  Shared<Offset> spare_record;   // A free OpenFile, so that an open after a close visits no segment.
  AllocationList fresh;          // To be freed unless the transaction commits.
  AllocationList retired;        // To be freed if it does.
  Store stores[kStoreCapacity];  // To auxiliary state. Those to the pool are in the slot's Intent.

  Shared<uint64_t> operations[kOperations];
  Shared<uint64_t> reads, opens, bytes_read, bytes_written, bytes_delegated;
};

// Held by the slot's thread for life; the kernel marks it when the thread dies.
struct alignas(kLineBytes) Lifeline {
  pthread_mutex_t mutex;
};

inline constexpr uint32_t kNoIndex = UINT32_MAX;
struct ListLinks {
  uint32_t previous, next;
};

// In ChunkState and Segment, the Shared fields and the class table are the truth. The rest follows from them,
// and is worked out again if a segment's holder dies.
struct ChunkState {
  static constexpr unsigned kWords = kBlocksPerChunk / 64;
  Shared<uint64_t> used[kWords];  // A bit for each block.
  ListLinks links;
  uint32_t segment;
  uint8_t for_inodes;  // A preference, which keeps shadows dense.
  uint8_t free_level;  // Of its largest free run, and so the list that it is on; above kMaxRunLevel if full.

  struct alignas(16) Slab {
    Shared<uint64_t> free;  // A bit for each object.
    ListLinks links;
  };
  alignas(kLineBytes) Slab slabs[kBlocksPerChunk];

  // Only with Access::kCheckpointed.
  Shared<uint64_t> kept[kWords];      // Blocks of runs that a checkpoint needs.
  Shared<uint64_t> retained[kWords];  // Those of them that have been freed, and still count as used.
};

struct alignas(256) Segment {
  Lock lock;
  Shared<uint64_t> used_bytes;
  uint32_t slabs[kSlabClasses];          // Lists of the slabs with room.
  uint32_t chunks[2][kMaxRunLevel + 1];  // Lists by for_inodes and free_level.

  alignas(kLineBytes) uint32_t first_chunk;
  uint32_t end_chunk;
  Shared<uint32_t> frontier;          // Chunks from here on have never been used.
  Shared<uint32_t> next_inode_chunk;  // If not 0, its shadows will be needed soon.
};

// The journal's part for one chunk of the pool.
struct ChunkMarks {
  Shared<uint64_t> blocks[ChunkState::kWords];  // A bit for each block that has marked lines.
  Shared<uint64_t> frozen[ChunkState::kWords];  // And for each that a batch still has to read.
  Shared<uint64_t> lines[kBlocksPerChunk];      // A bit for each line that has changed since the last cut.
  uint64_t block_cuts[kBlocksPerChunk];         // The last cut that had a change to each block.
  alignas(kLineBytes) uint64_t chunk_cut;       // And to any, or to which of them are in use.
};

// A state of a volume that replicas can have: the volume as one of its cuts found it.
struct Position {
  uint64_t lineage = 0;  // Drawn anew whenever the pool is opened. 0 for an empty replica.
  uint64_t cut = 0;
  bool operator==(const Position&) const = default;
};

struct alignas(kLineBytes) JournalState {
  Lock lock;  // The Cutter's, for life. What it has set below counts only while it lives.
  Shared<uint32_t> paused;
  Shared<uint32_t> has_frozen;
  Shared<uint32_t> has_marks;
  Shared<uint32_t> fenced;
  Shared<uint32_t> retired;                  // The last Cutter ended, and was not killed.
  Shared<uint64_t> wake_blocks, max_blocks;  // Of the backlog. 0 for no bound.
  uint64_t lineage;
  Position base;

  alignas(kLineBytes) Shared<uint64_t> backlog_blocks;
  Shared<uint64_t> last_cut, wanted_cut, acknowledged_cut;
  Shared<uint32_t> doorbell;  // A futex for the Cutter.
  Shared<uint32_t> verdicts;  // And one for those who sync.
  Shared<uint32_t> failures;
};

// Which of a chunk's memory is backed.
enum Backing : uint8_t { kBacked = 1, kHugePage = 2, kShadowsBacked = 4 };

// Where the tables are. Chunks and blocks are numbered through the pool and on through the state file.
struct StateLayout {
  uint64_t pool_bytes;
  uint64_t total_bytes;  // Pool and state.
  uint32_t slot_count;
  uint32_t segment_count;  // Of the pool; as many again follow for the heap.
  uint32_t node_count;     // NUMA nodes, among which the segments are shared out in order.
  Offset lifelines, segments, backing, holders;  // Backed from the start.
  Offset marked_chunks;  // A bit for each ChunkMarks with something to cut. Backed too.
  Offset slots, heap, chunks, heap_classes, marks, shadows;
  // kNone unless the volume has a shared tree or a cold tier. Backed from the start, but for the last two.
  Offset desk, sharing, cooling, questions, annexes;

  uint32_t first_segment_of(uint32_t node) const {
    return (node * segment_count + node_count - 1) / node_count;
  }
  uint32_t node_of(uint32_t segment) const { return segment % segment_count * node_count / segment_count; }
};

inline constexpr unsigned kMaxNodes = 64;
inline constexpr unsigned kMaxProcessors = 4096;

struct StateHeader {
  uint64_t magic;
  StateLayout layout;
  Medium medium;
  bool flushes;  // Stores to the pool need flushing to last.
  uint64_t hash_seed;
  Replication replication;
  Access access;
  Node root;
  Shared<uint64_t> device;
  Shared<uint32_t> mounted;
  Shared<Holder> mount_holder;  // Of what is open through the mount.
  Shared<uint32_t> stopped;
  uint64_t pool_device, pool_inode;  // So that a file that has taken the pool's name is never mapped.
  char pool_path[kMaxPathBytes];
  uint8_t processor_nodes[kMaxProcessors];
  Shared<pid_t> delegates_pid;            // Or 0.
  Shared<uint64_t> delegates_namespace;   // Of process ids. A writer in another one copies for itself.
  Shared<uint32_t> doorbells[kMaxNodes];  // Futexes, on which each node's delegates sleep.

  // For moving a directory, so that no cycle forms, and for closing one to walkers. Its version tells them.
  alignas(kLineBytes) Lock tree_lock;
  alignas(kLineBytes) Lock reap_lock;
  Shared<uint32_t> slots_used;
  Shared<uint32_t> holders_used;
  Shared<uint64_t> holder_serial;

  JournalState journal;
};

static_assert(sizeof(Shadow) == kLineBytes && sizeof(Bucket) == bytes_of(Class::kBucket) &&
              sizeof(Branch) == kLineBytes);
static_assert(sizeof(OpenFile) == kLineBytes && sizeof(LockRecord) <= kLineBytes && sizeof(Slot) == 1024);

}  // namespace headpond::fs
