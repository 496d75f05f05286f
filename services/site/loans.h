// What the job's own processes do with the persistent buffers that it is lent. Never for root.
// Each has a daemon of its own. A job's only one takes the place of a scratch buffer, if it has none.
#pragma once

#include "services/command/environment.h"
#include "services/command/manifest.h"
#include "services/site/notes.h"

namespace headpond::services {

// The routes of a job's flags and manifests, by the buffer that they go into or out of.
struct SortedRoutes {
  std::vector<Route> scratch;
  std::map<std::string, std::vector<Route>> persistent;  // By name.
};

// Throws a Failure for a route whose buffer the job does not have, or cannot write.
SortedRoutes sort_routes(const std::vector<std::string>& texts, Direction direction, const std::string& mount,
                         const Placeholders& placeholders, const std::vector<Loan>& loans, bool has_scratch,
                         bool is_shared);

void start_loans(const Slot& slot);

// Stages in, and notes what to stage out. Needs the notes' lock.
void prepare_loans(const Slot& slot, const JobRequest& request, const SortedRoutes& in,
                   const SortedRoutes& out);

void add_loan_variables(const Slot& slot, const JobRequest& request, Variables& variables);

struct LoansDrained {
  std::vector<std::string> absent;  // Sources, as "$HEADPOND_PERSISTENT_name/path" on one line.
  std::string failure;
};

// Stages out, with `commits` has what the job wrote verified, and stops the daemons. Nothing is kept: the
// data stays where it is. Does nothing the second time.
LoansDrained drain_loans(const Slot& slot, bool commits);

// Ends the daemons and detaches their mounts.
void end_loans(const Slot& slot);

}  // namespace headpond::services
