// What the client's test programs share. Each holds scenarios, and runs one in an empty directory:
//   PROGRAM SCENARIO DIRECTORY
// Every scenario passes on tmpfs too, which shows that it asks for what Linux does.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check((condition) != 0, #condition, __LINE__)
#define FAILS(call, error) \
  (errno = 0, check((long)(call) == -1 && errno == (error), #call ": " #error, __LINE__))

// Runs the statement that follows in a child, which must succeed.
#define IN_CHILD for (pid_t child_ = fork(); child_ == 0 || (expect_success(child_), 0); _exit(0))

#define SCENARIO(name)                                               \
  static void name(void);                                            \
  __attribute__((constructor)) static void register_##name(void) {   \
    scenarios[scenario_count++] = (struct scenario){#name, &(name)}; \
  }                                                                  \
  static void name(void)

static struct scenario {
  const char* name;
  void (*run)(void);
} scenarios[64];
static int scenario_count;

static const char* program;
static const char* directory;

static inline void check(int holds, const char* text, int line) {
  if (holds) return;
  dprintf(STDERR_FILENO, "line %d: %s does not hold (errno: %s)\n", line, text, strerror(errno));
  _exit(1);
}

static inline void skip(const char* reason) {
  dprintf(STDOUT_FILENO, "%s\n", reason);
  _exit(77);
}

static inline int status_of(pid_t child) {
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

static inline void expect_success(pid_t child) { CHECK(status_of(child) == 0); }

static inline char* path(const char* name) {
  char* joined = NULL;
  CHECK(asprintf(&joined, "%s/%s", directory, name) > 0);
  return joined;
}

static inline void say(int file, const char* text) {
  CHECK(write(file, text, strlen(text)) == (long)strlen(text));
}

static inline int create(const char* name, const char* text) {
  const int file = open(path(name), O_RDWR | O_CREAT | O_TRUNC, 0644);
  CHECK(file >= 0);
  say(file, text);
  return file;
}

static inline int contains(const char* full_path, const char* text) {
  char found[256] = "";
  const int file = open(full_path, O_RDONLY);
  CHECK(file >= 0 && read(file, found, sizeof found - 1) >= 0 && close(file) == 0);
  return strcmp(found, text) == 0;
}

// Replaces this process with another scenario of the same program.
static inline void become(const char* name) {
  execl(program, program, name, directory, (char*)NULL);
  CHECK(!"exec");
}

int main(int count, char** arguments) {
  CHECK(count == 3);
  program = arguments[0];
  directory = arguments[2];
  for (int index = 0; index < scenario_count; ++index) {
    if (strcmp(scenarios[index].name, arguments[1]) != 0) continue;
    scenarios[index].run();
    return 0;
  }
  CHECK(!"the scenario exists");
}
