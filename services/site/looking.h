// Looks into a running buffer's volume itself. A mount that cannot be seen from here would make it look
// empty.
#pragma once

#include "services/buffer/home.h"

namespace headpond::services {

std::vector<bool> which_are_absent(const Home& home, const std::string& mount,
                                   const std::vector<Route>& routes);
// With each source that reaches the shared tree through a link named by its place there.
std::vector<Route> through_links(const Home& home, const std::string& mount, std::vector<Route> routes);
bool has_shared_files(const Home& home, const std::string& mount);

}  // namespace headpond::services
