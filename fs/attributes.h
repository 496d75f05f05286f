// An inode's attributes, and permission checks.
#pragma once

#include <sys/stat.h>

#include <ctime>

#include "fs/types.h"

namespace headpond::fs {

// Fills every field. st_dev is Volume::device(). `birth` may be null.
Status stat(Session& session, Node node, struct stat& result, timespec* birth = nullptr);

// As stat, but a shared directory's times and link count may be old ones, which spares other nodes a recall.
Status stat_in_passing(Session& session, Node node, struct stat& result);

// `wanted`: F_OK, or any of R_OK, W_OK and X_OK.
Status access(Session& session, const Credentials& who, Node node, int wanted);

Status set_mode(Session& session, const Credentials& who, Node node, mode_t mode);

// An id of -1 is left as it is.
Status set_owner(Session& session, const Credentials& who, Node node, uid_t uid, gid_t gid);

// As utimensat: tv_nsec may be UTIME_NOW or UTIME_OMIT.
Status set_times(Session& session, const Credentials& who, Node node, timespec accessed, timespec modified);

}  // namespace headpond::fs
