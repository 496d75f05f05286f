// File locks across nodes: leases on ranges, which a file's home hands out. See fs/shared_locks.h.
#pragma once

#include "services/sharing/leases.h"

namespace headpond::services {

class Contents;

// Any thread may use it.
class FileLocks : public Tenant {
 public:
  // Restores what the log holds, and serves other nodes from then on. Calls no node. End it after
  // Leases::stop and after the Receptionist, and before what it is given.
  static std::unique_ptr<FileLocks> open(fs::Volume& volume, fs::Holder holder, LeaseLog& log, Seats& seats,
                                         Leases& leases, Contents& contents);

  virtual fs::Status answer(Inquiry& inquiry) = 0;  // Topic::kFileLocks.
};

}  // namespace headpond::services
