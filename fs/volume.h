// One process's attachment to a volume.
#pragma once

#include <sys/statfs.h>

#include "fs/types.h"

namespace headpond::fs {

enum class Medium : uint32_t { kDram, kFile, kFsDax, kDevDax };

// Totals since the pool was opened.
struct Activity {
  uint64_t reads, writes, bytes_read, bytes_written, opens, creates, removes, renames, other_changes;
};

// Constant-initialized and trivially destructible, so it can be used before constructors and after
// destructors. Holds no descriptor. Once attached, any thread may use it, and so may a forked child.
class Volume {
 public:
  // Loads what attach() would have to load (libpmem, for a DAX pool), for a caller that may attach from a
  // place where dlopen is not safe. A few system calls otherwise.
  static void load_libraries(const char* state_path);

  // Maps a pool that its keeper has opened. EPROTO if another version of Headpond made the state file.
  Status attach(const char* state_path);
  void detach();  // Every Session of this process must have ended.
  bool attached() const;

  // The keeper is closing the pool or has: start no more calls.
  bool stopped() const;

  Node root() const;
  Medium medium() const;
  const char* pool_path() const;
  const char* state_path() const;

  // The pool is at the start of one range of addresses that holds all that is shared.
  char* pool_base() const;
  uint64_t mapped_bytes() const;

  // The st_dev of every inode, and whether the kernel serves the volume too. The daemon sets them when it mounts.
  dev_t device() const;
  bool mounted() const;
  void set_mount(dev_t device, bool mounted);

  uint64_t size_bytes() const;
  uint64_t used_bytes() const;
  void describe(struct statfs& result) const;
  Activity activity() const;

  // Writes the whole of a file pool back, as syncfs does.
  Status sync() const;
};

}  // namespace headpond::fs
