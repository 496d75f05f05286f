// Asynchronous I/O: the kernel's AIO, and libc's own, which runs on threads with small stacks.
#include <aio.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tests/programs/scenario.h"

static aio_context_t context;

static void set_up(void) {
  if (syscall(SYS_io_setup, 8, &context) != 0) skip("this kernel has no AIO");
}

static struct iocb request(int operation, int file, const void* buffer, size_t count, long offset) {
  return (struct iocb){.aio_data = offset + 100,
                       .aio_lio_opcode = operation,
                       .aio_fildes = file,
                       .aio_buf = (uintptr_t)buffer,
                       .aio_nbytes = count,
                       .aio_offset = offset};
}

static long submit(struct iocb* block) { return syscall(SYS_io_submit, context, 1, &block); }

static long outcome(const struct iocb* block) {
  struct io_event event;
  CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1);
  CHECK(event.obj == (uintptr_t)block && event.data == block->aio_data && event.res2 == 0);
  return event.res;
}

SCENARIO(one_aio_batch_mixes_files_from_both_sides) {
  set_up();
  char front[4] = "", back[8] = "";
  const int file = create("file", "--"), outside = memfd_create("outside", 0), bell = eventfd(0, 0);
  const struct iovec halves[] = {{front, 3}, {back, 7}};
  struct iocb blocks[] = {
      request(IOCB_CMD_PWRITE, file, "inside", 6, 2), request(IOCB_CMD_PWRITE, outside, "out", 3, 0),
      request(IOCB_CMD_PREADV, file, halves, 2, 1), request(IOCB_CMD_FDSYNC, file, NULL, 0, 0)};
  struct iocb* list[] = {&blocks[0], &blocks[1], &blocks[2], &blocks[3]};
  blocks[2].aio_flags = IOCB_FLAG_RESFD;
  blocks[2].aio_resfd = bell;
  CHECK(syscall(SYS_io_submit, context, 4, list) == 4);
  eventfd_t rings = 0;
  CHECK(eventfd_read(bell, &rings) == 0 && rings == 1);
  CHECK(outcome(list[0]) == 6 && outcome(list[1]) == 3 && outcome(list[2]) == 7 && outcome(list[3]) == 0);
  CHECK(strcmp(front, "-in") == 0 && strcmp(back, "side") == 0 && lseek(file, 0, SEEK_CUR) == 2);
  CHECK(syscall(SYS_io_destroy, context) == 0);
}

SCENARIO(aio_refuses_some_requests_and_fails_others_in_their_event) {
  set_up();
  const int file = create("file", "text"), read_only = open(path("file"), O_RDONLY);
  char* bad = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct iocb denied = request(IOCB_CMD_PWRITE, read_only, "x", 1, 0);
  struct iocb negative = request(IOCB_CMD_PWRITE, file, "x", 1, -1);
  struct iocb faulty = request(IOCB_CMD_PREAD, file, bad, 4, 0);
  FAILS(submit(&denied), EBADF);
  FAILS(submit(&negative), EINVAL);
  CHECK(syscall(SYS_io_submit, context, 2, (struct iocb*[]){&faulty, &denied}) == 1);
  CHECK(outcome(&faulty) == -EFAULT && contains(path("file"), "text"));
}

SCENARIO(an_aio_request_that_finds_the_ring_full_is_not_carried_out) {
  set_up();
  const int file = open(path("log"), O_WRONLY | O_CREAT | O_APPEND, 0644);
  struct iocb block = request(IOCB_CMD_PWRITE, file, "x", 1, 0);
  long accepted = 0;
  while (submit(&block) == 1) ++accepted;
  CHECK(errno == EAGAIN && accepted >= 8 && lseek(file, 0, SEEK_END) == accepted);
  while (accepted-- > 0) CHECK(outcome(&block) == 1);
  CHECK(submit(&block) == 1);
}

SCENARIO(aio_events_can_be_read_straight_from_the_ring) {
  set_up();
  struct iocb block = request(IOCB_CMD_PWRITE, create("file", ""), "seven!!", 7, 0);
  CHECK(submit(&block) == 1);
  const volatile struct {
    unsigned id, capacity, head, tail, rest[4];
    struct io_event events[];
  }* ring = (void*)context;
  CHECK(ring->tail == ring->head + 1);
  CHECK(ring->events[ring->head].obj == (uintptr_t)&block && ring->events[ring->head].res == 7);
}

enum { kRequests = 2000 };
static struct iocb many[kRequests];

static void* collect_all(void* unused) {
  for (int index = 0; index < kRequests; ++index) {
    CHECK(outcome(&many[index]) == 8);
    CHECK(memcmp((void*)many[index].aio_buf, "contents", 8) == 0);
  }
  return unused;
}

SCENARIO(one_thread_waits_for_the_aio_requests_of_another) {
  set_up();
  const int file = create("file", "contents");
  pthread_t collector;
  CHECK(pthread_create(&collector, NULL, collect_all, NULL) == 0);
  usleep(10000);
  for (int index = 0; index < kRequests; ++index) {
    many[index] = request(IOCB_CMD_PREAD, file, calloc(1, 20), 20, 0);
    while (submit(&many[index]) != 1) CHECK(errno == EAGAIN && usleep(100) == 0);
  }
  CHECK(pthread_join(collector, NULL) == 0);
}

SCENARIO(posix_aio_agrees_with_plain_calls) {
  char got[16] = "";
  const int file = create("file", "0123");
  struct aiocb first = {.aio_fildes = file, .aio_lio_opcode = LIO_WRITE, .aio_buf = "ab", .aio_nbytes = 2};
  struct aiocb second = first, sync = {.aio_fildes = file};
  second.aio_offset = 4;
  CHECK(lio_listio(LIO_WAIT, (struct aiocb*[]){&second, &first}, 2, NULL) == 0);
  struct aiocb whole = {.aio_fildes = file, .aio_buf = got, .aio_nbytes = sizeof got};
  CHECK(aio_read(&whole) == 0 && aio_fsync(O_DSYNC, &sync) == 0);
  while (aio_error(&sync) == EINPROGRESS || aio_error(&whole) == EINPROGRESS) usleep(100);
  CHECK(aio_return(&sync) == 0 && aio_return(&whole) == 6 && strcmp(got, "ab23ab") == 0);
}
