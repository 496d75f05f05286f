// `headpond buffer ...` where there is a site file. The buffers are then the site's, unless a store is named.
#pragma once

#include "services/persistent/commands.h"

namespace headpond::services {

// What changes a buffer is done by the prolog of a short job.
int route_buffer_command(const BufferCommand& command);

}  // namespace headpond::services
