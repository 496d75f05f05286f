// Staging in and out of the shared tree: what this daemon starts, and what it does for the job's other nodes.
// See docs/staging.md.
#pragma once

#include "services/staging/context.h"

namespace headpond::services {

class Meter;
class Sharing;

// Any thread may use it. It serves the other nodes from its start until it is closed.
class SharedStaging {
 public:
  // What the buffer provides.
  struct Tree {
    Sharing& sharing;
    std::string job_key;  // The same on the job's nodes, and in no other job. Empty with no group.
    std::function<uint64_t()> changes;      // Rises when the volume is written to.
    const std::atomic<uint64_t>& arrivals;  // Rises when a program is about to start.
    std::function<void()> expect_allocation;
  };
  struct Means : Tree {
    fs::Volume& volume;
    Store& host;
    Store& store;  // The volume's.
    Ledger& ledger;
    Throttle& throttle;
    Meter& meter;
  };

  static std::unique_ptr<SharedStaging> open(const Means& means);
  virtual ~SharedStaging() = default;

  // As copy_routes, for routes whose side in the buffer is in the shared tree.
  virtual std::vector<Route> copy(const TransferContext& context, const std::vector<Route>& routes,
                                  Reach reach) = 0;

  // For one pass of a watch, which gets the context to use. Throws a Failure if a node is silent.
  virtual void look(const TransferContext& context, fs::Callback<void(const TransferContext&)> pass) = 0;

  virtual Status amend(fs::Node node, bool find_writer, Store::Version& version) = 0;  // See AmendVersion.

  // Cancels what is being done for others, and waits for that. Afterwards the volume is not touched.
  virtual void close() = 0;
};

// Where the path leads in the shared tree, perhaps through a link. Empty if it does not lead there.
std::string path_in_shared_tree(Store& store, const std::string& path);
inline bool leads_into_shared_tree(Store& store, const std::string& path) {
  return !path_in_shared_tree(store, path).empty();
}

bool is_shared_tree_empty(Store& store);  // False if that cannot be told.

}  // namespace headpond::services
