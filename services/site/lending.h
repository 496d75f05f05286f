// What root does about persistent buffers, in a job's prolog and epilog and in a collection. All of it needs
// the node's lock.
#pragma once

#include "services/site/claims.h"
#include "services/site/slot.h"

namespace headpond::services {

// Carries the claims out, and notes in the slot's records what the job is lent. Throws what the user is told.
void grant_claims(const Site& site, const Claims& claims, const std::string& node_list, Slot& slot);

// Once the job's processes have ended. Has what it wrote verified, and tells it of a rollback.
void take_loans_back(const Slot& slot);

// Verifies what lost jobs left, removes what has expired, and tells slurmctld what is here. With `insist` it
// does that even if nothing is, in case a reboot has emptied a pool.
void collect_persistent(const Site& site, bool insist);

// What the pool's persistent buffers take. With `is_unscheduled`, without those whose creator still runs and
// so has that space as its GRES.
uint64_t persistent_bytes(const Site& site, const SitePool& pool, bool is_unscheduled);

// This node's name, if it holds any.
std::optional<std::string> holding_node(const Site& site);

}  // namespace headpond::services
