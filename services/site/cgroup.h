// A buffer's daemon has to outlast the step that starts it, yet the memory that it backs is the job's.
// So it gets a cgroup of its own, beside the job's steps. For root.
#pragma once

#include <cstdint>
#include <string>

namespace headpond::services {

// Makes that cgroup and returns its directory. Empty if Slurm keeps no memory cgroup for this process's job.
std::string make_buffer_cgroup(uint64_t job);

// Moves this process there, and out of its job's other cgroups.
void leave_step(uint64_t job, const std::string& buffer_cgroup);

// Kills all that is in it. Removes the job's cgroup too, which Slurm could not while ours was in it.
void remove_buffer_cgroup(const std::string& directory);

}  // namespace headpond::services
