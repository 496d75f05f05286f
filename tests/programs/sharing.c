// Processes and threads that use the same files at once.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "tests/programs/scenario.h"

enum { kWorkers = 4, kRounds = 500 };

static void in_processes(void (*work)(int)) {
  pid_t children[kWorkers];
  for (int worker = 0; worker < kWorkers; ++worker) {
    children[worker] = fork();
    if (children[worker] != 0) continue;
    work(worker);
    _exit(0);
  }
  for (int worker = 0; worker < kWorkers; ++worker) expect_success(children[worker]);
}

struct record {
  int worker, round;
  char filling[293];
};

static void write_records(int file, int worker) {
  for (struct record record = {.worker = worker}; record.round < kRounds; ++record.round) {
    memset(record.filling, worker + record.round, sizeof record.filling);
    CHECK(write(file, &record, sizeof record) == sizeof record);
  }
}

static void check_records(void) {
  int next[kWorkers] = {0}, total = 0;
  const int file = open(path("log"), O_RDONLY);
  for (struct record record; read(file, &record, sizeof record) == sizeof record; ++total) {
    CHECK((unsigned)record.worker < kWorkers && record.round == next[record.worker]++);
    CHECK(record.filling[sizeof record.filling - 1] == (char)(record.worker + record.round));
  }
  CHECK(total == kWorkers * kRounds);
}

static void append(int worker) {
  write_records(open(path("log"), O_WRONLY | O_CREAT | O_APPEND, 0644), worker);
}

SCENARIO(appenders_lose_and_tear_nothing) {
  in_processes(append);
  check_records();
}

static int shared_file;

static void* write_at_shared_offset(void* worker) {
  write_records(shared_file, (int)(long)worker);
  return NULL;
}

SCENARIO(threads_on_one_descriptor_never_overwrite_each_other) {
  pthread_t threads[kWorkers];
  shared_file = create("log", "");
  for (long worker = 0; worker < kWorkers; ++worker)
    CHECK(pthread_create(&threads[worker], NULL, write_at_shared_offset, (void*)worker) == 0);
  for (int worker = 0; worker < kWorkers; ++worker) CHECK(pthread_join(threads[worker], NULL) == 0);
  check_records();
}

static atomic_int* wins;

static void race_to_create(int worker) {
  for (int round = 0; round < kRounds; ++round) {
    char name[16];
    snprintf(name, sizeof name, "%d", round);
    const int made = worker % 2 ? mkdir(path(name), 0755) : close(open(path(name), O_CREAT | O_EXCL, 0644));
    *wins += made == 0;
  }
}

SCENARIO(each_exclusive_creation_has_one_winner) {
  wins = mmap(NULL, sizeof *wins, PROT_READ | PROT_WRITE, MAP_SHARED, create("wins", "    "), 0);
  *wins = 0;
  in_processes(race_to_create);
  CHECK(*wins == kRounds);
}

static void replace_or_read(int worker) {
  for (int round = 0; round < kRounds; ++round) {
    if (worker == 0) {
      CHECK(close(create("draft", "whole")) == 0 && rename(path("draft"), path("current")) == 0);
    } else {
      CHECK(contains(path("current"), "whole"));
    }
  }
}

SCENARIO(readers_always_find_a_file_that_is_being_replaced) {
  close(create("current", "whole"));
  in_processes(replace_or_read);
}

static int lock_command;

static void count_under_lock(int worker) {
  for (int round = worker; round < kRounds; round += kWorkers) {
    int count = 0;
    const int file = open(path("count"), O_RDWR);
    CHECK((lock_command == 0 ? flock(file, LOCK_EX)
                             : fcntl(file, lock_command, &(struct flock){.l_type = F_WRLCK})) == 0);
    CHECK(read(file, &count, sizeof count) >= 0 && usleep(1) == 0);
    ++count;
    CHECK(pwrite(file, &count, sizeof count, 0) == sizeof count && close(file) == 0);
  }
}

