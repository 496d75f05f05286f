// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the controller and user space agree on. Errors that are special to a call are listed with it.
#pragma once

#include <linux/ioctl.h>
#include <linux/types.h>

// Rises when a call changes its meaning. HEADPOND_GET_VERSION itself never changes.
#define HEADPOND_CONTROLLER_VERSION 1

#define HEADPOND_CONTROL_NODE "headpond-control"  // Both under /dev.
#define HEADPOND_GRANT_DIRECTORY "headpond"

#define HEADPOND_CHUNK_BYTES (2ULL << 20)  // Space is granted in these.
#define HEADPOND_NAME_BYTES 96             // With the null at its end.
#define HEADPOND_MAX_PERSISTENT 1024       // On one device.
#define HEADPOND_MAX_GRANTS 65536          // On the machine.
#define HEADPOND_MAX_LEASE_SECONDS (366 * 86400)

#define HEADPOND_ERASE 1U

struct headpond_attach {
  __s32 descriptor;  // Of a devdax device, open for writing.
  __u32 flags;
  __u64 bytes;  // Its size.
};

struct headpond_space {
  __u32 index;
  __u32 device;  // A device number, as in st_rdev.
  __u64 bytes;
  __u64 free_bytes;
  __u64 wiping_bytes;
  __u64 pinned_bytes;  // Among those to be wiped.
};

#define HEADPOND_FOR_USER 1U
#define HEADPOND_FOR_GROUP 2U
#define HEADPOND_WRITABLE 4U  // For the user. A group only ever reads.

struct headpond_grantee {
  __u32 access;  // 0 for nobody.
  __u32 user;
  __u32 group;
};

#define HEADPOND_PERSISTENT 1U

struct headpond_grant {
  char name[HEADPOND_NAME_BYTES];
  __u64 bytes;
  __u32 device;
  __u32 flags;
  struct headpond_grantee grantee;
  __u32 lease_seconds;  // 0 for no lease.
  __u32 index;
  __u32 extents;
  __u32 opens;
  __u32 reserved;
};

#define HEADPOND_IOCTL 0xB9

// On the control node. All need CAP_SYS_ADMIN. An unknown device gives ENXIO, and an unknown name ENOENT.

#define HEADPOND_GET_VERSION _IO(HEADPOND_IOCTL, 0)

// EALREADY: it is attached. ENODEV: it is not a devdax device in one range. ENOSPC: it is too small.
// EMEDIUMTYPE: it holds something else. EPROTONOSUPPORT: its table is newer. EUCLEAN: its table is damaged.
// EEXIST: one of its grants has the name of another device's.
#define HEADPOND_ATTACH _IOW(HEADPOND_IOCTL, 1, struct headpond_attach)

// Reads `device`. EBUSY: a grant is open, or is not persistent.
#define HEADPOND_DETACH _IOW(HEADPOND_IOCTL, 2, struct headpond_space)

// Both describe the first whose `index` is at least the one given. ENOENT: there is none.
#define HEADPOND_NEXT_DEVICE _IOWR(HEADPOND_IOCTL, 3, struct headpond_space)
#define HEADPOND_NEXT_GRANT _IOWR(HEADPOND_IOCTL, 4, struct headpond_grant)

// Reads `name`, `bytes`, `device` and `flags`. EAGAIN: it will fit when wiping is done. ENOSPC: it will not.
// EDQUOT: there are too many grants.
#define HEADPOND_MAKE _IOW(HEADPOND_IOCTL, 5, struct headpond_grant)

// Reads `name`, `grantee` and `lease_seconds`. EBUSY: I/O that a former holder began still refers to the
// grant's pages. It is revoked, and is nobody's.
#define HEADPOND_GIVE _IOW(HEADPOND_IOCTL, 6, struct headpond_grant)

// Reads `name` and `lease_seconds`. ETIME: it is nobody's.
#define HEADPOND_RENEW _IOW(HEADPOND_IOCTL, 7, struct headpond_grant)

// Reads `name`.
#define HEADPOND_RELEASE _IOW(HEADPOND_IOCTL, 8, struct headpond_grant)

// On a grant's node.

#define HEADPOND_GET_BYTES _IOR(HEADPOND_IOCTL, 32, __u64)
