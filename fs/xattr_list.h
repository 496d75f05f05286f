// Reading the list in which an inode's extended attributes are stored.
#pragma once

#include <cstring>

#include "fs/format.h"

namespace headpond::fs {

inline constexpr size_t kMaxXattrValueBytes = 65536;

// Calls visit(name, value) for each. False if the list is malformed.
template <typename Visit>
bool for_each_xattr(const char* pool, Extent list, Visit visit) {
  if (list.is_zero()) return true;
  const char* at = pool + raw(list.offset());
  for (uint64_t left = bytes_of(list.storage()); left >= sizeof(XattrHeader);) {
    XattrHeader header;
    std::memcpy(&header, at, sizeof(header));
    if (header.name_length == 0) break;
    const uint64_t bytes = sizeof(header) + header.name_length + header.value_length;
    if (header.name_length > kMaxNameBytes || header.value_length > kMaxXattrValueBytes || bytes > left)
      return false;
    const char* name = at + sizeof(header);
    visit(std::string_view(name, header.name_length),
          std::string_view(name + header.name_length, header.value_length));
    at += bytes;
    left -= bytes;
  }
  return true;
}

}  // namespace headpond::fs
