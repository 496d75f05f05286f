// What nodes say to each other about the bytes of files.
#pragma once

#include "services/sharing/contents/contents.pb.h"
#include "services/sharing/contents/context.h"

namespace headpond::services::contents {

// To a file's home.
inline constexpr Method kLocate = kContentsMethods;      // Part, Map.
inline constexpr Method kChange = kContentsMethods + 1;  // Change, Changed.
inline constexpr Method kAppend = kContentsMethods + 2;  // Token, Token.
// From it.
inline constexpr Method kRecall = kContentsMethods + 3;  // Token, Token.
inline constexpr Method kCut = kContentsMethods + 4;     // Part, Part.
// To a holder. ESTALE if it may have dropped the bytes since that version.
inline constexpr Method kRead = kContentsMethods + 5;  // Read, Bytes.

inline constexpr uint64_t kMaxReadBytes = fs::kChunkBytes;
inline constexpr uint64_t kMaxReplyBytes = 32 << 10;  // More goes by bulk transfer.
inline constexpr size_t kMaxRanges = 16384;           // In one message.
inline constexpr size_t kMaxScatteredSpans = 64;      // More ranges than this are packed for a transfer.

using WireNumbers = google::protobuf::RepeatedField<uint64_t>;

[[noreturn]] inline void refuse_message() {
  throw CallFailure(CallFailure::Kind::kRefused, "a message about a shared file is malformed");
}

inline GlobalId read(const wire::File& file) { return {file.number(), file.life()}; }
inline void write(GlobalId id, wire::File& file) {
  file.set_number(id.number);
  file.set_life(id.life);
}

inline Standing read(const wire::Standing& standing) {
  if (standing.size() > fs::kMaxFileBytes) refuse_message();
  return {standing.version(), standing.size(), standing.stored_bytes()};
}
inline void write(const Standing& from, wire::Standing& standing) {
  standing.set_version(from.version);
  standing.set_size(from.size);
  standing.set_stored_bytes(from.stored_bytes);
}

inline Ranges read(const WireNumbers& numbers) {
  Ranges ranges;
  uint64_t at = 0;
  for (int index = 0; index + 1 < numbers.size(); index += 2) {
    const uint64_t gap = numbers[index], length = numbers[index + 1];
    if (gap > fs::kMaxFileBytes - at || length == 0 || length > fs::kMaxFileBytes - at - gap)
      refuse_message();
    ranges.push_back({at + gap, at + gap + length});
    at = ranges.back().end;
  }
  return ranges;
}
inline void write(const Ranges& ranges, WireNumbers& numbers) {
  uint64_t at = 0;
  for (const ByteRange& range : ranges) {
    numbers.Add(range.first - at);
    numbers.Add(range.bytes());
    at = range.end;
  }
}

inline Window read(const wire::Map& map) {
  Window window{read(map.standing()), {map.first(), map.end()}, {}};
  const Ranges ranges = read(map.ranges());
  if (std::ssize(ranges) != map.seats_size() || map.seats_size() != map.stamps_size()) refuse_message();
  for (int index = 0; index < map.seats_size(); ++index)
    window.pieces.assign(ranges[index], {Seat(map.seats(index)), map.stamps(index)});
  return window;
}

}  // namespace headpond::services::contents
