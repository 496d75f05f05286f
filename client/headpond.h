/* Headpond's calls for programs that run in a buffer. Link with -lheadpond.
 *
 * Any thread may call them. They never call malloc. On failure they return -1 and set errno.
 */
#ifndef HEADPOND_H
#define HEADPOND_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HEADPOND_API __attribute__((visibility("default")))

/* Whole files. These work on any path, with or without a buffer, and fail as open, read, write and rename do.
 * In a buffer, files of up to 32 KiB take one step and no descriptor. */

/* Copies as much of a file as fits, and returns the file's size, which may be more than `capacity`. */
HEADPOND_API int64_t headpond_get(const char* path, void* buffer, size_t capacity);

/* Makes a file with these bytes, and mode 0666 less the umask. Like rename, it replaces whatever had the
 * name, even a symbolic link, and a reader finds the old file or the whole new one. Returns 0. */
HEADPOND_API int headpond_put(const char* path, const void* data, size_t size);

/* Returns 0 once the buffer's replicas have every change made so far, also in optimistic mode, where fsync
 * does not wait for them. With no replicas, at once. EIO if they cannot be reached or this node has been
 * declared lost; ENOTCONN outside a buffer, or without the preload. */
HEADPOND_API int headpond_dsync(void);

/* Tuning, for this process. These return 0, also where they have no effect. */

/* Sizes the cache of paths to directories, at 16 bytes each; 0 switches it off. Left alone it starts, with
 * room for 262,144, once a thread has changed between directories 4,096 times. EINVAL past 2^26. */
HEADPOND_API int headpond_cache_paths(size_t directories);

/* Has the daemon copy each write of at least `min_bytes` that goes to another NUMA node's memory; 0, the
 * default, for none. To let it read this process's memory, this names it with prctl(PR_SET_PTRACER). */
HEADPOND_API int headpond_delegate_writes(size_t min_bytes);

/* Transfers. Their errors:
 *   ENOTCONN   the program runs in no buffer, or the buffer has stopped
 *   EINVAL     a path is empty or on the wrong side of the buffer, or a flag is unknown
 *   ESRCH      there is no such transfer
 *   EINTR      a signal handler ran during headpond_wait; the transfer goes on
 */

/* As `headpond stage --verify`. */
#define HEADPOND_VERIFY 1u

/* A transfer's state. */
#define HEADPOND_DONE 0
#define HEADPOND_RUNNING 1
#define HEADPOND_FAILED 2
#define HEADPOND_CANCELLED 3

struct headpond_progress {
  uint64_t files;       /* That the destination now has. */
  uint64_t failed;      /* Items. */
  uint64_t done_bytes;  /* Copied, or found to need no copying. */
  uint64_t total_bytes; /* 0 until it is known. */
  char error[1024];     /* What failed and why, a line for each item. Empty if nothing has. */
};

/* Start a transfer, as `headpond stage in|out --async` does, and return its id, which is positive. It goes on
 * if the program ends. A relative path starts from the buffer's root on the buffer's side, and from the
 * working directory on the other. */
HEADPOND_API int64_t headpond_stage_in(const char* source, const char* destination, unsigned flags);
HEADPOND_API int64_t headpond_stage_out(const char* source, const char* destination, unsigned flags);

/* Return the transfer's state: at once, or when it has ended. `progress` may be NULL. */
HEADPOND_API int headpond_poll(int64_t transfer, struct headpond_progress* progress);
HEADPOND_API int headpond_wait(int64_t transfer, struct headpond_progress* progress);

/* Returns 0 once the transfer has ended. Files that were complete stay at the destination. */
HEADPOND_API int headpond_cancel(int64_t transfer);

#ifdef __cplusplus
}
#endif

#endif
