// Dealing a data set's files out among the nodes. One node looks through it, and each reads its own share.
#pragma once

#include <map>

#include "services/spread/links.h"
#include "services/staging/context.h"

namespace headpond::services {

// Who gets what. The largest file goes first, each to the node that has the fewest bytes so far, so no two
// shares differ by more than one file. Files of one size go by their paths: the same data set is always dealt
// in the same way. A file's names stay together.
class Deal {
 public:
  // Counts in the context what cannot be looked through.
  Deal(const TransferContext& context, std::vector<Route> routes, uint32_t nodes);

  // Any thread may call it. Throws a Failure if there is no such node.
  wire::Share page(uint32_t node, uint64_t first) const;

 private:
  struct Card {
    size_t route;
    std::string path;  // Empty for the route's source itself.
  };

  const std::vector<Route> routes_;
  std::vector<std::vector<Card>> shares_;  // In the order of the routes.
};

// Stages in this node's share. `fetch` gets the page that starts with that item. Throws a Failure if one is
// malformed.
void stage_share(const TransferContext& context, const std::function<wire::Share(uint64_t)>& fetch);

}  // namespace headpond::services
