// The fourth invariant: owners and modes have changed only as the writer may change them.
#pragma once

#include <set>

#include "fs/checkpoint.h"
#include "fs/handover.h"

namespace headpond::fs {

class Rights {
 public:
  Rights(const Checkpoint& before, const Writer& writer);

  // The end of a sentence about a living inode that the writer could not have left so, or null.
  const char* fault_of(InodeId id, const Inode& now) const;

 private:
  bool is_member(gid_t group) const;
  const char* fault_of_new(const Inode& now) const;
  const char* fault_of_change(const Inode& before, const Inode& now) const;

  const Checkpoint& before_;
  const Writer& writer_;
  std::set<gid_t> inheritable_;  // From directories that were set-group-id.
};

}  // namespace headpond::fs
