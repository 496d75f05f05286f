// The bytes of files that several nodes know. The calls' side is fs/shared_contents.h, and
// docs/shared-design.md has the protocol.
#pragma once

#include "services/sharing/leases.h"

namespace headpond::services {

// Any thread may use it, with no lock of the volume held.
class Contents : public Tenant {
 public:
  // Restores what the log holds, and serves other nodes. Calls none. Only then may programs use the volume.
  static std::unique_ptr<Contents> open(fs::Volume& volume, fs::Holder holder, LeaseLog& log, Seats& seats,
                                        Leases& leases);

  // Ends prefetching and serving, and waits for both. Call it before Leases::stop.
  virtual void stop() = 0;

  virtual fs::Status answer(Inquiry& inquiry) = 0;  // Topic::kContents.

  // Makes what this node has written to a file visible to all. No message if there is nothing, or if the file
  // is not kKnown. It recalls the leases on the file's attributes, and no others.
  virtual fs::Status publish(fs::Node node, Deadline deadline) = 0;
  // The same for every file, those too whose publication is under way.
  virtual fs::Status publish_all(Deadline deadline) = 0;

  // Frees about so much of what other nodes have too, if there is that much, and says how much it was.
  virtual uint64_t drop_cache(uint64_t bytes) = 0;

  struct Holding {
    uint64_t first, end;
    Seat seat;  // Which may be lost.
  };
  struct Whereabouts {
    std::vector<Holding> holdings;  // In order, from the offset asked for. What lies between is a hole.
    uint64_t end = 0;               // They say all up to here. Ask again from here if it is below `size`.
    uint64_t size = 0;
    uint64_t version = 0;  // Differs after any publication or truncation. 0 if the file is not kKnown.
  };
  // Who holds a regular file's published bytes. A holder reads its own with plain calls, and no bulk
  // transfer. A file that is not kKnown is one holding of this node's.
  virtual fs::Status locate(fs::Node node, uint64_t offset, Deadline deadline, Whereabouts& result) = 0;

  struct Counts {  // Since the daemon started.
    uint64_t publications = 0;
    uint64_t fetched_bytes = 0, served_bytes = 0, dropped_bytes = 0;
  };
  virtual Counts counts() const = 0;
};

}  // namespace headpond::services
