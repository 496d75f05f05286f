// Looking through what a transfer would copy, without changing anything.
#pragma once

#include "services/staging/item.h"

namespace headpond::services {

// A route with its links followed, and what its source is.
struct ResolvedRoute : Route {
  struct stat attributes {};
  bool is_tree() const { return S_ISDIR(attributes.st_mode); }
};

// Counts the route as failed if it returns nothing.
std::optional<ResolvedRoute> resolve_route(const TransferContext& context, const Route& route);

struct ScannedItem {
  Place place;
  const std::string& path;  // From the route's source. Empty if the route is this one file.
  const Store::Version& version;
};

// Visits what the context selects, each directory before its contents. The top directory is left out.
void scan(const TransferContext& context, const ResolvedRoute& route,
          fs::Callback<void(const ScannedItem&)> visit);

// The sizes of the regular files, added up. Ends early, with 0, once the context is cancelled.
uint64_t measure(const TransferContext& context, const std::vector<Route>& routes);

// Counts as a transfer would, and calls `would_copy` for all but directories.
void rehearse(const TransferContext& context, const std::vector<Route>& routes,
              fs::Callback<void(const Route&)> would_copy);

}  // namespace headpond::services
