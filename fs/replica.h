// A copy of another node's volume: a pool file, and beside it a ledger that makes each batch atomic.
// Everything that it is given comes from a peer, and is checked.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "fs/batch.h"
#include "fs/os.h"

namespace headpond::fs {

// Any thread may use it. A process that is killed leaves it at the last commit, or at the one that it was in.
// A replica on a disk lives in the page cache, as a file pool does.
class Replica {
 public:
  static std::string ledger_path(const std::string& pool_path) { return pool_path + ".ledger"; }

  // Opens the replica at `pool_path`, or makes an empty one. With `pool_bytes` 0 it must exist. Refuses, and
  // leaves untouched, any other file, another size and a newer ledger. On failure gives null and a sentence.
  static std::unique_ptr<Replica> open(const std::string& pool_path, uint64_t pool_bytes, std::string& error);
  ~Replica();

  Position position() const;
  bool is_volume() const;  // It is the primary as that was at position(). False while empty or rough.
  uint64_t pool_bytes() const { return pool_bytes_; }

  // Drops any batch that was begun, whose places must no longer be written. ESTALE if the batch does not suit
  // this replica. One since lineage 0 empties it at once.
  Status begin(const BatchHead& head);

  // Where a piece's bytes are to be written before commit(): the pool itself if nothing that counts is there,
  // and otherwise the ledger. EINVAL if no piece can be there, or no batch is begun; ENOSPC.
  Result<std::span<char>> place(uint64_t offset, uint64_t length);

  Status commit();

  // Gives the whole pool its memory now, so that batches need not wait for that.
  Status prefault();

  // Ends it as a replica and removes the ledger, so that Pool::open can have the file. Requires is_volume().
  // Returns PoolOptions::base.
  static Position release(std::unique_ptr<Replica> replica);

 private:
  struct Ledger;
  struct Record;

  Replica(const std::string& pool_path, bool create);
  std::string start(uint64_t pool_bytes);
  Status map();
  bool back_chunk(uint64_t chunk);
  bool is_free(uint64_t offset, uint64_t length) const;
  bool is_piece(uint64_t offset, uint64_t length) const;
  char* use_map() const;
  char* records() const;
  uint64_t ledger_bytes() const;
  void replay();

  const std::string pool_path_;
  const os::File pool_file_, ledger_file_;
  bool in_memory_ = false;
  uint64_t pool_bytes_ = 0;
  char* pool_ = nullptr;
  Ledger* ledger_ = nullptr;

  mutable std::mutex mutex_;
  std::vector<bool> backed_;
  bool begun_ = false;
  uint64_t staged_bytes_ = 0, room_bytes_ = 0;
};

}  // namespace headpond::fs
