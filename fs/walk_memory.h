// The directories that a thread's last walks ended in, so that the next path in one of them skips the way
// there.
#pragma once

#include <cstring>

#include "fs/types.h"

namespace headpond::fs {

// A way is remembered only if it has no link and no ".." in it, and was open to the walker whatever its
// groups. It holds while the volume's tree lock keeps its version and the directory is not removed.
class WalkMemory {
 public:
  struct Key {
    Node start;
    std::string_view text;
    uint64_t tree_version;
    uint64_t walker;
  };

  // The directory, or kNone.
  Node recall(const Key& key) const {
    for (const Way& way : ways_) {
      if (way.length == key.text.size() && way.start == key.start && way.tree_version == key.tree_version &&
          way.walker == key.walker && std::memcmp(way.text, key.text.data(), way.length) == 0) {
        return way.directory;
      }
    }
    return Node::kNone;
  }

  void remember(const Key& key, Node directory) {
    if (key.text.size() > sizeof(Way::text)) return;
    Way& way = ways_[next_++ % std::size(ways_)];
    way.start = Node::kNone;  // The copy may fault.
    std::memcpy(way.text, key.text.data(), key.text.size());
    way.length = key.text.size();
    way.tree_version = key.tree_version;
    way.walker = key.walker;
    way.directory = directory;
    way.start = key.start;
  }

  // Counts a way that was not here.
  uint64_t count_miss() { return ++misses_; }

  void forget() {
    for (Way& way : ways_) way.start = Node::kNone;
  }

 private:
  struct Way {
    uint64_t length;
    Node start;
    uint64_t tree_version;
    uint64_t walker;
    Node directory;
    char text[216];
  };

  Way ways_[2] = {};  // A rename or a copy uses two.
  unsigned next_ = 0;
  uint64_t misses_ = 0;
};

}  // namespace headpond::fs
