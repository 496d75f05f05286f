// The keeper's side of a volume: making a pool, opening it for use, backing it with memory, and closing it.
#pragma once

#include <memory>
#include <string>

#include "fs/topology.h"
#include "fs/volume.h"

namespace headpond::fs {

inline constexpr uint64_t kMinPoolBytes = uint64_t{16} << 20;
inline constexpr uint64_t kMaxPoolBytes = uint64_t{8} << 40;

struct PoolOptions {
  std::string pool_path;  // Absolute. A DAX device, or a file, which is made (mode 0600) if missing or empty.
  std::string state_path;  // Absolute, on tmpfs. The auxiliary state: a sparse file, made here.
  // Of a new pool, rounded down to 2 MiB; 0 means all of a device. A pool that holds a volume keeps its size.
  uint64_t size_bytes = 0;
  bool force_flush = false;  // Treat the pool as persistent memory whatever it is, to measure that path.
  Replication replication = Replication::kOff;
  Position
      base;  // If the pool was a replica: what Replica::release gave. Its peers then need only what follows.
  Access access = Access::kPlain;  // Any other needs a pool that holds a volume, and no replication.
  bool shared = false;             // These two make room in auxiliary state. So does a pool's feature bit.
  bool spills = false;
  Topology topology;  // Counts only in DRAM: other media are where they are.
};

// Every `error` is a sentence for the user, with the cause and the next step.
class Pool {
 public:
  // Formats a new pool, or checks one that holds a volume and rebuilds its auxiliary state. Refuses, and
  // leaves untouched, one that holds anything else, has a newer format, is damaged, or is in use (which lasts
  // until every process that attached it has gone). Returns null on failure, with no new file left. Starts
  // threads, and joins them. The object may be carried across fork.
  static std::unique_ptr<Pool> open(const PoolOptions& options, std::string& error);

  // Joins a pool that is already open, by its state file: for a keeper that follows one that died.
  static std::unique_ptr<Pool> resume(const std::string& state_path, std::string& error);

  ~Pool();  // Only detaches.

  Volume& volume() { return volume_; }

  // Whether open() found a volume, and what it had to mend after a power cut, if anything.
  bool reopened() const { return reopened_; }
  const std::string& salvage_note() const { return salvage_note_; }

  // Backs one more 2 MiB piece with memory, if fewer than `ahead_bytes` are ready in front of a part of the
  // allocator that is in use; UINT64_MAX asks for the whole pool. Returns whether it did. Any thread may call
  // it.
  Result<bool> back_more(uint64_t ahead_bytes);

  // Makes Volume::stopped() true, lets calls in progress end (for up to two seconds), finishes those of dead
  // processes, writes everything back and marks the volume clean. Removes neither file.
  bool close(std::string& error);

 private:
  Pool() = default;
  void keep_probe();

  Volume volume_;
  bool reopened_ = false;
  std::string salvage_note_;
};

}  // namespace headpond::fs
