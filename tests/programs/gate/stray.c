// Programs with wild pointers, and programs that have protection keys of their own.
#include <emmintrin.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/time.h>

#include "tests/programs/gate/gate.h"

static void* store_there(void* address) {
  store(address);
  return NULL;
}

static void on_signal(int signal, void (*handler)(int)) {
  CHECK(sigaction(signal, &(struct sigaction){.sa_handler = handler}, NULL) == 0);
}

static char* target;
static void store_in_handler(int signal) { CHECK(signal == SIGUSR1), store(target); }

static void scribble(char* address, int way) {
  char* word = address - (uintptr_t)address % 16;
  switch (way) {
    case 0: store(address); break;
    case 1: memset(address, 0xff, 1 + random() % (state - address < 9000 ? state - address : 9000)); break;
    case 2: atomic_fetch_add((_Atomic uint64_t*)word, 1); break;
    case 3: _mm_stream_si128((__m128i*)word, _mm_set1_epi8(-1)); break;
    case 4: in_thread(store_there, address); break;
    case 5: target = address, on_signal(SIGUSR1, store_in_handler), raise(SIGUSR1); break;
    default:
      if (read(open("/dev/urandom", O_RDONLY), word, 16) < 0) store(address);
  }
}

// Prints how many of its stores were stopped. Each is made just after a call, and half of them near the start
// of the pool, where the tables are.
SCENARIO(scribbler) {
  const int rounds = atoi(getenv("ROUNDS"));
  int stopped = 0;
  find_pool();
  for (int round = 0; round < rounds; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      srandom(round + 1);
      if (pool_key != 0) CHECK(access(directory, F_OK) == 0);  // A damaged volume could end it too.
      scribble(pool + random() % ((state - pool) >> (round % 2 == 0 ? 0 : random() % 20)), round % 7);
      _exit(0);
    }
    stopped += ended_by_fault(status_of(child));
  }
  printf("%d\n", stopped);
}

static sigjmp_buf recovery;
static void carry_on(int signal) { siglongjmp(recovery, signal); }

SCENARIO(store_into_pool) {
  find_pool();
  printf("%p\n", pool + 8), fflush(stdout);
  if (getenv("HANDLER") != NULL) on_signal(SIGSEGV, carry_on);
  if (sigsetjmp(recovery, 1) == 0) store(pool + 8);
}

SCENARIO(load_from_state) {
  find_pool();
  exit(*(volatile char*)state);
}

SCENARIO(say_whether_closed) {
  find_pool();
  puts(is_closed() ? "closed" : "open");
}

SCENARIO(all_of_the_state_but_the_lifelines_is_guarded) {
  find_pool();
  CHECK(lifelines > state && after_lifelines < state_end && after_lifelines - lifelines <= 1 << 20);
  char* edges[] = {pool, state - 1, state, lifelines - 1, after_lifelines, state_end - 1};
  for (size_t index = 0; index < sizeof edges / sizeof *edges; ++index) STOPPED store(edges[index]);
  for (int round = 0; round < 20; ++round) {
    char* address = after_lifelines + random() % (state_end - after_lifelines);
    STOPPED store(address);
  }
}

SCENARIO(other_faults_still_reach_the_programs_handler) {
  find_pool();
  on_signal(SIGSEGV, carry_on);
  if (sigsetjmp(recovery, 1) == 0)
    store(mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), abort();
  CHECK(is_closed());
}

SCENARIO(blocking_or_ignoring_the_signal_does_not_save_the_process) {
  sigset_t all;
  sigfillset(&all);
  find_pool();
  STOPPED sigprocmask(SIG_BLOCK, &all, NULL), store(pool);
  STOPPED signal(SIGSEGV, SIG_IGN), store(pool);
}

static pthread_barrier_t barrier;

static void* check_closed(void* unused) {
  CHECK(is_closed());
  CHECK(access(directory, F_OK) == 0 && is_closed());
  STOPPED store(pool);
  return unused;
}

static void* check_closed_later(void* unused) {
  pthread_barrier_wait(&barrier);
  return check_closed(unused);
}

SCENARIO(it_holds_for_threads_started_before_and_after_the_first_call) {
  pthread_t early;
  pthread_barrier_init(&barrier, NULL, 2);
  CHECK(pthread_create(&early, NULL, check_closed_later, NULL) == 0);
  find_pool();
  pthread_barrier_wait(&barrier);
  CHECK(pthread_join(early, NULL) == 0);
  create("file", "text");
  in_thread(check_closed, NULL);
}

static void* wait_for_lock(void* unused) {
  CHECK(flock(open(path("file"), O_RDWR), LOCK_EX) == 0 && is_closed());
  return unused;
}

SCENARIO(it_holds_while_another_thread_waits_inside_a_call) {
  pthread_t waiter;
  find_pool();
  const int file = create("file", "");
  CHECK(flock(file, LOCK_EX) == 0 && pthread_create(&waiter, NULL, wait_for_lock, NULL) == 0);
  for (int round = 0; round < 20; ++round) CHECK(usleep(1000) == 0 && is_closed());
  CHECK(close(file) == 0 && pthread_join(waiter, NULL) == 0);
}

SCENARIO(then_closed) {
  find_pool();
  check_closed(NULL);
}

