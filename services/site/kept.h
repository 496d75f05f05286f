// What becomes of a slot after its job: it goes, or is kept until it is drained, purged or out of time.
#pragma once

#include <functional>

#include "services/command/commands.h"
#include "services/site/slot.h"

namespace headpond::services {

// Reports a failure and returns. A user can cause one, by filling a file system, and root's work must go on.
void carry_on_after(const std::function<void()>& step);

// Held by root while it makes or removes slots.
Descriptor lock_node();

// Which jobs to ask Slurm about, in case they have ended without an epilog.
enum class Doubt : bool { kAfterRestart, kEveryJob };

// These two need the lock. The first ends the job's buffer, if it has one, and keeps it if data is owed. The
// second does so for jobs that are gone, and removes the kept buffers that are given up or out of time,
// and persistent ones that have expired.
void end_job(uint64_t job);
void collect(const Site& site, Doubt doubt);

// Needs the lock too. Throws a Failure for the slot's user if the pool lacks `bytes`, even after a
// collection.
void require_room(const Site& site, const SitePool& pool, uint64_t bytes, const Slot& slot);

// `headpond kept`. Root may act on anyone's buffers, and others on their own.
int list_kept(Format format);
int retry_kept(const std::string& name, const std::vector<std::string>& stage_out);
int purge_kept(const std::string& name);
int collect_kept();

// `headpond site`: checks a site file, and prints the lines that Slurm needs for it.
int check_site(const std::string& path, Format format);

}  // namespace headpond::services
