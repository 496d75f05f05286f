// What the tests of the gate share: finding the pool, and making accesses that are meant to fail.
#pragma once

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "tests/programs/scenario.h"

// In order of address. The state has the lifelines within it.
static char *pool, *state, *lifelines, *after_lifelines, *state_end;
static int pool_key;

// Attaches the volume, and finds it in the kernel's list of mappings.
static inline void find_pool(void) {
  CHECK(access(directory, F_OK) == 0);
  FILE* list = fopen("/proc/self/smaps", "r");
  char line[PATH_MAX + 128], mode[5];
  char *start = NULL, *end = NULL, *previous = NULL;
  int is_state = 0, key = 0, previous_key = 0;
  for (char *first, *last; fgets(line, sizeof line, list) != NULL;) {
    if (sscanf(line, "%p-%p %4s", (void**)&first, (void**)&last, mode) == 3) {
      previous = start, previous_key = key, start = first, end = last;
      is_state = strcmp(mode, "rw-s") == 0 && strstr(line, getenv("HEADPOND_STATE")) != NULL;
      if (is_state && state == NULL) pool = previous, pool_key = previous_key, state = start;
      if (is_state) state_end = end;
    } else if (sscanf(line, "ProtectionKey: %d", &key) == 1 && is_state && key != pool_key) {
      lifelines = start, after_lifelines = end;
    }
  }
  CHECK(fclose(list) == 0 && pool != NULL);
  prctl(PR_SET_DUMPABLE, 0);  // Many children are about to crash.
}

static inline int ended_by_fault(int status) { return WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV; }

// Runs the statement that follows in a child, which the gate must end.
#define STOPPED \
  for (pid_t child_ = fork(); child_ == 0 || (CHECK(ended_by_fault(status_of(child_))), 0); _exit(0))

static inline void store(char* address) { *(volatile char*)address = 'x'; }

// Asks the kernel, with an instruction of our own: a call that the preload saw might close the gate.
static inline int is_closed(void) {
  long result = 21;  // access
  __asm__ volatile("syscall" : "+a"(result) : "D"(pool), "S"(F_OK) : "rcx", "r11", "memory");
  return result == -EFAULT;
}

static inline void in_thread(void* (*run)(void*), void* argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, run, argument) == 0 && pthread_join(thread, NULL) == 0);
}
