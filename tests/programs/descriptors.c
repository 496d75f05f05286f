// Descriptor numbers, and the kernel's calls that see them.
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tests/programs/scenario.h"

SCENARIO(every_new_descriptor_has_the_lowest_free_number) {
  int open_numbers[40] = {0}, pair[2];
  char* file = path("file");
  unsigned seed = 1;
  for (int round = 0; round < 5000; ++round) {
    int lowest = 3;
    while (lowest < 40 && open_numbers[lowest]) ++lowest;
    const int other = 3 + rand_r(&seed) % 30, choice = rand_r(&seed) % 12;
    int made = -1;
    if (choice < 6 || lowest >= 33) {
      CHECK(close(other) == (open_numbers[other] ? 0 : -1));
      open_numbers[other] = 0;
      continue;
    }
    if (choice <= 8) made = open(file, O_RDWR | O_CREAT, 0600);
    if (choice == 9) made = open("/dev/null", O_RDONLY);
    if (choice == 10) made = dup(open_numbers[other] ? other : 0);
    if (choice == 11) {
      CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && close(pair[1]) == 0);
      made = pair[0];
    }
    CHECK(made == lowest);
    open_numbers[made] = 1;
  }
}

SCENARIO(a_closed_descriptor_is_closed_to_every_call) {
  struct stat status;
  char byte, link[32];
  for (int call = 0; call < 8; ++call) {
    const int file = create("file", "x");
    CHECK(close(file) == 0);
    struct pollfd watched = {file, POLLIN, 0};
    fd_set set;
    FD_ZERO(&set);
    FD_SET(file, &set);
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (call == 0) FAILS(close(file), EBADF);
    if (call == 1) FAILS(read(file, &byte, 1), EBADF);
    if (call == 2) FAILS(fcntl(file, F_GETFD), EBADF);
    if (call == 3) FAILS(dup2(file, 20), EBADF);
    if (call == 4) FAILS(fstatat(file, "name", &status, 0), EBADF);
    if (call == 5) CHECK(poll(&watched, 1, 0) == 1 && watched.revents == POLLNVAL);
    if (call == 6) FAILS(select(file + 1, &set, NULL, NULL, NULL), EBADF);
    if (call == 7) FAILS(lstat(link, &status), ENOENT);
  }
}

SCENARIO(running_out_of_descriptors_makes_no_file) {
  close(create("file", ""));
  CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 32}) == 0);
  int last = -1;
  for (int file; (file = open(path("file"), O_RDONLY)) >= 0;) last = file;
  CHECK(last == 15 && errno == EMFILE);
  FAILS(open(path("new"), O_WRONLY | O_CREAT, 0600), EMFILE);
  FAILS(access(path("new"), F_OK), ENOENT);
  IN_CHILD { CHECK(lseek(last, 7, SEEK_SET) == 7); }
  CHECK(lseek(last, 0, SEEK_CUR) == 7);
  CHECK(close(9) == 0 && open(path("file"), O_RDONLY) == 9);
}

SCENARIO(close_range_closes_and_marks) {
  const int first = create("a", ""), second = create("b", ""), third = create("c", "");
  if (syscall(SYS_close_range, second, second, 0) != 0 && errno == ENOSYS) return;
  FAILS(write(second, "x", 1), EBADF);
  CHECK(syscall(SYS_close_range, third, ~0U, 4) == 0);
  CHECK(fcntl(third, F_GETFD) == FD_CLOEXEC && fcntl(first, F_GETFD) == 0);
  CHECK(create("d", "") == second);
}

SCENARIO(a_file_is_always_ready_and_cannot_be_watched) {
  const int file = create("file", "");
  struct pollfd watched = {file, POLLIN | POLLOUT, 0};
  CHECK(poll(&watched, 1, -1) == 1 && watched.revents == (POLLIN | POLLOUT));
  FAILS(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, file, &(struct epoll_event){EPOLLIN}), EPERM);
}

SCENARIO(sendfile_and_splice_reach_pipes_and_sockets) {
  int ends[2], pair[2];
  char got[16] = "";
  const int file = create("file", "0123456789");
  off_t offset = 2;
  CHECK(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  CHECK(sendfile(pair[0], file, &offset, 3) == 3 && offset == 5);
  CHECK(read(pair[1], got, sizeof got) == 3 && strcmp(got, "234") == 0);
  CHECK(splice(file, &offset, ends[1], NULL, 100, 0) == 5 && offset == 10);
  CHECK(splice(ends[0], NULL, file, NULL, 100, 0) == 5);
  CHECK(contains(path("file"), "012345678956789"));
  FAILS(splice(ends[0], NULL, file, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
  // More than the pipe holds: the call must come back, since nobody else will drain it.
  CHECK(ftruncate(file, 1 << 20) == 0);
  CHECK(sendfile(ends[1], file, &offset, 1 << 20) > 0);
}

static atomic_int finished;

static void* write_to_ten(void* unused) {
  while (!finished) say(10, "x");
  return unused;
}

SCENARIO(dup2_replaces_a_descriptor_that_other_threads_are_using) {
  pthread_t threads[2];
  CHECK(dup2(create("file", ""), 10) == 10);
  for (int index = 0; index < 2; ++index)
    CHECK(pthread_create(&threads[index], NULL, write_to_ten, NULL) == 0);
  for (int round = 0; round < 300; ++round) {
    const int file = create("next", "");
    CHECK(unlink(path("next")) == 0 && dup2(file, 10) == 10 && close(file) == 0);
  }
  finished = 1;
  for (int index = 0; index < 2; ++index) pthread_join(threads[index], NULL);
}
