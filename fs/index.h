// A directory's name index: a trie over the names' hashes, which grows by splitting one bucket at a time.
// Buckets last as long as their directory. Listing follows the hashes, so a position stays valid under
// change.
#pragma once

#include "fs/inode.h"

namespace headpond::fs {

uint64_t hash_name(const Volume& volume, std::string_view name);

// What a name that is too long for any directory gives in this one.
inline Status overlong_name(const Handle& directory) {
  return unlocked_get(directory.inode->links) == 0 || !directory.alive() ? ENOENT : ENAMETOOLONG;
}

struct Found {
  Node node;
  Offset entry;
  uint8_t type;
};

// Takes no lock. ENOENT also if the directory is gone.
Result<Found> lookup(Session& session, const Handle& directory, std::string_view name);

// Where the search for a hash ends.
struct BucketSpot {
  Bucket* bucket;
  Shared<uint32_t>* link;
  uint32_t link_value;
  unsigned depth;  // How many bits of the hash led here.
};

// A name in a directory, present or not, with its bucket locked. The session's LockScope releases it.
class LockedName {
 public:
  // ENOENT if the directory has been removed; ENAMETOOLONG; kBusy.
  Status acquire(Session& session, const Handle& directory, std::string_view name) {
    aim(session.volume(), directory, name);
    return acquire(session);
  }

  // The same in two steps. The first starts to fetch the bucket, so that a caller can wait for two at once.
  void aim(const Volume& volume, const Handle& directory, std::string_view name);
  Status acquire(Session& session);

  bool exists() const { return exists_; }
  Offset entry() const;
  Handle target(const Volume& volume) const;
  std::string_view name() const { return name_; }
  const Handle& directory() const { return directory_; }
  bool shares_bucket(const LockedName& other) const { return spot_.bucket == other.spot_.bucket; }

  // For an absent name, outside any transaction. If the bucket is full, splits it and gives kBusy.
  Status make_room(Session& session);

  // Points the name at an entry. An absent one needs make_room first, or another's place from take_over.
  void stage_set(Transaction& transaction, Offset entry, InodeId inode);
  void stage_remove(Transaction& transaction);

  // Uses the place of a name in the same bucket that the transaction removes, in place of its stage_remove.
  void take_over(const LockedName& other) { item_ = other.item_; }

 private:
  Handle directory_;
  std::string_view name_;
  uint64_t hash_;
  BucketSpot spot_;
  unsigned item_;  // Where it is in the bucket, or is to go.
  bool exists_;    // After aim(): whether the directory still had an index.
};

// The entries of the bucket that holds a hash. Read them, and then ask `check`.
struct BucketView {
  Offset entries[Bucket::kItems];
  unsigned count;
  uint64_t last_hash;  // The highest that the bucket covers.
  ReadCheck check;
  Lock* lock;
};

// ENOENT if the directory is gone.
Status view_bucket(Session& session, const Handle& directory, uint64_t hash, BucketView& view);

// Takes the directory's drain, which keeps it empty. ENOTEMPTY; kBusy.
Status hold_empty(Session& session, const Handle& directory);

// For a shadow that is not alive yet, and one that is not any more.
Status create_index(Transaction& transaction, Shadow& shadow);
void destroy_index(Session& session, Shadow& shadow);

}  // namespace headpond::fs
