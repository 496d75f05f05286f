// Open file descriptions. A description keeps its inode alive, and lasts until its last reference goes.
// Except where a call says otherwise, the caller must have a reference for as long as the call runs.
#pragma once

#include "fs/path.h"

namespace headpond::fs {

// As openat, with its flags (O_CREAT, O_EXCL, O_TRUNC, O_DIRECTORY, O_NOFOLLOW, O_PATH, O_TMPFILE and the
// rest). `holder` gets one reference. With an empty path this opens path.start again, even if it has no name.
// Fails with kSpecialFile for a FIFO, socket or device, unless O_PATH is given.
Result<Description> open(Session& session, const Credentials& who, Holder holder, Path& path, int flags,
                         mode_t mode = 0);

// Gives `holder` one more reference. Needs none: anything but a live description gives EBADF.
Status retain(Session& session, Description description, Holder holder);

// Drops one of `holder`'s references. Record locks are not touched: see release_record_locks.
void release(Session& session, Description description, Holder holder);

Node node_of(Session& session, Description description);

// The S_IFMT bits of the inode's mode.
mode_t type_of(Session& session, Description description);

// As F_GETFL and F_SETFL.
int flags_of(Session& session, Description description);
void set_flags(Session& session, Description description, int flags);

// The shared offset. In a directory it is a position of read_directory.
uint64_t offset_of(Session& session, Description description);
void set_offset(Session& session, Description description, uint64_t offset);

}  // namespace headpond::fs
