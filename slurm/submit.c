// Inside sbatch, salloc and srun: the options, and turning them into a request that travels with the job.
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "slurm/plugin.h"

enum { kMaxWords = 1024 };

static int take_option(int index, const char* value, int remote);

static struct spank_option options[] = {
    {"bb-size", "SIZE", "Give the job a Headpond buffer of this size on each node, at $HEADPOND_DIR", 1, 0,
     take_option},
    {"bb-medium", "POOL", "Put the buffer in this one of the site's pools", 1, 1, take_option},
    {"bb-stage-in", "SRC[:DST]", "Copy into the buffer first; repeatable; @FILE is a manifest", 1, 2,
     take_option},
    {"bb-stage-out", "SRC:DST", "Copy out of the buffer at the end; repeatable; @FILE is a manifest", 1, 3,
     take_option},
    {"bb-no-preload", NULL, "Reach the buffer through FUSE only", 0, 4, take_option},
    {"bb-replicas", "N", "Keep a copy of each node's buffer on N other nodes", 1, 5, take_option},
    {"bb-replication", "MODE", "pessimistic (fsync waits for the copies) or optimistic", 1, 6, take_option},
    {"bb-group", NULL, "Connect the nodes' buffers, for staging between them", 0, 7, take_option},
    {"bb-persistent", "NAME[:ro]", "Use this persistent buffer, with :ro only to read; repeatable", 1, 8,
     take_option},
    {"bb-darshan", NULL, "Log the job's I/O with Darshan, for `headpond advise`", 0, 9, take_option},
    {"bb-summary", NULL, "End the output with the bytes, operations, peak use and staging time", 0, 10,
     take_option},
    {"bb-shared", NULL, "Add $HEADPOND_SHARED, a directory tree that all the job's nodes see", 0, 11,
     take_option},
    {"bb-spill", "DIR", "When a node's buffer fills, move its least recently used data here", 1, 12,
     take_option},
};
enum { kOptionCount = sizeof options / sizeof *options };

// The arguments of `headpond slurm`: "submit", then NAME=VALUE for each option, the script and the claims,
// and a null.
static const char* words[kMaxWords + 4] = {"submit"};
static int word_count = 1;

static int add_word(const char* name, const char* value) {
  char* word = NULL;
  if (asprintf(&word, "%s=%s", name, value != NULL ? value : "") < 0) return -1;
  words[word_count++] = word;
  return 0;
}

static int take_option(int index, const char* value, int remote) {
  if (remote) return 0;
  if (word_count <= kMaxWords) return add_word(options[index].name, value);
  slurm_error(
      "headpond: there are too many --bb options. List the paths in a manifest, and give it as @FILE");
  return -1;
}

int register_options(spank_t spank) {
  for (int index = 0; index < kOptionCount; ++index) {
    if (spank_option_register(spank, &options[index]) != ESPANK_SUCCESS) return -1;
  }
  return 0;
}

// Slurm exports each option, and every srun and sbatch inside the job would take it for its own.
static void withhold_options(spank_t spank) {
  for (int index = 0; index < kOptionCount; ++index) {
    char name[64];
    snprintf(name, sizeof name, "_SLURM_SPANK_OPTION_headpond_%s", options[index].name);
    for (char* dash = name; (dash = strchr(dash, '-')) != NULL;) *dash = '_';
    unsetenv(name);
    spank_job_control_unsetenv(spank, name);
  }
}

static bool is_our_preload(const char* library) { return strcmp(basename(library), "libheadpond.so") == 0; }

// The command marks the sources of its own mounts.
static bool is_our_mount(const char* mount) {
  return strncmp(mount, "/./", 3) == 0 || strstr(mount, "src=/./") != NULL;
}

static void remove_from_list(const char* name, const char* separators, bool (*is_ours)(const char*)) {
  const char* inherited = getenv(name);
  char* list = strdup(inherited != NULL ? inherited : "");
  char* kept = list != NULL ? calloc(strlen(list) + 1, 1) : NULL;
  if (kept != NULL) {
    char* end = kept;
    for (char *rest = list, *entry = NULL; (entry = strtok_r(rest, separators, &rest)) != NULL;) {
      if (is_ours(entry)) continue;
      if (end != kept) *end++ = separators[0];
      end = stpcpy(end, entry);
    }
    end != kept ? setenv(name, kept, 1) : unsetenv(name);
  }
  free(kept);
  free(list);
}

static void unset_starting_with(const char* start) {
  for (size_t index = 0; environ[index] != NULL;) {
    const char* entry = environ[index];
    char* name = strncmp(entry, start, strlen(start)) == 0 ? strndup(entry, strcspn(entry, "=")) : NULL;
    if (name != NULL) unsetenv(name);
    if (environ[index] == entry) ++index;
    free(name);
  }
}

