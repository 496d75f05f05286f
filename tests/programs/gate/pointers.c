// Calls that are given pointers into the pool or the state.
#include <linux/aio_abi.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "tests/programs/gate/gate.h"

static void try_data_calls(int file, void* bad) {
  const struct iovec list[] = {{bad, 4}};
  FAILS(pread(file, bad, 4, 0), EFAULT);
  FAILS(pwrite(file, bad, 4, 0), EFAULT);
  FAILS(preadv(file, list, 1, 0), EFAULT);
  FAILS(pwritev(file, list, 1, 0), EFAULT);
  FAILS(preadv(file, bad, 1, 0), EFAULT);
  FAILS(pwritev(file, bad, 1, 0), EFAULT);
  FAILS(sendfile(open("/dev/null", O_WRONLY), file, bad, 1), EFAULT);
  CHECK(pread(file, bad, 0, 0) == 0);
  char good[2];
  CHECK(preadv(file, (struct iovec[]){{good, 2}, {bad, 2}}, 2, 0) == 2);
}

static void try_other_calls(int file, void* bad) {
  FAILS(fstat(file, bad), EFAULT);
  FAILS(stat(path("file"), bad), EFAULT);
  FAILS(syscall(SYS_statx, AT_FDCWD, path("file"), 0, STATX_ALL, bad), EFAULT);
  FAILS(fstatfs(file, bad), EFAULT);
  FAILS(futimens(file, bad), EFAULT);
  FAILS(fcntl(file, F_GETLK, bad), EFAULT);
  FAILS(ioctl(file, FIONREAD, bad), EFAULT);
  FAILS(readlink(path("link"), bad, 16), EFAULT);
  FAILS(syscall(SYS_getdents64, open(directory, O_RDONLY), bad, 512), EFAULT);
  FAILS(syscall(SYS_getcwd, bad, PATH_MAX), EFAULT);
  FAILS(fgetxattr(file, "user.name", bad, 16), EFAULT);
  FAILS(flistxattr(file, bad, 16), EFAULT);
  FAILS(fsetxattr(file, "user.name", bad, 4, 0), EFAULT);
  FAILS(fremovexattr(file, bad), EFAULT);
  FAILS(mkdir(bad, 0700), EFAULT);
  FAILS(mkdirat(open(directory, O_RDONLY), bad, 0700), EFAULT);
  FAILS(rename(path("file"), bad), EFAULT);
  FAILS(symlink(bad, path("new")), EFAULT);
  FAILS(syscall(SYS_rt_sigaction, SIGUSR1, NULL, bad, 8), EFAULT);
}

// The first request is ours, so the second reaches the kernel from inside the same call.
static void try_async_calls(int file, int other, void* bad) {
  aio_context_t context = 0;
  if (syscall(SYS_io_setup, 4, &context) != 0) return;
  struct iocb ours = {.aio_fildes = file, .aio_buf = (uintptr_t)bad, .aio_nbytes = 4}, second = ours;
  second.aio_fildes = other;
  struct io_event events[2];
  FAILS(syscall(SYS_io_submit, context, 1, (void*[]){bad}), EFAULT);
  CHECK(syscall(SYS_io_submit, context, 2, (void*[]){&ours, &second}) == 2);
  CHECK(syscall(SYS_io_getevents, context, 2, 2, events, NULL) == 2);
  CHECK(events[0].res == -EFAULT && events[1].res == -EFAULT);
}

static int prepare(void) {
  const int file = create("file", "text");
  CHECK(symlink("file", path("link")) == 0 && fsetxattr(file, "user.name", "value", 5, 0) == 0);
  find_pool();
  CHECK(chdir(directory) == 0);
  return file;
}

SCENARIO(served_calls_give_efault) {
  const int file = prepare();
  void* places[] = {pool, pool + (state - pool) / 2, state, state_end - 1};
  for (size_t index = 0; index < sizeof places / sizeof *places; ++index) {
    try_data_calls(file, places[index]);
    try_other_calls(file, places[index]);
  }
  CHECK(contains(path("file"), "text"));
}

SCENARIO(a_buffer_that_runs_into_the_pool_stops_there) {
  find_pool();
  char* below = pool - 4096;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
  if (mmap(below, 4096, PROT_READ | PROT_WRITE, flags, -1, 0) != below)
    skip("something else is mapped just below the pool");
  const int file = prepare();
  CHECK(pread(file, pool - 2, 4, 0) == 2 && memcmp(pool - 2, "te", 2) == 0);
  CHECK(preadv(file, &(struct iovec){pool - 3, 4}, 1, 0) == 3);
  CHECK(pread(file, below, 1 << 30, 0) == 4);
  FAILS(fstat(file, (void*)(pool - 8)), EFAULT);
  FAILS(fgetxattr(file, "user.name", pool - 2, 5), EFAULT);
  FAILS(readlink(path("link"), pool - 2, 4), EFAULT);
}

SCENARIO(calls_passed_to_the_kernel_give_efault) {
  const int file = prepare(), other = memfd_create("other", 0);
  say(other, "text");
  CHECK(symlink("/", path("out")) == 0);
  void* places[] = {pool, state};
  for (size_t index = 0; index < 2; ++index) {
    void* bad = places[index];
    FAILS(pread(other, bad, 4, 0), EFAULT);
    FAILS(pwrite(other, bad, 4, 0), EFAULT);
    FAILS(stat("/", bad), EFAULT);
    FAILS(stat(path("out"), bad), EFAULT);  // Leaves the buffer in the middle of the call.
    FAILS(pipe(bad), EFAULT);
    FAILS(recvmsg(other, bad, 0), EFAULT);
    FAILS(execve("/bin/true", bad, NULL), EFAULT);
    FAILS(prlimit(0, RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}, bad), EFAULT);
    const pid_t child = syscall(SYS_clone, SIGCHLD | CLONE_PARENT_SETTID, NULL, bad, NULL, 0);
    if (child == 0) _exit(0);
    expect_success(child);  // The kernel ignores the fault, but must not have stored the id.
    try_async_calls(file, other, bad);
  }
}
