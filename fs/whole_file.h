// Reading or replacing a small file in one step, with no description.
#pragma once

#include "fs/path.h"

namespace headpond::fs {

// Past this both give EFBIG, having done nothing: they copy under a lock.
inline constexpr size_t kMaxWholeFileBytes = 32768;

// Copies as much of a regular file as fits, and returns its size. kSpecialFile as open gives it.
Result<uint64_t> get_file(Session& session, const Credentials& who, Path& path, std::span<char> buffer);

// As making a file under another name and renaming it to `path`, with rename's errors.
Status put_file(Session& session, const Credentials& who, Path& path, mode_t mode, std::string_view bytes);

}  // namespace headpond::fs
