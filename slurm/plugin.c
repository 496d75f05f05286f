// The hooks that Slurm calls. In plugstack.conf: required headpond_spank.so [command=PATH]
#include "slurm/plugin.h"

#include <string.h>

SPANK_PLUGIN(headpond, 1)

static int read_arguments(int count, char** arguments) {
  static const char kCommand[] = "command=";
  for (int index = 0; index < count; ++index) {
    if (strncmp(arguments[index], "command=/", sizeof kCommand) != 0) {
      slurm_error("headpond: plugstack.conf has '%s', but only command=/ABSOLUTE/PATH is known",
                  arguments[index]);
      return -1;
    }
    command_path = arguments[index] + strlen(kCommand);
  }
  return 0;
}

int slurm_spank_init(spank_t spank, int count, char** arguments) {
  if (read_arguments(count, arguments) != 0) return -1;
  return spank_context() == S_CTX_SLURMD ? 0 : register_options(spank);
}

int slurm_spank_init_post_opt(spank_t spank, int count, char** arguments) {
  if (read_arguments(count, arguments) != 0) return -1;
  return spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR ? submit_request(spank) : 0;
}

int slurm_spank_job_prolog(spank_t spank, int count, char** arguments) {
  return read_arguments(count, arguments) != 0 ? -1 : run_prolog(spank);
}

int slurm_spank_task_post_fork(spank_t spank, int count, char** arguments) {
  return read_arguments(count, arguments) != 0 ? -1 : launch_buffer(spank);
}

int slurm_spank_task_init(spank_t spank, int count, char** arguments) {
  return read_arguments(count, arguments) != 0 ? -1 : enter_buffer(spank);
}

int slurm_spank_job_epilog(spank_t spank, int count, char** arguments) {
  return read_arguments(count, arguments) != 0 ? -1 : run_epilog(spank);
}
