// `headpond slurm VERB`: what the SPANK plugin calls, and what those calls call. Not for users.
// Each returns its exit status, or throws a Failure.
#pragma once

#include "services/buffer/home.h"
#include "services/site/slot.h"

namespace headpond::services {

using Words = std::vector<std::string>;

int run_slurm_verb(const Words& words);

// As the user, in sbatch, salloc or srun. The options are NAME=VALUE. Prints the job's SPANK variables.
int submit_job(const Words& options);

// As root, in hooks.cc.
int run_prolog(uint64_t job, uint64_t node_index, uint64_t node_count);
int launch_buffer(uint64_t job);
int run_epilog(uint64_t job);

// As the user, in job.cc: for launch_buffer, and before each task. The second prints the task's variables.
int start_job_buffer(const Slot& slot);
int enter_job_buffer(uint64_t job, bool is_script, const std::string& preloads);

// As the user, in waiter.cc: the parent of the batch script, which drains every node after it.
int wait_for_script(const Slot& slot, pid_t script);

// As the user, in drain.cc.
int drain_in_job(const Slot& slot);                          // Prints "absent N" or "lacks PATH".
int keep_for_absent(const Slot& slot, const Words& routes);  // These were absent on every node.
int drain_in_epilog(const Slot& slot);
int settle(const Slot& slot);  // Ends the buffer's processes. Returns 0 if its pool may go.
int retry_drain(const Slot& slot, const Words& stage_out);
void tell_afterwards(const Slot& slot, const std::string& message);  // The job is over.

// Runs `headpond slurm WORDS` once on each of the job's nodes, from inside the job. In waiter.cc.
struct Outcome;
Outcome run_on_every_node(const Slot& slot, const Words& words, uint64_t failed_count = 0);

}  // namespace headpond::services
