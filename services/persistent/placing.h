// Where a starting buffer's persistent buffers go. The preload serves one volume, so a lone one is the buffer
// itself. Otherwise each is a buffer of its own, reached through FUSE, that goes when the scratch buffer
// does.
#pragma once

#include "services/command/environment.h"
#include "services/command/settings.h"

namespace headpond::services {

// Fills in the record's `persistent` and its pool, or `beside`. Refuses what cannot work.
void plan_persistent(Record& record, const Home& home, const Settings& settings);

// Starts those that are not running. Requires the scratch buffer's gate.
void start_beside(const Home& home, const Record& record);
void revive_beside(const Home& home, const Record& record);
// Returns what went wrong, if anything.
std::string stop_beside(const Home& home, const Record& record);

void add_persistent_variables(const Record& record, Variables& variables);

}  // namespace headpond::services
