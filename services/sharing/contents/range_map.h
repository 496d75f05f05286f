// A value for each of some bytes of a file.
#pragma once

#include <map>
#include <vector>

#include "fs/shared_contents_ranges.h"

namespace headpond::services::contents {

using fs::ByteRange;
using Ranges = std::vector<ByteRange>;  // In order, with no overlap.

inline constexpr ByteRange kWholeFile{0, fs::kMaxFileBytes};

inline bool is_empty(ByteRange range) { return range.first >= range.end; }
inline ByteRange overlap(ByteRange one, ByteRange other) {
  return {std::max(one.first, other.first), std::min(one.end, other.end)};
}

// Ignores an empty range, and joins one that touches the last.
inline void append(Ranges& ranges, ByteRange range) {
  if (is_empty(range)) return;
  if (!ranges.empty() && ranges.back().end == range.first) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

template <typename Value>
class RangeMap {
 public:
  struct Entry {
    uint64_t end;
    Value value;
  };

  bool empty() const { return entries_.empty(); }
  uint64_t bytes() const { return bytes_; }
  const std::map<uint64_t, Entry>& entries() const { return entries_; }

  // Calls visit(part, value) for what lies in the range, while it returns true.
  template <typename Visit>
  void for_each(ByteRange range, Visit visit) const {
    if (is_empty(range)) return;
    auto at = entries_.upper_bound(range.first);
    if (at != entries_.begin() && std::prev(at)->second.end > range.first) --at;
    for (; at != entries_.end() && at->first < range.end; ++at) {
      if (!visit(overlap(range, {at->first, at->second.end}), at->second.value)) return;
    }
  }

  // Appends what is left of the range without the bytes whose value `counts`.
  template <typename Counts>
  void subtract(ByteRange range, Ranges& rest, Counts counts) const {
    uint64_t at = range.first;
    for_each(range, [&](ByteRange part, const Value& value) {
      if (!counts(value)) return true;
      append(rest, {at, part.first});
      at = part.end;
      return true;
    });
    append(rest, {at, range.end});
  }

  void erase(ByteRange range) {
    if (!is_empty(range)) clear(range);
  }

  void assign(ByteRange range, const Value& value) {
    if (is_empty(range)) return;
    const auto next = clear(range);
    bytes_ += range.bytes();
    if (next != entries_.begin()) {
      Entry& before = std::prev(next)->second;
      if (before.end == range.first && before.value == value) {
        before.end = range.end;
        return;
      }
    }
    entries_.emplace_hint(next, range.first, Entry{range.end, value});
  }

 private:
  // Gives the first entry after the range.
  auto clear(ByteRange range) {
    auto at = entries_.lower_bound(range.first);
    if (at != entries_.begin() && std::prev(at)->second.end > range.first) {
      Entry& before = std::prev(at)->second;
      at = entries_.emplace_hint(at, range.first, before);
      before.end = range.first;
    }
    for (; at != entries_.end() && at->first < range.end; at = entries_.erase(at)) {
      if (at->second.end > range.end) entries_.emplace_hint(std::next(at), range.end, at->second);
      bytes_ -= std::min(at->second.end, range.end) - at->first;
    }
    return at;
  }

  std::map<uint64_t, Entry> entries_;
  uint64_t bytes_ = 0;
};

}  // namespace headpond::services::contents
