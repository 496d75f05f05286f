// The SPANK plugin. It decides nothing: each hook hands what Slurm knows to `headpond slurm`.
#pragma once

#include <slurm/spank.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

// In command.c.
extern const char* command_path;

// The command's standard output: NAME=VALUE entries, each ended by a zero byte, or else a message.
typedef struct {
  char* bytes;  // Has a zero byte after its end. The caller frees it.
  size_t size;
} Output;

typedef enum { kErrorsToUser, kErrorsToOutput } Errors;

// Runs `headpond slurm WORDS...` and returns its exit status. `words` ends with a null.
int run_command(const char* const* words, char* const* environment, Errors errors, Output* output);

// Steps through the entries. Returns the next name and sets `value`, or returns null. `at` starts as 0.
const char* next_variable(Output* output, size_t* at, const char** value);

// Those of `all` that are Slurm's or Apptainer's, in a list for the caller to free. The user's preloads and
// settings have no business in our command.
char** slurm_variables(char** all);

// In submit.c: inside sbatch, salloc and srun.
int register_options(spank_t spank);
int submit_request(spank_t spank);

// In node.c: on the job's nodes.
int run_prolog(spank_t spank);
int launch_buffer(spank_t spank);
int enter_buffer(spank_t spank);
int run_epilog(spank_t spank);

#pragma GCC visibility pop
