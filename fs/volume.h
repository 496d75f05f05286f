// One process's attachment to a volume.
#pragma once

#include <sys/statfs.h>

#include "fs/media.h"
#include "fs/path_cache.h"
#include "fs/state.h"

namespace headpond::fs {

// Totals since the pool was opened.
struct Activity {
  uint64_t reads = 0, writes = 0, bytes_read = 0, bytes_written = 0, bytes_delegated = 0;
  uint64_t opens = 0, creates = 0, removes = 0, renames = 0, other_changes = 0;
};

// Whoever has a pool mapped holds a shared lock on the first of these bytes, and if writable on the second.
inline constexpr uint64_t kPoolUseByte = 0, kPoolWriteByte = 1;

// Constant-initialized and trivially destructible, so it can be used before constructors and after
// destructors. Holds no descriptor. Once attached, any thread may use it, and so may a forked child.
class Volume {
 public:
  // Loads what attach() would have to load (libpmem, for a DAX pool), for a caller that may attach from a
  // place where dlopen is not safe. A few system calls otherwise.
  void load_libraries(const char* state_path);

  // Maps a pool that its keeper has opened. EPROTO if another version of Headpond made the state file.
  // With a protection key, which this thread must have open, all but the lifelines carry that key.
  Status attach(const char* state_path, int key = 0);
  void detach();  // Every Session of this process must have ended.
  bool attached() const { return base_ != nullptr; }

  // The keeper is closing the pool or has: start no more calls.
  bool stopped() const { return header_->stopped.get() != 0; }

  Node root() const { return header_->root; }
  Medium medium() const { return header_->medium; }
  const char* pool_path() const { return header_->pool_path; }
  const char* state_path() const { return state_path_; }

  // The pool is at the start of one range of addresses that holds all that is shared.
  char* pool_base() const { return base_; }
  uint64_t mapped_bytes() const { return layout_.total_bytes; }

  // The st_dev of every inode, and whether the kernel serves the volume too. The daemon sets them when it
  // mounts.
  dev_t device() const { return header_->device.get(); }
  bool mounted() const { return header_->mounted.get() != 0; }
  void set_mount(dev_t device, bool mounted);
  void set_mount_holder(Holder holder) { header_->mount_holder.set(holder); }

  uint64_t size_bytes() const { return layout_.pool_bytes; }
  uint64_t used_bytes() const;
  void describe(struct statfs& result) const;
  Activity activity() const;

  bool replicated() const { return media_.journaled(); }
  Access access() const { return access_; }
  bool read_only() const { return access_ == Access::kReadOnly; }
  bool can_pause() const { return can_pause_; }

  // As syncfs: write_back, and with pessimistic replication wait_for_replicas.
  Status sync() const;
  Status write_back() const;  // The whole of a file pool.

  // This process's own choices, which it may make before it attaches.
  PathCache& paths() { return paths_; }
  Shared<uint64_t>& min_delegated_bytes() { return min_delegated_bytes_; }  // 0 for none. See delegation.h.

  // The rest is for fs/ itself.

  Media& media() { return media_; }
  StateHeader& header() const { return *header_; }
  const StateLayout& layout() const { return layout_; }

  template <typename T>
  T& at(Offset offset, uint64_t index = 0) const {
    return reinterpret_cast<T*>(base_ + raw(offset))[index];
  }
  template <typename T>
  T& at(Line line) const {
    return at<T>(offset_of(line));
  }
  Offset offset_of(const void* address) const { return Offset(static_cast<const char*>(address) - base_); }
  Offset offset_of(Line line) const { return Offset{layout_.pool_bytes + raw(line) * kLineBytes}; }
  Line line_at(Offset offset) const { return Line((raw(offset) - layout_.pool_bytes) / kLineBytes); }

  uint32_t current_node() const;  // That this thread runs on.

  Superblock& superblock() const { return at<Superblock>(Offset::kNone); }
  Inode& inode(InodeId id) const { return at<Inode>(Offset::kNone, raw(id)); }
  Shadow& shadow(InodeId id) const { return at<Shadow>(layout_.shadows, raw(id)); }
  Slot& slot(uint32_t index) const { return at<Slot>(layout_.slots, index); }
  Segment& segment(uint32_t index) const { return at<Segment>(layout_.segments, index); }
  ChunkState& chunk(uint32_t index) const { return at<ChunkState>(layout_.chunks, index); }
  ChunkMarks& marks(uint32_t chunk) const { return at<ChunkMarks>(layout_.marks, chunk); }
  Shared<uint8_t>& backing(uint32_t chunk) const { return at<Shared<uint8_t>>(layout_.backing, chunk); }

  // A block's byte in the class table, of the pool or of the heap.
  Shared<Class>& block_class(uint32_t block) const {
    const uint64_t pool_blocks = layout_.pool_bytes / kBlockBytes;
    return block < pool_blocks ? at<Shared<Class>>(class_table_offset(layout_.slot_count), block)
                               : at<Shared<Class>>(layout_.heap_classes, block - pool_blocks);
  }

  // The address of file data that is about to be copied.
  char* data(Offset offset) const {
    const uint64_t chunk = raw(offset) / kChunkBytes;
    if (chunks_mapped_[chunk].get() == 0) [[unlikely]] {
      map_chunk(chunk);
    }
    return base_ + raw(offset);
  }

  // A keeper asks about holders through one descriptor of the state file; others open it each time.
  int probe_descriptor() const { return probe_descriptor_plus_one_ - 1; }
  void set_probe_descriptor(int descriptor) { probe_descriptor_plus_one_ = descriptor + 1; }

 private:
  Status map(int state, const StateHeader& header, int key);
  void map_chunk(uint64_t chunk) const;

  char* base_ = nullptr;
  StateHeader* header_ = nullptr;
  Shared<uint8_t>* chunks_mapped_ = nullptr;  // Private to the process.
  Access access_ = Access::kPlain;
  bool can_pause_ = false;
  Media media_;
  PathCache paths_;
  Shared<uint64_t> min_delegated_bytes_{};
  StateLayout layout_{};
  int probe_descriptor_plus_one_ = 0;
  char state_path_[kMaxPathBytes] = {};
};

}  // namespace headpond::fs
