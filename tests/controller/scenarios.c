// What the controller promises, tried through its own interface inside the emulated machine.
#include <linux/io_uring.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tests/controller/grants.h"

SCENARIO(mapping_outside_a_grant_fails) {
  make("a", 2 * CHUNK);
  make("b", CHUNK);
  IN_CHILD {
    log_in(kWriter, kWriter);
    const int file = open(NODE("a"), O_RDWR);
    FAILS(mmap(NULL, 2 * CHUNK + PAGE, BOTH, MAP_SHARED, file, 0), ENXIO);
    FAILS(mmap(NULL, PAGE, BOTH, MAP_SHARED, file, 2 * CHUNK), ENXIO);
    FAILS(mmap(NULL, 2 * PAGE, BOTH, MAP_SHARED, file, 2 * CHUNK - PAGE), ENXIO);
    FAILS(mmap(NULL, PAGE, BOTH, MAP_SHARED, file, (off_t)1 << 44), ENXIO);
    FAILS(mmap(NULL, PAGE, BOTH, MAP_PRIVATE, file, 0), EINVAL);
    char* last = map_file(file, PAGE, BOTH, 2 * CHUNK - PAGE);
    CHECK(touch(last, 1) == 0);
    FAILS(mremap(last, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
    FAILS(remap_file_pages(last, PAGE, 0, 2 * CHUNK / PAGE, 0), ENXIO);
    FAILS(open(directory, O_RDONLY), EACCES);
  }
}

SCENARIO(a_write_through_a_read_only_grant_fails) {
  make("a", CHUNK);
  memset(map(NODE("a"), CHUNK, BOTH), 'x', CHUNK);
  CHECK(give("a", team, 0) == 0);
  FAILS(open(NODE("a"), O_RDWR), EACCES);  // Even for root.
  IN_CHILD {
    log_in(kReader, kTeam);
    FAILS(open(NODE("a"), O_RDWR), EACCES);
    const int file = open(NODE("a"), O_RDONLY);
    FAILS(mmap(NULL, CHUNK, BOTH, MAP_SHARED, file, 0), EACCES);
    for (size_t bytes = PAGE; bytes <= CHUNK; bytes *= CHUNK / PAGE) {
      char* start = map_file(file, bytes, PROT_READ, 0);
      CHECK(is_all(start, bytes, 'x') && touch(start, 1) == SIGSEGV);
      FAILS(mprotect(start, bytes, BOTH), EACCES);
      FAILS(read(open("/dev/zero", O_RDONLY), start, 1), EFAULT);
      CHECK(is_all(start, bytes, 'x'));
    }
  }
}

static int opens_for(uid_t user, gid_t group, int flags) {
  const pid_t child = fork();
  if (child == 0) {
    log_in(user, group);
    _exit(open(NODE("a"), flags) < 0);
  }
  return status_of(child) == 0;
}

SCENARIO(only_the_grantee_opens_a_grant_whatever_the_mode_of_its_node) {
  make("a", CHUNK);
  struct stat node;
  CHECK(stat(NODE("a"), &node) == 0 && node.st_uid == kWriter && node.st_mode == (S_IFCHR | 0600));
  CHECK(chmod(NODE("a"), 0666) == 0);
  CHECK(opens_for(kWriter, kWriter, O_RDWR) && !opens_for(kStranger, kTeam, O_RDONLY));
  CHECK(give("a", team, 0) == 0);
  CHECK(stat(NODE("a"), &node) == 0 && node.st_gid == kTeam && node.st_mode == (S_IFCHR | 0440));
  CHECK(chmod(NODE("a"), 0666) == 0);
  CHECK(opens_for(kReader, kTeam, O_RDONLY) && !opens_for(kReader, kTeam, O_RDWR));
  CHECK(!opens_for(kWriter, kWriter, O_RDONLY));
  CHECK(give("a", (struct headpond_grantee){writer.access | team.access, kWriter, kTeam}, 0) == 0);
  CHECK(chmod(NODE("a"), 0666) == 0 && opens_for(kWriter, kWriter, O_RDWR));
  CHECK(opens_for(kReader, kTeam, O_RDONLY) && !opens_for(kReader, kTeam, O_RDWR));
  CHECK(give("a", nobody, 0) == 0);
  FAILS(open(NODE("a"), O_RDONLY), EACCES);
}

SCENARIO(only_root_controls_grants) {
  const int inherited = open("/dev/" HEADPOND_CONTROL_NODE, O_RDWR);
  CHECK(ioctl(inherited, HEADPOND_GET_VERSION) == HEADPOND_CONTROLLER_VERSION);
  IN_CHILD {
    log_in(kWriter, kWriter);
    FAILS(control(HEADPOND_GET_VERSION, NULL), EACCES);
    FAILS(ioctl(inherited, HEADPOND_GET_VERSION), EPERM);
  }
}

SCENARIO(malformed_requests_are_refused) {
  char long_name[HEADPOND_NAME_BYTES + 1] = "";
  memset(long_name, 'n', HEADPOND_NAME_BYTES);
  const char* names[] = {"", "..", "a/b", "a!b", "a b", long_name};
  for (size_t index = 0; index < sizeof names / sizeof *names; ++index)
    FAILS(try_to_make(names[index], CHUNK), EINVAL);
  FAILS(try_to_make("a", 0), EINVAL);
  FAILS(try_to_make("a", PAGE), EINVAL);
  FAILS(try_to_make("a", -CHUNK), ENOSPC);
  FAILS(ask(HEADPOND_MAKE, "a", (struct headpond_grant){.bytes = CHUNK}), ENXIO);
  FAILS(give("a", writer, 0), ENOENT);
  make(long_name + 1, CHUNK);
  FAILS(try_to_make(long_name + 1, CHUNK), EEXIST);
  make("a", CHUNK);
  FAILS(give("a", (struct headpond_grantee){HEADPOND_FOR_GROUP | HEADPOND_WRITABLE, 0, kTeam}, 0), EINVAL);
  FAILS(give("a", (struct headpond_grantee){HEADPOND_FOR_USER, UINT32_MAX, 0}, 0), EINVAL);
  FAILS(give("a", writer, UINT32_MAX), EINVAL);
  FAILS(control(HEADPOND_MAKE, NULL), EFAULT);
  FAILS(control(_IO(HEADPOND_IOCTL, 99), NULL), ENOTTY);
  FAILS(control(HEADPOND_ATTACH, &((struct headpond_attach){open("/dev/zero", O_RDWR), 0, 8 * CHUNK})),
        ENODEV);
}

static long faults_to_touch(char* start, size_t bytes) {
  struct rusage before, after;
  getrusage(RUSAGE_SELF, &before);
  for (size_t offset = 0; offset < bytes; offset += PAGE) start[offset] = 1;
  getrusage(RUSAGE_SELF, &after);
  return after.ru_minflt - before.ru_minflt;
}

SCENARIO(a_grant_is_mapped_with_huge_pages) {
  make("a", 8 * CHUNK);
  CHECK(faults_to_touch(map(NODE("a"), 8 * CHUNK, BOTH), 8 * CHUNK) < 16);
  CHECK(faults_to_touch(map(NODE("a"), CHUNK / 2, BOTH), CHUNK / 2) >= 256);
}

// Its first half has a huge page, and its second small ones.
static char* map_both_ways(const char* node) {
  char* start = map(node, 2 * CHUNK, BOTH);
  CHECK(munmap(start + 2 * CHUNK - PAGE, PAGE) == 0 && touch(start, 'x') == 0 &&
        touch(start + CHUNK, 'x') == 0);
  return start;
}

static int is_revoked(char* start) {
  return touch(start, 0) == SIGBUS && touch(start + CHUNK, 0) == SIGBUS &&
         touch(start + PAGE, 'y') == SIGBUS && touch(start + CHUNK + PAGE, 'y') == SIGBUS;
}

SCENARIO(access_after_revocation_faults_in_every_process) {
  make("a", 2 * CHUNK);
  char* start = map_both_ways(NODE("a"));
  int ends[2];
  char word = 0;
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    log_in(kWriter, kWriter);
    char* own = map_both_ways(NODE("a"));
    CHECK(start[0] == 'x' && start[CHUNK] == 'x');
    CHECK(write(ends[1], &word, 1) == 1 && read(ends[1], &word, 1) == 1);
    CHECK(is_revoked(start) && is_revoked(own));
    CHECK(mprotect(own, CHUNK, PROT_READ) == 0 && mprotect(own, CHUNK, BOTH) == 0 && is_revoked(own));
    CHECK(!is_revoked(map_both_ways(NODE("a"))) && is_revoked(own));
    _exit(0);
  }
  close(ends[1]);
  CHECK(read(ends[0], &word, 1) == 1);
  CHECK(give("a", writer, 0) == 0);  // The same user's next job.
  CHECK(is_revoked(start) && write(ends[0], &word, 1) == 1);
  expect_success(child);
}

SCENARIO(a_descriptor_in_transit_is_revoked_too) {
  make("a", CHUNK);
  int ends[2], file = open(NODE("a"), O_RDWR);
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof file)] = "";
  struct msghdr message = {.msg_control = room, .msg_controllen = sizeof room};
  struct cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(header), &file, sizeof file);
  CHECK(sendmsg(ends[0], &message, 0) == 0 && close(file) == 0);
  release("a");
  make("a", CHUNK);
  CHECK(recvmsg(ends[1], &message, 0) == 0);
  memcpy(&file, CMSG_DATA(header), sizeof file);
  FAILS(mmap(NULL, CHUNK, BOTH, MAP_SHARED, file, 0), EACCES);
}

