// Sending one batch down a chain.
#pragma once

#include "fs/batch.h"
#include "services/replication/wire.h"

namespace headpond::services {

inline constexpr uint64_t kMinPartBytes = 64 << 10;
inline constexpr uint64_t kMaxPartBytes = 4 << 20;

struct Delivery {
  uint64_t volume;
  uint64_t epoch;
  std::vector<std::string> route;
  fs::BatchHead head;
  std::span<const fs::Piece> pieces;
  uint64_t part_bytes = kMaxPartBytes;

  // Any thread may call these. A piece, or a share of one, is released once it will not be read for this
  // batch.
  std::function<void(const fs::Piece&)> release;
  std::function<bool()> abandon;
};

struct Receipt {
  chain::Answer answer;  // DONE once every member has committed the batch. Otherwise the first failure.
  uint64_t sent_bytes = 0;
};

// A small batch is one message. A large one goes in parts, several at a time, so that a member passes one on
// while it receives the next, and then in a message that commits. After a failure nothing commits it.
Receipt deliver(Group& group, const Delivery& delivery);

// A part has a fixed time, so on a slow link parts must be short.
uint64_t next_part_bytes(uint64_t part_bytes, const chain::Answer& last);

// Pieces that outlast their cut. The long ones are still the pool's own bytes.
struct RoughPieces {
  RoughPieces(std::span<const fs::Piece> cut, const char* pool);

  std::vector<fs::Piece> pieces;
  std::vector<char> copies;
};

uint64_t bytes_of(std::span<const fs::Piece> pieces);

}  // namespace headpond::services
