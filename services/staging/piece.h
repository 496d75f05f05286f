// The step that every copy of a file's bytes is made of.
#pragma once

#include "services/staging/context.h"

namespace headpond::services {

// Beside errno values.
inline constexpr Status kChanged = -1;
inline constexpr Status kMismatch = -2;

inline constexpr const char* kMismatchCause = "what was written reads back with another checksum";

// A regular file and its draft, both open.
struct FilePair {
  Store::Handle source;
  Store::Handle draft;
  uint64_t old_bytes = 0;  // So much of the draft was there before, and may be right.
};

// The piece is half as long as the buffer, and is left in its first half. It is read back once it is written.
// kChanged if the source ends first.
Status copy_piece(const TransferContext& context, const FilePair& files, std::span<char> buffer,
                  uint64_t offset, uint64_t& sum);

// The same, but it writes nothing.
Status compare_piece(const TransferContext& context, const FilePair& files, std::span<char> buffer,
                     uint64_t offset);

}  // namespace headpond::services
