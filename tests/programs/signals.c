// Signals, faults and cancellation in the middle of file calls.
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/uio.h>

#include "tests/programs/scenario.h"

enum { kRecordBytes = 1 << 16 };

static char record[kRecordBytes];
static volatile sig_atomic_t count;
static int shared_file, other_file;
static sigjmp_buf escape;

static void handle(int signal, void (*handler)(int), int flags) {
  CHECK(sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL) == 0);
}

static void alarm_in(long microseconds, long interval) {
  setitimer(ITIMER_REAL, &(struct itimerval){{0, interval}, {0, microseconds}}, NULL);
}

static void append_byte(int signal) {
  say(other_file, "h");
  CHECK(pwrite(shared_file, &signal, 1, 0) == 1);
  ++count;
}

SCENARIO(a_handler_writes_to_the_file_that_was_being_written) {
  shared_file = create("data", "");
  other_file = create("ticks", "");
  handle(SIGALRM, append_byte, SA_RESTART);
  alarm_in(200, 200);
  while (count < 200) CHECK(pwrite(shared_file, record, kRecordBytes, 0) == kRecordBytes);
  alarm_in(0, 0);
  CHECK(lseek(other_file, 0, SEEK_END) == count);
}

static void jump_out(int signal) { siglongjmp(escape, signal); }

SCENARIO(a_one_shot_handler_may_jump_out_of_a_call) {
  shared_file = create("data", "");
  sigsetjmp(escape, 1);
  if (++count < 200) {
    handle(SIGALRM, jump_out, SA_RESETHAND | SA_NODEFER);
    alarm_in(100, 0);
    for (;;) CHECK(pwrite(shared_file, record, kRecordBytes, 0) == kRecordBytes);
  }
  sigset_t blocked;
  CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && sigisemptyset(&blocked));
  IN_CHILD { CHECK(ftruncate(shared_file, 0) == 0); }
}

SCENARIO(sigaction_reports_what_the_program_set) {
  struct sigaction found;
  CHECK(sigaction(SIGSEGV, NULL, &found) == 0 && found.sa_handler == SIG_DFL);
  handle(SIGUSR1, jump_out, SA_RESTART);
  CHECK(sigaction(SIGUSR1, NULL, &found) == 0 && found.sa_handler == jump_out);
  CHECK((found.sa_flags & (SA_RESTART | SA_SIGINFO)) == SA_RESTART);
  CHECK(signal(SIGUSR1, SIG_IGN) == jump_out && signal(SIGUSR1, SIG_DFL) == SIG_IGN);
}

SCENARIO(bad_memory_gives_efault_and_leaves_the_file_usable) {
  char* bad = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const int file = create("file", "text");
  handle(SIGSEGV, jump_out, 0);
  CHECK(sigsetjmp(escape, 1) == 0);
  FAILS(pread(file, bad, 4, 0), EFAULT);
  FAILS(write(file, bad, 4), EFAULT);
  FAILS(readv(file, (struct iovec*)bad, 1), EFAULT);
  FAILS(stat(path("file"), (struct stat*)bad), EFAULT);
  FAILS(open(bad, O_RDONLY), EFAULT);
  FAILS(rename(path("file"), bad), EFAULT);
  IN_CHILD { say(file, "!"); }
  CHECK(contains(path("file"), "text!"));
}

SCENARIO(a_fault_of_the_program_is_its_own) {
  volatile char* bad = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  create("file", "");
  for (int sent = 0; sent < 2; ++sent) {
    const pid_t child = fork();
    if (child == 0) _exit(sent ? raise(SIGSEGV) : *bad);
    CHECK(WTERMSIG(status_of(child)) == SIGSEGV);
  }
  handle(SIGSEGV, jump_out, 0);
  if (sigsetjmp(escape, 1) == 0) _exit(*bad + 1);
}

static void unlock_at_third(int signal) {
  if (++count == 3) CHECK(signal == SIGALRM && flock(other_file, LOCK_UN) == 0);
}

SCENARIO(a_signal_interrupts_or_restarts_a_wait_for_a_lock) {
  other_file = create("file", "");
  const int file = open(path("file"), O_RDWR);
  CHECK(flock(other_file, LOCK_EX) == 0);
  handle(SIGALRM, unlock_at_third, 0);
  alarm_in(50000, 50000);
  FAILS(flock(file, LOCK_EX), EINTR);
  handle(SIGALRM, unlock_at_third, SA_RESTART);
  CHECK(flock(file, LOCK_EX) == 0 && count >= 3);
}

