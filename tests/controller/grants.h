// What the controller's scenarios share. They run as root, and `directory` is an attached device.
#pragma once

#include <grp.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "kmod/uapi.h"
#include "tests/programs/scenario.h"

#define CHUNK ((size_t)HEADPOND_CHUNK_BYTES)
#define PAGE ((size_t)4096)
#define BOTH (PROT_READ | PROT_WRITE)
#define NODE(name) "/dev/" HEADPOND_GRANT_DIRECTORY "/" name

enum { kWriter = 1001, kReader = 1002, kStranger = 1003, kTeam = 2000 };

static const struct headpond_grantee nobody = {0, 0, 0};
static const struct headpond_grantee writer = {HEADPOND_FOR_USER | HEADPOND_WRITABLE, kWriter, 0};
static const struct headpond_grantee team = {HEADPOND_FOR_GROUP, 0, kTeam};

static inline int control(unsigned long call, void* argument) {
  const int file = open("/dev/" HEADPOND_CONTROL_NODE, O_RDWR);
  const int result = file < 0 ? -1 : ioctl(file, call, argument);
  const int error = errno;
  close(file);
  errno = error;
  return result;
}

static inline struct headpond_space space(void) {
  struct headpond_space found = {0};
  CHECK(control(HEADPOND_NEXT_DEVICE, &found) == 0);
  return found;
}

static inline int ask(unsigned long call, const char* name, struct headpond_grant request) {
  for (size_t at = 0; at < sizeof request.name && name[at] != 0; ++at) request.name[at] = name[at];
  return control(call, &request);
}

static inline int try_to_make(const char* name, size_t bytes) {
  return ask(HEADPOND_MAKE, name, (struct headpond_grant){.bytes = bytes, .device = space().device});
}

static inline int give(const char* name, struct headpond_grantee grantee, unsigned lease_seconds) {
  return ask(HEADPOND_GIVE, name,
             (struct headpond_grant){.grantee = grantee, .lease_seconds = lease_seconds});
}

static inline int renew(const char* name, unsigned lease_seconds) {
  return ask(HEADPOND_RENEW, name, (struct headpond_grant){.lease_seconds = lease_seconds});
}

static inline void release(const char* name) {
  CHECK(ask(HEADPOND_RELEASE, name, (struct headpond_grant){0}) == 0);
}

// For the writer.
static inline void make(const char* name, size_t bytes) {
  while (try_to_make(name, bytes) != 0) {
    CHECK(errno == EAGAIN);
    usleep(10000);
  }
  CHECK(give(name, writer, 0) == 0);
}

static inline void log_in(uid_t user, gid_t other_group) {
  CHECK(setgroups(1, &other_group) == 0 && setgid(user) == 0 && setuid(user) == 0);
}

static inline char* map_file(int file, size_t bytes, int protection, size_t offset) {
  char* start = mmap(NULL, bytes, protection, MAP_SHARED, file, (off_t)offset);
  CHECK(start != MAP_FAILED);
  return start;
}

static inline char* map(const char* node, size_t bytes, int protection) {
  const int file = open(node, protection == BOTH ? O_RDWR : O_RDONLY);
  CHECK(file >= 0);
  char* start = map_file(file, bytes, protection, 0);
  close(file);
  return start;
}

static inline int is_all(const char* start, size_t bytes, char value) {
  return start[0] == value && memcmp(start, start + 1, bytes - 1) == 0;
}

static _Thread_local sigjmp_buf escape;

static inline void escape_fault(int signal) { siglongjmp(escape, signal); }

// The signal that a load, or a store of `value` if that is not 0, raises. 0 if there is none.
static inline int touch(volatile char* address, char value) {
  const struct sigaction action = {.sa_handler = escape_fault, .sa_flags = SA_NODEFER};
  sigaction(SIGBUS, &action, NULL);
  sigaction(SIGSEGV, &action, NULL);
  switch (sigsetjmp(escape, 0)) {
    case 0: break;
    case SIGBUS: return SIGBUS;
    default: return SIGSEGV;
  }
  if (value != 0) *address = value;
  (void)*address;
  return 0;
}
