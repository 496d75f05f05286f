// What a daemon must not forget of the shared tree: keys and values, in a file of the volume. So it outlasts
// the daemon, and a replica has it as of the same moment as the files. See docs/format.md.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fs/volume.h"

namespace headpond::services {

// Any thread may use it, with no lock of the volume held. What fails throws a Failure.
class LeaseLog {
 public:
  // A key's first byte says whose it is: a to f leases, g to m contents, n to r file locks, s to z seats.
  struct Change {
    std::string key;
    std::optional<std::string> value;  // None erases.
  };

  // Makes the file if there is none, and refuses a newer one untouched.
  LeaseLog(fs::Volume& volume, fs::Holder holder);
  ~LeaseLog();

  // For a daemon's start: the keys that begin so, in order, with their values.
  void for_each(std::string_view prefix,
                const std::function<void(std::string_view key, std::string_view value)>& visit);

  // All or none, whenever the daemon dies. About a microsecond, and in a full pool it works for as long
  // as a reserve lasts.
  void write(const std::vector<Change>& changes);

  // Returns when the replicas, if there are any, have the whole volume as it is now. Call it before a reply
  // or a request on which another node will rely.
  void sync();
  // A volume whose last replica has gone cannot be taken over, so it has nobody to wait for.
  void skip_syncs_while(std::function<bool()> has_no_replicas);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace headpond::services
