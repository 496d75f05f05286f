// Extended attributes in the user, trusted and security name spaces. An inode's take at most 256 KiB
// together.
#pragma once

#include "fs/types.h"

namespace headpond::fs {

// With an empty buffer, these two return the size that is needed.
Result<size_t> get_xattr(Session& session, const Credentials& who, Node node, std::string_view name,
                         std::span<char> value);
Result<size_t> list_xattrs(Session& session, const Credentials& who, Node node, std::span<char> names);

// `flags`: XATTR_CREATE or XATTR_REPLACE.
Status set_xattr(Session& session, const Credentials& who, Node node, std::string_view name,
                 std::string_view value, int flags);
Status remove_xattr(Session& session, const Credentials& who, Node node, std::string_view name);

}  // namespace headpond::fs
