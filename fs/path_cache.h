// A process's table from whole paths to the directories that they lead to, for programs that visit many
// directories in no order. It holds what WalkMemory may hold, on the same terms.
#pragma once

#include "fs/shared.h"
#include "fs/walk_memory.h"

namespace headpond::fs {

// Any thread may use it, without a lock. Keys are known by their 128-bit hashes alone.
class PathCache {
 public:
  static constexpr size_t kDefaultDirectories = size_t{1} << 18;
  static constexpr size_t kMaxDirectories = size_t{1} << 26;

  // One key's place in the table. Does nothing while the cache is off.
  class Place {
   public:
    Node recall() const;  // Or kNone.
    void remember(Node directory) const;

   private:
    friend PathCache;
    struct Item {
      Shared<uint64_t> seal;  // The check, exclusive-or the directory: a half-stored item matches nothing.
      Shared<Node> directory;
    };
    static constexpr size_t kItems = 4;

    std::span<Item> items_;
    uint64_t check_ = 0;
  };

  Place find(const WalkMemory::Key& key, uint64_t seed) const;

  // Starts again, empty, with room for at least that many directories at 16 bytes each. 0 switches it off.
  Status resize(size_t directories);

  // Switches it on, unless resize has been called. Its pages cost more than a short-lived process would gain.
  void start_by_default();

  void discard();  // Requires that no thread uses it.

 private:
  uint64_t swap_table(uint64_t table);

  // 0 until it is set. Otherwise the address, if it is on, plus the log of its bytes.
  Shared<uint64_t> table_{};
};

}  // namespace headpond::fs