struct race {
  atomic_int running;
  atomic_int revoked;
};

// Keeps changing a mapping in one way, and sees that no access that began after the revocation succeeds.
static void contend(struct race* race, int way) {
  const int file = open(NODE("a"), O_RDWR);
  char* start = map_both_ways(NODE("a"));
  char* spare = map_file(file, 2 * CHUNK, PROT_NONE, 0);
  for (int lap = 0, late = 0; !late; ++lap) {
    late = atomic_load(&race->revoked);
    if (way == 0) (void)mmap(start, 2 * CHUNK - PAGE, BOTH, MAP_SHARED | MAP_FIXED, file, 0);
    if (way == 1) {
      CHECK(mremap(start, 2 * CHUNK - PAGE, 2 * CHUNK - PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, spare) == spare);
      char* former = start;
      start = spare, spare = former;
    }
    if (way == 2) {
      const size_t bytes = lap % 2 != 0 ? CHUNK : PAGE;
      CHECK(mprotect(start, bytes, PROT_READ) == 0 && mprotect(start, bytes, BOTH) == 0);
    }
    if (way == 3) {
      IN_CHILD { CHECK(!atomic_load(&race->revoked) || is_revoked(start)); }
    }
    const int huge = touch(start, 'x'), small = touch(start + CHUNK, 'x');
    CHECK(!late || (huge != 0 && small != 0));
    if (lap == 0) atomic_fetch_add(&race->running, 1);
  }
}

