// What all the threads of one transfer share.
#pragma once

#include "services/staging/filter.h"
#include "services/staging/ledger.h"
#include "services/staging/tally.h"
#include "services/staging/throttle.h"

namespace headpond::services {

class Stripes;

// This buffer, as one of the nodes of a job. See peers.h.
struct JobNode {
  std::string job;  // Both are digests.
  std::string node;
  int64_t started_ns;  // Since 1970.
  // Whether it has taken that node's place, so that what that delivered counts as its own.
  std::function<bool(const std::string& node)> succeeds = [](const std::string&) { return false; };
};

// Any thread may use it.
struct TransferContext {
  Store& from;
  Store& to;
  Tally& tally;
  Ledger& ledger;
  Throttle& throttle;
  const char* direction;  // For messages.

  // Tells the drafts of this buffer from those of others. It outlasts the daemon, so that a retry finds them.
  std::string identity;
  const JobNode* job = nullptr;
  Selector selects = make_selector({}, {});
  bool verify = false;

  // Files that have a writer, or that change or go meanwhile, are left for later and are no failure.
  bool only_closed = false;
  // Called with the source's path for each item, but directories, once the destination has that version.
  std::function<void(const std::string&, const Store::Version&)> on_delivery;
  // If set, a tree's directories are not listed: it gives the entries to copy, by a directory's path from the
  // source.
  std::function<std::vector<Store::Entry>(const std::string&)> entries_of;
  // For messages: "NODE:", or nothing.
  std::string source_node;
  std::string destination_node;
  Stripes* stripes = nullptr;  // For routes in the shared tree. `between` drops it.
  // If set, a version of a source for which it gives false is left for later. `between` drops it too.
  std::function<bool(const std::string&, const Store::Version&)> is_settled;

  // The same transfer, with other sides.
  TransferContext between(Store& source, Store& destination) const;

  void fail(const std::string& source, const std::string& destination, const std::string& cause) const;
  void fail(const std::string& source, const std::string& destination, Status status) const;
};

// Gives the destination the source's owner (where allowed), extended attributes, mode and times.
Status copy_metadata(const TransferContext& context, Store::Handle source, const struct stat& attributes,
                     Store::Handle destination);

// The same for what cannot be opened, and so without extended attributes.
Status copy_metadata(Store& to, const struct stat& attributes, Store::Handle directory,
                     const std::string& name);

}  // namespace headpond::services
