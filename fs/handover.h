// The verifier's side of a persistent buffer: what happens between one writer and whoever comes next.
//
// A checkpoint is a file outside the pool with a copy of all metadata, as it was when the volume last passed.
// The caller must keep it where no writer can change it. Everything here trusts it and nothing in the pool.
// Whatever returns a string returns a sentence for the user, or nothing if all went well.
#pragma once

#include <sys/types.h>

#include "fs/check.h"

namespace headpond::fs {

struct HandOverPaths {
  std::string pool;
  std::string checkpoint;  // Replaced whole, by way of a file beside it.
};

// Who has had the volume since its checkpoint.
struct Writer {
  uid_t uid = 0;
  std::vector<gid_t> groups;  // The primary one too.
};

struct NewVolume {
  uint64_t size_bytes = 0;  // As in PoolOptions.
  std::string state_path;   // Likewise. It is removed again.
  uid_t owner = 0;          // These three are the root directory's.
  gid_t group = 0;
  mode_t mode = 02775;
};

// Formats a missing or blank pool, and makes its first checkpoint.
std::string create_with_checkpoint(const HandOverPaths& paths, const NewVolume& volume);

// Copies the metadata out of the pool, and verifies the copy, so that a writer cannot change what has been
// looked at. If it passes it becomes the checkpoint. Otherwise there are problems, or a refusal if the fault
// is not the writer's (the pool is in use, the checkpoint cannot be read or stored), and nothing has changed.
//
// hand_over is for a writer that has left, in whatever way, and readies a passed pool for readers.
// commit is for one whose keeper holds a Pause (fs/retention.h), and only reads the pool.
CheckReport hand_over(const HandOverPaths& paths, const Writer& writer);
CheckReport commit(const HandOverPaths& paths, const Writer& writer);

// Copies the pool as it is into an empty file, with holes for its zeros: a pool for `check --repair`.
std::string save_pool(const std::string& pool_path, int to);

// Puts the checkpoint's metadata back. Safe to repeat after a crash.
std::string roll_back(const HandOverPaths& paths);

}  // namespace headpond::fs