SCENARIO(it_holds_across_fork_vfork_and_exec) {
  find_pool();
  const int file = create("file", "a");
  IN_CHILD {
    check_closed(NULL);
    say(file, "b");
  }
  const pid_t child = vfork();
  if (child == 0) _exit(!(is_closed() && write(file, "c", 1) == 1 && is_closed()));
  expect_success(child);
  CHECK(is_closed());
  FAILS(execl("/dev/null", "null", (char*)NULL), EACCES);
  CHECK(is_closed() && contains(path("file"), "abc"));
  become("then_closed");
}

static volatile sig_atomic_t ticks;
static int journal;

static void tick(int signal) {
  CHECK(is_closed() && pwrite(journal, "x", 1, 0) == 1 && is_closed());
  if (++ticks % 2 == 0) siglongjmp(recovery, signal);
}

// Most signals come in the middle of a write. Every other handler never returns.
SCENARIO(it_holds_in_signal_handlers_and_after_them) {
  static char block[1 << 18];
  find_pool();
  journal = create("journal", "");
  on_signal(SIGALRM, tick);
  if (sigsetjmp(recovery, 1) == 0) setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
  while (ticks < 100) CHECK(is_closed() && pwrite(journal, block, sizeof block, 0) == sizeof block);
  signal(SIGALRM, SIG_IGN);
}

SCENARIO(it_closes_after_a_call_that_faulted) {
  find_pool();
  void* volatile bad = (void*)16;
  FAILS(write(create("file", ""), bad, 1), EFAULT);
  CHECK(is_closed());
}

SCENARIO(a_mapped_file_stays_reachable) {
  find_pool();
  const int file = create("file", "text");
  char* shared = mmap(NULL, 64 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  char* own = mmap(NULL, 4, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
  own[0] = 'T', shared[0] = 'n';
  CHECK(contains(path("file"), "next") && strcmp(own, "Text") == 0);
  IN_CHILD CHECK(pwrite(file, shared, 4, 32 << 20) == 4);
  CHECK(memcmp(shared + (32 << 20), "next", 4) == 0 && is_closed());  // By way of a fault that we mend.
  CHECK(mprotect(shared, 4, PROT_READ) == 0 && shared[0] == 'n');
}

SCENARIO(a_mapped_file_keeps_the_programs_key_as_it_grows_and_moves) {
  find_pool();
  const int file = create("file", "text"), key = pkey_alloc(0, PKEY_DISABLE_WRITE);
  char* first = mmap(NULL, 16 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  CHECK(pkey_mprotect(first, 16 << 20, PROT_READ | PROT_WRITE, key) == 0);
  CHECK(ftruncate(file, 18 << 20) == 0 && first[8 << 20] == 0);
  STOPPED store(first + (8 << 20));
  char* room = mmap(NULL, 18 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mremap(first, 16 << 20, 18 << 20, MREMAP_MAYMOVE | MREMAP_FIXED, room) == room);
  STOPPED store(room);
  STOPPED store(room + (17 << 20));
  CHECK(pkey_set(key, 0) == 0);
  store(room);
  store(room + (17 << 20));
}

// The child's list of robust mutexes leads through its lifeline to the other.
SCENARIO(the_programs_robust_mutexes_are_still_marked_at_its_death) {
  pthread_mutex_t* mutex = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex[0], &robust), pthread_mutex_init(&mutex[1], &robust);
  find_pool();
  STOPPED {
    CHECK(pthread_mutex_lock(&mutex[0]) == 0 && access(directory, F_OK) == 0);
    CHECK(pthread_mutex_lock(&mutex[1]) == 0);
    store(pool);
  }
  CHECK(pthread_mutex_trylock(&mutex[0]) == EOWNERDEAD && pthread_mutex_trylock(&mutex[1]) == EOWNERDEAD);
}

SCENARIO(the_programs_keys_keep_their_rights) {
  int keys[16], count = 0;
  while ((keys[count] = pkey_alloc(0, count % 4)) >= 0) ++count;
  CHECK(count >= 13);
  find_pool();
  const int file = create("file", "text");
  char* page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int index = 0; index < count; ++index) {
    CHECK(keys[index] != pool_key && pkey_mprotect(page, 4096, PROT_READ | PROT_WRITE, keys[index]) == 0);
    CHECK(pread(file, page, 4, 0) == (index % 4 == 0 ? 4 : -1));
    CHECK(pwrite(file, page, 4, 0) == (index % 2 == 0 ? 4 : -1));
  }
  IN_CHILD {
    for (int index = 0; index < count; ++index) CHECK(pkey_get(keys[index]) == index % 4);
  }
  for (int index = 0; index < count; ++index) CHECK(pkey_get(keys[index]) == index % 4);
  CHECK(is_closed());
  on_signal(SIGSEGV, carry_on);
  pkey_set(keys[count - 1], PKEY_DISABLE_ACCESS);
  if (sigsetjmp(recovery, 1) == 0) store(page), abort();
  for (int index = 0; index < count; ++index) CHECK(pkey_free(keys[index]) == 0);
}

SCENARIO(the_gates_key_cannot_be_freed_or_borrowed) {
  find_pool();
  void* page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  FAILS(pkey_free(pool_key), EINVAL);
  FAILS(pkey_mprotect(page, 4096, PROT_READ, pool_key), EINVAL);
  CHECK(pkey_alloc(0, 0) != pool_key && is_closed());
}

SCENARIO(a_program_that_sets_every_key_keeps_its_files_and_the_next_call_closes_the_gate) {
  find_pool();
  for (int rights = 0; rights < 4; ++rights) {
    for (int key = 1; key < 16; ++key) pkey_set(key, rights);
    create("file", "text");
    CHECK(is_closed() && contains(path("file"), "text"));
  }
}
