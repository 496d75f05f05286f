// A value for each of some bytes of a file.
#pragma once

#include <map>
#include <optional>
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
  using Undo = std::map<uint64_t, std::optional<Entry>>;  // What was at each key that has changed.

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

  void erase(ByteRange range, Undo* undo = nullptr) {
    if (is_empty(range)) return;
    split(range.first, undo);
    split(range.end, undo);
    for (auto at = entries_.lower_bound(range.first); at != entries_.end() && at->first < range.end;)
      put((at++)->first, std::nullopt, undo);
  }

  void assign(ByteRange range, const Value& value, Undo* undo = nullptr) {
    if (is_empty(range)) return;
    erase(range, undo);
    if (const auto next = entries_.lower_bound(range.first); next != entries_.begin()) {
      const auto& [first, before] = *std::prev(next);
      if (before.end == range.first && before.value == value) range.first = first;
    }
    put(range.first, Entry{range.end, value}, undo);
  }

  // One of entries(), as it was.
  void restore(ByteRange range, const Value& value) { put(range.first, Entry{range.end, value}, nullptr); }

  void roll_back(const Undo& undo) {
    for (const auto& [first, entry] : undo) put(first, entry, nullptr);
  }

 private:
  void put(uint64_t first, const std::optional<Entry>& entry, Undo* undo) {
    std::optional<Entry> before;
    if (const auto old = entries_.extract(first)) before = old.mapped();
    if (undo != nullptr) undo->try_emplace(first, before);
    bytes_ += (entry ? entry->end : first) - (before ? before->end : first);
    if (entry) entries_.emplace(first, *entry);
  }

  void split(uint64_t offset, Undo* undo) {
    const auto next = entries_.lower_bound(offset);
    if (next == entries_.begin() || std::prev(next)->second.end <= offset) return;
    const auto [first, whole] = *std::prev(next);
    put(first, Entry{offset, whole.value}, undo);
    put(offset, whole, undo);
  }

  std::map<uint64_t, Entry> entries_;
  uint64_t bytes_ = 0;
};

}  // namespace headpond::services::contents
