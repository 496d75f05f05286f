// The file that holds a verified copy of a volume's metadata. docs/format.md explains it.
// Functions that return a string give a sentence for the user, or nothing if all went well.
#pragma once

#include <string>

#include "fs/metadata.h"

namespace headpond::fs {

inline constexpr uint32_t kCheckpointVersion = 1;

class Checkpoint {
 public:
  // Whole or not at all, and durable on return.
  static std::string store(const std::string& path, const Metadata& metadata);

  Checkpoint() = default;
  Checkpoint(const Checkpoint&) = delete;
  ~Checkpoint();

  // The rest require that this has succeeded.
  std::string load(const std::string& path);

  const Superblock& superblock() const { return *reinterpret_cast<const Superblock*>(find(0)); }
  const Inode* find(InodeId id) const;  // Null unless it was alive.
  void for_each_inode(Callback<void(const Inode&)> visit) const;

  // Makes the metadata of a pool what it is here, superblock last. Only what differs is written.
  void restore(char* pool) const;

 private:
  const char* find(uint32_t block) const;  // Null for a block that is not here.
  bool holds_inodes(uint32_t block) const;

  std::span<char> file_;
  std::span<const uint32_t> blocks_;
  const char* contents_ = nullptr;
};

}  // namespace headpond::fs
