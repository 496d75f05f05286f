// A job's nodes, as Slurm knows them.
#pragma once

#include "services/site/slot.h"

namespace headpond::services {

// The names in a list like "n[1-3]". None if it cannot be read.
std::vector<std::string> expand_list(const std::string& slurm_bin, const std::string& list);

// The group's host file: each node with its address and, as its failure domain, its leaf switch.
// Throws a Failure if the list of nodes cannot be read.
std::string describe_allocation(const std::string& slurm_bin, const std::string& node_list);

// Those that have failed, and left a job that goes on. None if Slurm cannot be asked.
std::vector<std::string> failed_nodes(const Slot& slot);

}  // namespace headpond::services