SCENARIO(revocation_wins_races_with_faults_mremap_mprotect_and_fork) {
  struct race* race = mmap(NULL, PAGE, BOTH, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const char* rounds = getenv("ROUNDS");
  make("a", 2 * CHUNK);
  for (long round = strtol(rounds != NULL ? rounds : "24", NULL, 10); round > 0; --round) {
    atomic_store(&race->running, 0);
    atomic_store(&race->revoked, 0);
    CHECK(give("a", writer, 0) == 0);
    const pid_t child = fork();
    if (child == 0) {
      contend(race, (int)(round % 4));
      _exit(0);
    }
    while (atomic_load(&race->running) == 0) CHECK(waitpid(child, NULL, WNOHANG) == 0);
    usleep(round * 37 % 1000);
    CHECK(give("a", nobody, 0) == 0);
    atomic_store(&race->revoked, 1);
    expect_success(child);
  }
}

static long pin_for_long(void* start) {
  struct io_uring_params parameters = {0};
  const long ring = syscall(SYS_io_uring_setup, 1, &parameters);
  CHECK(ring >= 0);
  return syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &(struct iovec){start, PAGE}, 1);
}

SCENARIO(long_term_pins_are_refused) {
  make("a", 2 * CHUNK);
  char* start = map_both_ways(NODE("a"));
  CHECK(pin_for_long(mmap(NULL, PAGE, BOTH, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) == 0);
  FAILS(pin_for_long(start), EFAULT);
  FAILS(pin_for_long(start + CHUNK), EFAULT);
}

// The kernel counts a pipe's hold on a page as brief, though it lasts until the pipe is read.
SCENARIO(space_that_a_pipe_refers_to_goes_to_nobody_else) {
  const size_t all = space().bytes;
  make("a", 2 * CHUNK);
  char* start = map_both_ways(NODE("a"));
  int ends[2];
  CHECK(pipe(ends) == 0);
  FAILS(vmsplice(ends[1], &((struct iovec){start + CHUNK, 1}), 1, 0), EFAULT);
  if (vmsplice(ends[1], &(struct iovec){start, 1}, 1, 0) != 1) {
    CHECK(errno == EFAULT);  // From Linux 6.12.
    return;
  }
  FAILS(give("a", team, 0), EBUSY);
  CHECK(is_revoked(start));
  release("a");
  while (space().pinned_bytes != CHUNK || space().wiping_bytes != CHUNK) usleep(10000);
  FAILS(try_to_make("b", all), EAGAIN);
  char held = 0;
  CHECK(read(ends[0], &held, 1) == 1 && held == 'x');
  make("b", all);
  CHECK(is_all(map(NODE("b"), 2 * CHUNK, PROT_READ), 2 * CHUNK, 0));
}

SCENARIO(a_new_grant_reads_as_zeros) {
  const size_t all = space().bytes;
  make("a", all);
  memset(map(NODE("a"), all, BOTH), 'x', all);
  FAILS(try_to_make("b", CHUNK), ENOSPC);
  release("a");
  make("b", all);
  CHECK(is_all(map(NODE("b"), all, PROT_READ), all, 0));
}

SCENARIO(a_grant_runs_through_its_extents_and_overlaps_no_other) {
  while (space().wiping_bytes != 0) usleep(10000);
  make("a", CHUNK), make("b", CHUNK), make("c", CHUNK), make("d", CHUNK);
  release("a"), release("c");
  while (space().wiping_bytes != 0) usleep(10000);
  make("a", 3 * CHUNK);
  struct headpond_grant found = {0};
  while (control(HEADPOND_NEXT_GRANT, &found) == 0 && strcmp(found.name, "a") != 0) ++found.index;
  CHECK(found.extents == 3 && found.bytes == 3 * CHUNK);
  char *whole = map(NODE("a"), 3 * CHUNK, BOTH), *second = map(NODE("b"), CHUNK, BOTH);
  memset(second, 'b', CHUNK);
  for (int chunk = 0; chunk < 3; ++chunk) memset(whole + chunk * CHUNK, '0' + chunk, CHUNK);
  CHECK(is_all(second, CHUNK, 'b') && is_all(map(NODE("d"), CHUNK, PROT_READ), CHUNK, 0));
  const char* across = map_file(open(NODE("a"), O_RDONLY), CHUNK + 2 * PAGE, PROT_READ, CHUNK - PAGE);
  CHECK(is_all(across, PAGE, '0') && is_all(across + PAGE, CHUNK, '1') &&
        is_all(across + PAGE + CHUNK, PAGE, '2'));
}

SCENARIO(a_lease_that_runs_out_revokes_and_keeps_the_contents) {
  make("a", 2 * CHUNK);
  make("b", 2 * CHUNK);
  CHECK(give("a", writer, 3600) == 0 && give("b", writer, 3600) == 0);
  char *ending = map_both_ways(NODE("a")), *lasting = map_both_ways(NODE("b"));
  CHECK(renew("b", 7200) == 0 && renew("a", 1) == 0);
  while (touch(ending, 0) == 0 || touch(ending + CHUNK, 0) == 0) usleep(10000);
  CHECK(is_revoked(ending) && touch(lasting, 0) == 0);
  FAILS(open(NODE("a"), O_RDONLY), EACCES);
  FAILS(renew("a", 3600), ETIME);
  CHECK(give("a", team, 0) == 0 && map(NODE("a"), CHUNK, PROT_READ)[0] == 'x');
}

// The rest are steps of other tests, and `directory` is a grant's node.

SCENARIO(release_all) {
  for (struct headpond_grant found = {0}; control(HEADPOND_NEXT_GRANT, &found) == 0;) release(found.name);
}

static size_t bytes_of(const char* node) {
  uint64_t bytes = 0;
  CHECK(ioctl(open(node, O_RDONLY), HEADPOND_GET_BYTES, &bytes) == 0);
  return bytes;
}

SCENARIO(fill) { memset(map(directory, bytes_of(directory), BOTH), 'x', bytes_of(directory)); }

SCENARIO(expect_filled) {
  CHECK(is_all(map(directory, bytes_of(directory), PROT_READ), bytes_of(directory), 'x'));
}

SCENARIO(expect_zeros) {
  CHECK(is_all(map(directory, bytes_of(directory), PROT_READ), bytes_of(directory), 0));
}
