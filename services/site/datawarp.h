// The #DW and #BB lines of a script that was written for Cray's DataWarp.
#pragma once

#include "services/site/request.h"

namespace headpond::services {

// Adds the directives before the script's first command to `request`, whose own size, pool and
// modes prevail.
// Throws a Failure that names the line of one that is wrong, or that cannot be honoured.
void add_directives(std::string_view script, const std::string& path, const Site& site, JobRequest& request);

}  // namespace headpond::services
