// Copying some ranges of a file, while other nodes copy the rest.
#pragma once

#include "services/staging/piece.h"

namespace headpond::services::stripes {

using Ranges = std::vector<Store::Range>;  // In order, and none is empty.

// Bytes that are in the draft if the node that copied them has written to the right file.
struct Witness {
  uint64_t offset = 0;
  std::string bytes;
};

struct ShareWork {
  const TransferContext& context;
  FilePair files;
  bool only_compares;
  const std::atomic<bool>& stopped;  // Ends it, as the context's cancellation does.
  std::function<void(uint64_t bytes)> advance;
};

// Uses several threads for much data, and syncs the draft. Gives what copy_piece does.
Status copy_share(const ShareWork& work, const Ranges& ranges);

// After the copy. No bytes if the ranges hold only zeros.
Status find_witness(const ShareWork& work, const Ranges& ranges, Witness& witness);

}  // namespace headpond::services::stripes