SCENARIO(each_kind_of_lock_guards_a_counter) {
  const int file = create("count", ""), commands[] = {0, F_SETLKW, F_OFD_SETLKW};
  for (int kind = 0, count; kind < 3; ++kind) {
    lock_command = commands[kind];
    in_processes(count_under_lock);
    CHECK(pread(file, &count, sizeof count, 0) == sizeof count && count == (kind + 1) * kRounds);
  }
}

static atomic_int stopping;

static void churn(const char* name) {
  const int file = create(name, "churn");
  char* mapped = mmap(NULL, 5, PROT_READ, MAP_SHARED, file, 0);
  CHECK(mapped != MAP_FAILED && mapped[4] == 'n' && pwrite(shared_file, mapped, 5, 0) == 5);
  CHECK(munmap(mapped, 5) == 0 && close(file) == 0 && unlink(path(name)) == 0);
}

static void* churn_until_stopped(void* name) {
  while (!stopping) churn(name);
  return NULL;
}

SCENARIO(a_child_forked_among_busy_threads_can_use_files_at_once) {
  pthread_t threads[2];
  shared_file = create("shared", "");
  CHECK(pthread_create(&threads[0], NULL, churn_until_stopped, "left") == 0);
  CHECK(pthread_create(&threads[1], NULL, churn_until_stopped, "right") == 0);
  for (int round = 0; round < 30; ++round) {
    IN_CHILD { churn("child"); }
  }
  stopping = 1;
  CHECK(pthread_join(threads[0], NULL) == 0 && pthread_join(threads[1], NULL) == 0);
}

static volatile sig_atomic_t checkpoints;

static void write_checkpoint(int signal) {
  const int saved = errno, step = checkpoints + 1, file = open("draft", O_WRONLY | O_CREAT | O_EXCL, 0644);
  CHECK(signal == SIGALRM && write(file, &step, sizeof step) == sizeof step && fsync(file) == 0);
  CHECK(close(file) == 0 && rename("draft", "checkpoint") == 0);
  checkpoints = step;
  errno = saved;
}

SCENARIO(a_handler_writes_checkpoints_while_its_directory_is_being_changed) {
  int step = 0;
  shared_file = create("shared", "");
  const struct sigaction action = {.sa_handler = write_checkpoint, .sa_flags = SA_RESTART};
  CHECK(chdir(directory) == 0 && sigaction(SIGALRM, &action, NULL) == 0);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
  while (checkpoints < 200) churn("work");
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
  CHECK(read(open("checkpoint", O_RDONLY), &step, sizeof step) == sizeof step && step == checkpoints);
}

static void* wait_for_descriptor(void* socket) {
  char byte, control[CMSG_SPACE(sizeof(int))];
  struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  CHECK(recvmsg(*(int*)socket, &message, 0) < 0);
  return NULL;
}

SCENARIO(a_thread_that_waits_for_a_descriptor_can_be_cancelled) {
  int pair[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  for (int round = 0; round < 40; ++round) {
    pthread_t thread;
    void* result = NULL;
    CHECK(pthread_create(&thread, NULL, wait_for_descriptor, pair) == 0 && usleep(round * 20) == 0);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
  }
}

SCENARIO(a_large_transfer_crosses_4_gib_whole) {
  const long bytes = 70 << 20, start = (1L << 32) - bytes / 2 - 1;
  char *sent = calloc(1, bytes), *got = malloc(bytes);
  for (long index = 0; index < bytes; index += 509) sent[index] = (char)(index % 251);
  const int file = create("file", "head");
  struct stat status;
  CHECK(pwrite(file, sent, bytes, start) == bytes && pread(file, got, bytes, start) == bytes);
  CHECK(memcmp(sent, got, bytes) == 0 && contains(path("file"), "head"));
  CHECK(fstat(file, &status) == 0 && status.st_size == start + bytes && status.st_blocks * 512 < 2 * bytes);
  CHECK(lseek(file, 1 << 22, SEEK_DATA) > start - (1 << 22));
  free(sent), free(got);
}
