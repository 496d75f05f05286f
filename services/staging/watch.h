// Drains a directory while the job goes on writing to it.
#pragma once

#include <map>

#include "services/staging/scan.h"

namespace headpond::services {

// For one thread. It finds what to do by looking at the source alone, so a quiet pass costs the destination
// nothing.
class Watch {
 public:
  // With `keep`, only so many checkpoints stay in the source once they are delivered. A checkpoint is a file
  // or a directory right in the source, and is as new as the newest file in it.
  Watch(Route route, uint64_t keep) : route_(std::move(route)), keep_(keep) {}

  // Copies the files that have no writer and are not delivered yet. Unless it is `hurried`, a name has to
  // last for two passes, so that one which is about to be renamed is left out. In the shared tree a version
  // always has to, and it returns whether it has left a file out for that.
  bool pass(const TransferContext& context, bool hurried);

 private:
  struct File {
    uint64_t seen = 0;  // Fingerprints.
    uint64_t delivered = 0;
    uint64_t last_pass = 0;
    int64_t modified_ns = 0;
    mode_t type = 0;
    bool has_writer = false;

    bool is_safe() const { return !has_writer && seen == delivered; }
  };

  void remove_old_checkpoints(const TransferContext& context, const ResolvedRoute& route);
  void remove_checkpoint(const TransferContext& context, const ResolvedRoute& route, const std::string& name);
  void remove_file(const TransferContext& context, const ResolvedRoute& route, const std::string& path,
                   const File& file);

  const Route route_;
  const uint64_t keep_;
  uint64_t passes_ = 0;
  std::map<std::string, File> files_;  // By their paths from the source. Directories too.
};

}  // namespace headpond::services
