// Uses io_uring, through liburing, on a file that it opened and wrote with plain calls.
#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include "tests/applications/expect.h"

static struct io_uring ring;

static int finish(void) {
  struct io_uring_cqe* event;
  EXPECT(io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &event) == 0);
  const int result = event->res;
  io_uring_cqe_seen(&ring, event);
  return result;
}

// With an argument it uses descriptor 3, which it has inherited.
int main(int count, char** arguments) {
  (void)arguments;
  char text[32] = "";
  const int file = count > 1 ? 3 : open("file", O_RDWR | O_CREAT, 0644);
  if (io_uring_queue_init(4, &ring, 0) != 0) return 77;
  EXPECT(write(file, "plain,plain,", 12) == 12);
  io_uring_prep_write(io_uring_get_sqe(&ring), file, "ring!", 5, 0);
  EXPECT(finish() == 5 && write(file, "end", 3) == 3);
  io_uring_prep_read(io_uring_get_sqe(&ring), file, text, sizeof text - 1, 0);
  EXPECT(finish() == 15);
  puts(text);
}
