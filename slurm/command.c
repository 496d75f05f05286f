// Running the headpond command from inside one of Slurm's programs.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "slurm/plugin.h"

const char* command_path = HEADPOND_COMMAND;

static int spawn(const char* const* words, char* const* environment, Errors errors, int output,
                 pid_t* child) {
  size_t count = 0;
  while (words[count] != NULL) ++count;
  const char** arguments = calloc(count + 3, sizeof *arguments);
  if (arguments == NULL) return ENOMEM;
  arguments[0] = command_path;
  arguments[1] = "slurm";
  memcpy(arguments + 2, words, count * sizeof *words);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (errors == kErrorsToOutput) posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawn(child, command_path, &actions, &attributes, (char**)arguments, environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  free(arguments);
  return error;
}

static int collect(int input, Output* output) {
  FILE* stream = open_memstream(&output->bytes, &output->size);
  if (stream == NULL) return -1;
  char piece[4096];
  ssize_t count = 0;
  while ((count = read(input, piece, sizeof piece)) != 0) {
    if (count < 0 && errno != EINTR) break;
    if (count > 0) fwrite(piece, 1, count, stream);
  }
  return fclose(stream) == 0 && count == 0 ? 0 : -1;
}

int run_command(const char* const* words, char* const* environment, Errors errors, Output* output) {
  *output = (Output){NULL, 0};
  int ends[2];
  pid_t child = 0;
  int error = pipe2(ends, O_CLOEXEC) == 0 ? 0 : errno;
  if (error == 0) {
    error = spawn(words, environment, errors, ends[1], &child);
    close(ends[1]);
    if (error != 0) close(ends[0]);
  }
  if (error != 0) {
    slurm_error("headpond: cannot run %s: %s", command_path, strerror(error));
    return EXIT_FAILURE;
  }
  const int collected = collect(ends[0], output);
  close(ends[0]);
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return EXIT_FAILURE;
  }
  return collected == 0 && WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

const char* next_variable(Output* output, size_t* at, const char** value) {
  if (*at >= output->size) return NULL;
  char* entry = output->bytes + *at;
  *at += strlen(entry) + 1;
  char* equals = strchr(entry, '=');
  if (equals == NULL) return NULL;
  *equals = '\0';
  *value = equals + 1;
  return entry;
}

char** slurm_variables(char** all) {
  size_t count = 0;
  while (all[count] != NULL) ++count;
  char** chosen = calloc(count + 1, sizeof *chosen);
  if (chosen == NULL) _exit(EXIT_FAILURE);
  for (char** end = chosen; *all != NULL; ++all) {
    // The command adds to what the job has set for Apptainer.
    if (strncmp(*all, "SLURM_", 6) == 0 || strncmp(*all, "APPTAINER", 9) == 0 ||
        strncmp(*all, "SINGULARITY", 11) == 0) {
      *end++ = *all;
    }
  }
  return chosen;
}
