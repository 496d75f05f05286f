// One staging request: makes the destination a copy of the source, as cp -aT does.
#pragma once

#include "services/staging/context.h"

namespace headpond::services {

// An item gets its name only when it is complete and synced. Items that fail do not stop the others, and
// nothing at the destination is deleted. Symbolic links in the route's own two paths are followed.
class Transfer {
 public:
  // Transfers that may write to one directory at the same time need different identities. A retry should
  // have the same.
  Transfer(Store& from, Store& to, Route route, std::string identity)
      : route_(std::move(route)), context_(from, to, std::move(identity)) {}

  // Call it once. Returns whether everything was copied.
  bool run();

  // Any thread may call the rest, at any time.
  void cancel() { context_.cancelled = true; }
  const Route& route() const { return route_; }
  TransferTotals totals() const { return context_.totals(); }
  std::vector<std::string> failures() const { return context_.failures(); }  // "SRC to DST: cause".

 private:
  void copy();

  const Route route_;
  TransferContext context_;
};

}  // namespace headpond::services
