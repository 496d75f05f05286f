// On the job's nodes. A hook that fails as root drains the node, so users' errors wait for enter_buffer.
#include <errno.h>
#include <signal.h>
#include <slurm/slurm.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "slurm/plugin.h"

typedef struct {
  char text[16];
} Number;

static Number number(long value) {
  Number result;
  snprintf(result.text, sizeof result.text, "%ld", value);
  return result;
}

static Number job_id(spank_t spank) {
  uint32_t id = 0;
  spank_get_item(spank, S_JOB_ID, &id);
  return number(id);
}

// The prolog makes this directory.
static bool has_buffer(const Number* job) {
  char path[64];
  snprintf(path, sizeof path, "/run/headpond/%s", job->text);
  return access(path, F_OK) == 0;
}

static int run_as_root(const char* const* words, char* const* environment) {
  Output output;
  const int status = run_command(words, environment, kErrorsToOutput, &output);
  for (char *rest = output.bytes, *line = NULL; rest != NULL && (line = strtok_r(rest, "\n", &rest));) {
    slurm_error("%s", line);
  }
  free(output.bytes);
  return status;
}

int run_prolog(spank_t spank) {
  if (getenv("SPANK_HEADPOND_SPACE") == NULL) return 0;
  const char* own_name = getenv("SLURMD_NODENAME");
  __auto_type nodes = slurm_hostlist_create(getenv("SLURM_NODELIST"));  // Its type changed in 23.11.
  const Number index = number(own_name != NULL ? slurm_hostlist_find(nodes, own_name) : -1);
  const Number count = number(slurm_hostlist_count(nodes));
  slurm_hostlist_destroy(nodes);
  const Number job = job_id(spank);
  const char* const words[] = {"prolog", job.text, index.text, count.text, NULL};
  return run_as_root(words, environ) == 0 ? 0 : -1;
}

// Not in the prolog, since the job's cgroup does not exist until its first step.
int launch_buffer(spank_t spank) {
  static bool launched = false;
  const Number job = job_id(spank);
  if (launched || !has_buffer(&job)) return 0;
  launched = true;
  const char* const words[] = {"launch", job.text, NULL};
  char* const no_variables[] = {NULL};
  run_as_root(words, no_variables);
  return 0;
}

// Returns in a child, which becomes the batch script. The task itself stays to drain the buffers after it.
static void stay_behind(const Number* job, char* const* environment) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  const pid_t script = fork();
  if (script == 0) {
    sigprocmask(SIG_SETMASK, &before, NULL);
    return;
  }
  if (script > 0) {
    const Number child = number(script);
    const char* const words[] = {command_path, "slurm", "wait", job->text, child.text, NULL};
    execve(command_path, (char**)words, environment);
  }
  dprintf(STDERR_FILENO, "headpond: cannot start %s: %s\n", command_path, strerror(errno));
  _exit(EXIT_FAILURE);
}

int enter_buffer(spank_t spank) {
  const Number job = job_id(spank);
  if (!has_buffer(&job)) return 0;
  spank_unsetenv(spank, "SLURM_SPANK_HEADPOND_PROOF");  // Jobs print their variables into logs.
  uint32_t step = 0;
  char** all = NULL;
  if (spank_get_item(spank, S_JOB_STEPID, &step) != ESPANK_SUCCESS) return -1;
  if (spank_get_item(spank, S_JOB_ENV, &all) != ESPANK_SUCCESS) return -1;
  const bool is_script = step == SLURM_BATCH_SCRIPT;
  const char* preloads = "";
  for (char** entry = all; *entry != NULL; ++entry) {
    if (strncmp(*entry, "LD_PRELOAD=", 11) == 0) preloads = *entry + 11;
  }

  char** environment = slurm_variables(all);
  const char* const words[] = {"enter", job.text, is_script ? "script" : "step", preloads, NULL};
  Output output;
  int status = run_command(words, environment, kErrorsToUser, &output);
  if (status != 0) _exit(status);  // The command has said why, and the task ends with its status.
  if (is_script) stay_behind(&job, environment);
  free(environment);

  const char* name = NULL;
  const char* value = NULL;
  for (size_t at = 0; status == 0 && (name = next_variable(&output, &at, &value)) != NULL;) {
    status = spank_setenv(spank, name, value, 1);
  }
  free(output.bytes);
  return status == 0 ? 0 : -1;
}

// For every job, since each is a chance to collect what has expired.
int run_epilog(spank_t spank) {
  const Number job = job_id(spank);
  const char* const words[] = {"epilog", job.text, NULL};
  run_as_root(words, environ);
  return 0;
}
