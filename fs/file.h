// The contents of regular files. Access modes are checked here (EBADF, EISDIR).
// Reads take no lock. Writes exclude only the writes that they overlap.
#pragma once

#include <sys/uio.h>

#include "fs/types.h"

namespace headpond::fs {

// In place of an offset: use the description's, and advance it atomically.
inline constexpr int64_t kSharedOffset = -1;

// The buffers' total must fit in ssize_t. If one faults, leave by longjmp and call Session::abandon.
Result<size_t> read(Session& session, Description description, std::span<const iovec> buffers,
                    int64_t offset);

// Appends if the description has O_APPEND or `append` is set. `end`, if given, gets the offset after the last
// byte. A pool that fills part way gives a short count.
Result<size_t> write(Session& session, Description description, std::span<const iovec> buffers,
                     int64_t offset, bool append = false, uint64_t* end = nullptr);

// As lseek, with SEEK_DATA and SEEK_HOLE. Also for directories.
Result<uint64_t> seek(Session& session, Description description, int64_t offset, int whence);

Status truncate(Session& session, Description description, int64_t size);
Status truncate(Session& session, const Credentials& who, Node node, int64_t size);

// As fallocate. `mode`: 0, FALLOC_FL_KEEP_SIZE, or that with FALLOC_FL_PUNCH_HOLE.
Status allocate(Session& session, Description description, int mode, int64_t offset, int64_t length);

// As fsync, for any kind of inode. Covers stores through mappings too. Does nothing in DRAM.
Status sync(Session& session, Description description);

}  // namespace headpond::fs