// A job that is submitted from inside one with a buffer must not inherit that buffer.
static void leave_enclosing_job(spank_t spank) {
  if (getenv("SLURM_SPANK_HEADPOND_SPACE") == NULL) return;
  const char* const names[] = {"SLURM_SPANK_HEADPOND_SPACE",    "SLURM_SPANK_HEADPOND_REQUEST",
                               "SLURM_SPANK_HEADPOND_DATAWARP", "SLURM_SPANK_HEADPOND_PROOF",
                               "SLURM_SPANK_HEADPOND_CLAIMS",   "SLURM_SPANK_HEADPOND_PLACEMENT"};
  for (size_t index = 0; index < sizeof names / sizeof *names; ++index) {
    unsetenv(names[index]);
    spank_job_control_unsetenv(spank, names[index] + strlen("SLURM_SPANK_"));
  }
  unsetenv("HEADPOND_DIR");
  unsetenv("HEADPOND_STATE");
  unsetenv("HEADPOND_SHARED");
  unsetenv("DW_JOB_PRIVATE");
  unsetenv("DW_JOB_STRIPED");
  unset_starting_with("HEADPOND_PERSISTENT_");
  unset_starting_with("DW_PERSISTENT_STRIPED_");
  const char* resources = getenv("SLURM_GRES");
  if (resources != NULL && strcmp(resources, "none") == 0) unsetenv("SLURM_GRES");
  remove_from_list("LD_PRELOAD", ": ", is_our_preload);
  unset_starting_with("APPTAINERENV_HEADPOND_");
  unset_starting_with("APPTAINERENV_DW_");
  remove_from_list("APPTAINERENV_LD_PRELOAD", ": ", is_our_preload);
  remove_from_list("APPTAINER_BIND", ",", is_our_mount);
  remove_from_list("APPTAINER_MOUNT", "\n", is_our_mount);
}

static bool has_directives(const char* path) {
  // A pipe has been read by sbatch already, and opening it could wait for ever.
  struct stat status;
  FILE* script = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
  if (script == NULL) return false;
  bool found = false;
  char* line = NULL;
  for (size_t room = 0; !found && getline(&line, &room, script) > 0;) {
    found = strncmp(line, "#DW", 3) == 0 || strncmp(line, "#BB", 3) == 0;
  }
  free(line);
  fclose(script);
  return found;
}

// SPANK is not shown the script. But sbatch has just parsed its command line, which leaves getopt at the
// script's name. Should this miss a script with directives, job_submit.lua refuses the job.
static int add_script(void) {
  FILE* arguments = fopen("/proc/self/cmdline", "re");
  if (arguments == NULL) return 0;
  char* argument = NULL;
  size_t room = 0;
  int count = 0;
  while (count <= optind && getdelim(&argument, &room, '\0', arguments) > 0) ++count;
  fclose(arguments);
  const char* path = count > optind ? argument : "/dev/stdin";
  const int result = has_directives(path) ? add_word("script", path) : 0;
  free(argument);
  return result;
}

// The command then needs the user's variables, which say where Darshan is and where its logs go.
static bool wants_darshan(void) {
  for (int index = 1; index < word_count; ++index) {
    if (strcmp(words[index], "bb-darshan=") == 0) return true;
  }
  return false;
}

int submit_request(spank_t spank) {
  static int components = 0;  // Of a heterogeneous job, each of which comes here.
  const bool is_step = spank_context() == S_CTX_LOCAL && getenv("SLURM_JOB_ID") != NULL;
  if (++components == 1 && strcmp(program_invocation_short_name, "sbatch") == 0 && add_script() != 0)
    return -1;
  if (!is_step) leave_enclosing_job(spank);
  const char* claims = getenv("HEADPOND_CLAIMS");  // From `headpond buffer`.
  if (claims != NULL && add_word("claims", claims) != 0) return -1;
  unsetenv("HEADPOND_CLAIMS");
  if (word_count == 1) return 0;
  if (is_step) {
    slurm_error("headpond: a buffer belongs to the whole job. Give the --bb options to sbatch or salloc");
    return -1;
  }
  if (components > 1) {
    slurm_error("headpond: a heterogeneous job cannot have a buffer. Submit its parts as separate jobs");
    return -1;
  }
  withhold_options(spank);

  char** environment = slurm_variables(environ);
  Output output;
  int status = run_command(words, wants_darshan() ? environ : environment, kErrorsToUser, &output);
  free(environment);
  const char* name = NULL;
  const char* value = NULL;
  for (size_t at = 0; status == 0 && (name = next_variable(&output, &at, &value)) != NULL;) {
    status = spank_job_control_setenv(spank, name, value, 1);
  }
  free(output.bytes);
  return status == 0 ? 0 : -1;
}
