// Keeps the nodes of one job from replacing each other's files. They share nothing but the destination.
//
// Each copy carries a mark, an extended attribute that names its job and node. What cannot carry one is a
// peer's if it was changed after this buffer started, and not by this buffer. A free name is taken by a
// rename that refuses to replace; a name that is in use is examined and replaced under a lock.
#pragma once

#include "services/staging/item.h"

namespace headpond::services {

inline constexpr const char* kMarkAttribute = "user.headpond.origin";

// Does nothing outside a job of several nodes.
Status mark_copy(const TransferContext& context, Store::Handle file);

// The lock on an item's name at the destination: a hidden symbolic link to its holder's name. Outside a job
// of several nodes it is always free, and nothing is a peer's.
class NameLock {
 public:
  explicit NameLock(const Item& item) : item_(item), job_(item.context().job) {}
  NameLock(const NameLock&) = delete;
  ~NameLock() { release(); }

  // Counts the item as failed if the lock cannot be had.
  bool acquire();
  void release();

  // Both require the lock. `found` is what has the name now.
  // A predecessor's is a peer's only if it is newer than `source`, which a replica may be too old to have.
  bool is_from_peer(const struct stat& found, const struct stat& source) const;
  // Makes a file that we leave as it is count as our delivery.
  Status claim(Store::Handle file, const struct stat& found) const;

 private:
  bool is_recent(const struct stat& found) const;

  const Item& item_;
  const JobNode* const job_;
  std::string name_;  // While it is held.
};

}  // namespace headpond::services
