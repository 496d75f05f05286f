// The mount path: a directory under the FUSE mount, or without FUSE a regular file, so that a program which
// lacks the preload gets an error and nothing lands there unseen.
//
// Nodes may share the file system that the path is in. Their buffers then share the directory or the file,
// each daemon with a shared lock on it, and only the last to go removes it.
#pragma once

#include <sys/types.h>

#include <optional>

#include "services/buffer/record.h"

namespace headpond::services {

// Checks that nothing would be hidden or lost at `path`, and returns the value for Record::mount_mode.
// `name` is the buffer's. The file of another buffer of that name, which must be another node's, is no
// obstacle.
int inspect_mount_point(const std::string& path, const std::string& name);

// For the daemon, which has one buffer.
void make_mount_directory(const Record& record);
void make_mount_marker(const Record& record, const std::string& name);

// The st_dev of the buffer that is mounted at `path`, alive or not.
std::optional<dev_t> mounted_device(const std::string& path);

// Detaches a buffer's mount, if there is one. Files that are open on it do not hold this up.
void detach_mount(const std::string& path);

// Leaves the path as it was before the buffer started, unless another node still uses it.
void restore_mount_point(const Record& record);

}  // namespace headpond::services
