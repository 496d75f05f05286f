// What the preload and the daemon agree on, so that an open file can pass between them.
#pragma once

#include <sys/ioctl.h>

#include <csignal>
#include <cstdint>
#include <string_view>

namespace headpond::fs {

// The environment of a buffer's programs: the mount path (absolute and canonical), and the state file.
inline constexpr const char* kDirectoryVariable = "HEADPOND_DIR";
inline constexpr const char* kStateVariable = "HEADPOND_STATE";

// statfs's f_type through the preload. Through the mount it is FUSE's.
inline constexpr uint32_t kFileSystemMagic = 0x48504e44;

// On a file or directory that is open through the mount. Each takes a pointer to a Description.
// Get: the description behind it. Set: put this one, of the same inode, behind it instead.
inline constexpr unsigned long kGetDescription = _IOR('H', 0xe0, uint64_t);
inline constexpr unsigned long kSetDescription = _IOW('H', 0xe1, uint64_t);

// A file that is closed through the mount keeps its locks until the daemon has heard of it. statfs on the
// mount returns only once the daemon has heard of every close before it.

// In the mount's root, this followed by a Node in hexadecimal names that inode, unless it is a directory.
// It is never listed, and reaches files that have no name.
inline constexpr std::string_view kNodeNamePrefix = ".headpond-node-";

// A call that has waited for the daemon this many nanoseconds is interrupted by these signals, and no others.
// The mask is in the kernel's form.
inline constexpr int64_t kUninterruptedWait = 2'000'000'000;
inline constexpr uint64_t kEndingSignals =
    (1 << SIGHUP | 1 << SIGINT | 1 << SIGQUIT | 1 << SIGKILL | 1 << SIGTERM) >> 1;

}  // namespace headpond::fs
