// Sends a job to the nodes that hold its persistent buffers, and behind the jobs that are in its way.
// job_submit.lua does what is worked out here, and notes each job's claims in its AdminComment.
#pragma once

#include "services/site/claims.h"
#include "services/site/slot.h"

namespace headpond::services {

// For job_submit.lua, with semicolons between them: the nodes that the job may have, those of them that are
// down, all other nodes, the nodes that it must have, the buffers that neither exist nor are about to, the
// mebibytes of memory that it may fill, and the jobs that it has to wait for.
inline constexpr const char* kPlacementVariable = "HEADPOND_PLACEMENT";

// As the user, at submission. Returns that variable's value, or throws a Failure that says why the job could
// not run. Drops a claim to create what the user has already.
std::string plan_placement(const Site& site, Claims& claims);

// As root. Throws a Failure if the name is taken on other nodes than the job's.
void require_unused_name(const Slot& slot, const std::string& node_list, const std::string& name);

// As root, once a job has created a buffer on its nodes. Places the jobs that were submitted before.
void place_waiting_jobs(const Slot& slot, const std::string& node_list, const std::string& name);

}  // namespace headpond::services