static void* write_for_ever(void* unused) {
  for (;;) CHECK(pwrite(shared_file, record, kRecordBytes, 0) == kRecordBytes);
  return unused;
}

static void* wait_for_ever(void* unused) {
  fcntl(other_file, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK});
  return unused;
}

SCENARIO(a_thread_can_be_cancelled_in_a_write_or_a_wait) {
  shared_file = create("file", "");
  other_file = open(path("file"), O_RDWR);
  CHECK(fcntl(shared_file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
  for (int round = 0; round < 40; ++round) {
    pthread_t thread;
    void* result = NULL;
    CHECK(pthread_create(&thread, NULL, round % 4 == 0 ? wait_for_ever : write_for_ever, NULL) == 0);
    usleep(1000);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
  }
  CHECK(ftruncate(shared_file, 0) == 0 && close(shared_file) == 0 && close(other_file) == 0);
}

static void replace_checkpoint(int signal) {
  const int file = open("draft", O_WRONLY | O_CREAT, 0644);
  count = signal * (write(file, "saved", 5) == 5 && close(file) == 0 && rename("draft", "checkpoint") == 0);
}

SCENARIO(a_handler_on_a_small_alternate_stack_can_write_a_checkpoint) {
  // Beyond the kernel's own frame, whose size depends on the CPU.
  const size_t guard = 1 << 16, bytes = getauxval(AT_MINSIGSTKSZ) + 8192;
  char* memory = mmap(NULL, guard + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mprotect(memory, guard, PROT_NONE) == 0 && chdir(directory) == 0);
  CHECK(sigaltstack(&(stack_t){.ss_sp = memory + guard, .ss_size = bytes}, NULL) == 0);
  handle(SIGUSR1, replace_checkpoint, SA_ONSTACK);
  CHECK(raise(SIGUSR1) == 0 && count == SIGUSR1 && contains("checkpoint", "saved"));
}

static void* checkpoint_once(void* unused) {
  replace_checkpoint(1);
  return unused;
}

static long mapped_pages(void) {
  char text[64] = "";
  const int file = open("/proc/self/statm", O_RDONLY);
  CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
  return atol(text);
}

SCENARIO(threads_with_the_smallest_stack_can_use_files_and_leave_no_memory) {
  pthread_attr_t small;
  long pages = 0;
  CHECK(chdir(directory) == 0 && pthread_attr_init(&small) == 0);
  CHECK(pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN) == 0);
  for (int round = 0; round < 100; ++round) {
    pthread_t thread;
    CHECK(pthread_create(&thread, &small, checkpoint_once, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(count == 1);
    if (round == 0) pages = mapped_pages();
  }
  CHECK(mapped_pages() < pages + 50);
}

static void count_signal(int signal) { count += signal == SIGXFSZ; }

SCENARIO(then_write_past_the_limit) { say(open(path("file"), O_WRONLY | O_APPEND), "!"); }

SCENARIO(the_limit_on_file_size_cuts_writes_short_and_then_signals) {
  const int file = create("file", "01"), source = create("source", "more");
  handle(SIGXFSZ, count_signal, 0);
  CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8, RLIM_INFINITY}) == 0);
  CHECK(writev(file, (struct iovec[]){{"234", 3}, {"56789", 5}}, 2) == 6 && count == 0);
  CHECK(write(file, "", 0) == 0 && pwrite(file, "xyz", 3, 7) == 1 && contains(path("file"), "0123456x"));
  FAILS(write(file, "!", 1), EFBIG);
  FAILS(ftruncate(file, 9), EFBIG);
  FAILS(fallocate(file, 0, 4, 5), EFBIG);
  FAILS(copy_file_range(source, &(off_t){0}, file, NULL, 4, 0), EFBIG);
  CHECK(count == 4);
  const pid_t child = fork();
  if (child == 0) become("then_write_past_the_limit");
  CHECK(WTERMSIG(status_of(child)) == SIGXFSZ);
  CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 << 20, RLIM_INFINITY}) == 0 &&
        ftruncate(source, 2 << 20) == 0);
  CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, RLIM_INFINITY}) == 0);
  CHECK(copy_file_range(source, &(off_t){0}, create("copy", ""), NULL, 2 << 20, 0) == 1 << 20 && count == 4);
  CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
  say(file, "free");
}
