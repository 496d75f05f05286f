// Where the engine hands a file of the shared tree to the job's nodes, so that each copies a share of it.
#pragma once

#include "services/staging/item.h"
#include "services/staging/piece.h"

namespace headpond::services {

// One for each transfer. Any thread may use it.
class Stripes {
 public:
  static constexpr Status kDeclined = -3;  // Nothing was done, and the caller copies the file.
  static constexpr Status kCounted = -4;   // It failed, and the tally says why.

  struct File {
    const Item& item;
    const Store::Version& version;
    FilePair handles;
    std::string draft_name;
    std::function<void(uint64_t bytes)> advance;
  };

  virtual ~Stripes() = default;

  // Whether reading the source here would fetch so much from other nodes that they had better copy it again.
  virtual bool is_afar(const Place& source, const Store::Version& version) const = 0;

  // Gives the draft the file's size and bytes, and verifies them if the context asks for that. No other node
  // is at work on it afterwards, unless it failed. Also gives what copy_piece does.
  virtual Status copy(const File& file) = 0;
};

}  // namespace headpond::services
