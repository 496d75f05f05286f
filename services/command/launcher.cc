#include "services/command/launcher.h"

#include <unistd.h>

#include <algorithm>

#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr int kMaxAncestors = 32;

// Hydra (MPICH, Intel MPI, MVAPICH) names the launch in no variable. But each node's proxy, from which the
// ranks descend, is given mpiexec's address.
std::optional<std::string> hydra_identity() {
  pid_t pid = getppid();
  for (int level = 0; level < kMaxAncestors && pid > 0; ++level) {
    const std::optional<ProcessEntry> process = read_process(pid);
    if (!process) break;
    if (process->name == "hydra_pmi_proxy") {
      const std::string line = read_file("/proc/" + std::to_string(pid) + "/cmdline").value_or("");
      const std::vector<std::string> words = split(line, std::string_view("\0", 1));
      for (const char* option : {"--control-port", "--upstream-port"}) {
        const auto found = std::ranges::find(words, option);
        if (words.end() - found > 1) return "hydra " + found[1];
      }
      return "hydra " + std::to_string(pid) + " " + process->start_time;
    }
    pid = process->parent;
  }
  return std::nullopt;
}

}  // namespace

// The innermost launcher counts, and MPI's own run inside a batch system's.
std::optional<std::string> launch_identity() {
  if (variable("MPI_LOCALNRANKS")) {
    if (std::optional<std::string> identity = hydra_identity()) return identity;
  }
  const std::optional<std::string> tasks = variable("SLURM_STEP_NUM_TASKS");
  // A step of one task may be a shell, whose commands have nothing to do with each other.
  const bool lone_task = tasks == "1" && !variable("OMPI_COMM_WORLD_SIZE");
  if (lone_task) return std::nullopt;
  for (const char* name : {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PALS_APID", "ALPS_APP_ID"}) {
    if (const std::optional<std::string> value = variable(name)) return std::string(name) + " " + *value;
  }
  if (!tasks) return std::nullopt;
  std::string step = "slurm";
  for (const char* name : {"SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"}) {
    step.append(" ").append(variable(name).value_or("0"));
  }
  return step;
}

UnboundScope::UnboundScope() {
  cpu_set_t own;
  cpu_set_t wider;
  if (sched_getaffinity(0, sizeof own, &own) != 0 || sched_getaffinity(getppid(), sizeof wider, &wider) != 0)
    return;
  CPU_OR(&wider, &wider, &own);
  if (!CPU_EQUAL(&wider, &own) && sched_setaffinity(0, sizeof wider, &wider) == 0) bound_ = own;
}

UnboundScope::~UnboundScope() {
  if (bound_) sched_setaffinity(0, sizeof *bound_, &*bound_);
}

}  // namespace headpond::services
