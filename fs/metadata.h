// A private copy of a pool's metadata, at the same offsets, which no writer can change while it is looked at.
#pragma once

#include <vector>

#include "fs/format.h"

namespace headpond::fs {

class Metadata {
 public:
  // `shape` is a superblock that can be trusted. Nothing in `pool` is.
  Metadata(const char* pool, const Superblock& shape);
  Metadata(const Metadata&) = delete;
  ~Metadata();

  char* base() const { return base_; }  // Null if there was no room for it.
  Superblock& superblock() const { return *reinterpret_cast<Superblock*>(base_); }
  Inode& inode(InodeId id) const { return reinterpret_cast<Inode*>(base_)[raw(id)]; }

  // In order: the tables' blocks that are not all zeros, every slab, and the runs of link targets and
  // extended attributes.
  const std::vector<uint32_t>& blocks() const { return blocks_; }

  // Requires that the superblock has the right shape. Applies the intents, marks the volume as stopped, and
  // copies the runs. Returns how many intents were malformed.
  uint64_t settle();

  // Zeros every inode but these, which are in order, so that none can later pass as having been alive.
  void forget_inodes_but(std::span<const InodeId> living);

 private:
  void take(uint64_t block);
  void take_blob(Extent blob);
  template <typename Visit>
  void for_each_inode(Visit visit);

  const char* pool_;
  const uint64_t bytes_;
  const Offset classes_;
  char* base_;
  std::vector<bool> taken_;
  std::vector<uint32_t> blocks_;
};

bool is_zero_block(const char* block);

}  // namespace headpond::fs
