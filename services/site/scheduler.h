// What root asks of slurmctld, and tells it.
#pragma once

#include "services/site/slot.h"

namespace headpond::services {

// False if Slurm cannot be asked.
bool job_has_ended(const Slot& slot);

// Lowers this node's GRES by what is kept or persistent, or raises it again, so that jobs go where they have
// room. Slurm forgets it at a reconfiguration, until the next call. Needs the node's lock.
void withhold_kept_space(const Site& site);

}  // namespace headpond::services
