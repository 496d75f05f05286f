// Lists of spans, taken as one run of bytes.
#pragma once

#include <algorithm>
#include <cstring>

#include "services/net/call.h"

namespace headpond::services {

template <typename Spans>
uint64_t size_of(const Spans& spans) {
  uint64_t size = 0;
  for (const auto& span : spans) size += span.size();
  return size;
}

// As much of that range as there is, with no empty span.
template <typename Spans>
Spans part_of(const Spans& spans, uint64_t offset, uint64_t size) {
  Spans part;
  for (const auto& span : spans) {
    const uint64_t skipped = std::min<uint64_t>(offset, span.size());
    const uint64_t taken = std::min<uint64_t>(size, span.size() - skipped);
    if (taken > 0) part.emplace_back(span.data() + skipped, taken);
    offset -= skipped;
    size -= taken;
  }
  return part;
}

inline void append_spans(std::string& bytes, const ReadSpans& spans) {
  bytes.reserve(bytes.size() + size_of(spans));
  for (const std::string_view span : spans) bytes += span;
}

// Until either list ends.
inline void copy_spans(const ReadSpans& from, const WriteSpans& into) {
  auto next = into.begin();
  std::span<char> room;
  for (std::string_view rest : from) {
    while (!rest.empty()) {
      while (room.empty()) {
        if (next == into.end()) return;
        room = *next++;
      }
      const size_t size = std::min(rest.size(), room.size());
      std::memcpy(room.data(), rest.data(), size);
      rest.remove_prefix(size);
      room = room.subspan(size);
    }
  }
}

}  // namespace headpond::services
