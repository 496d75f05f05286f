#include "services/site/device.h"

#include <unistd.h>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/grant/grant.h"

namespace headpond::services {

void make_pool_on_device(const std::string& device, const std::string& grant, uint64_t bytes,
                         const std::string& link) {
  remove_pool_on_device(device, grant, link);  // The grant may have outlasted its record.
  make_grant(device, grant, bytes, true);
  if (symlink(grant_path(grant).c_str(), link.c_str()) != 0)
    fail_with_errno("cannot make " + shell_quote(link));
}

void remove_pool_on_device(const std::string& device, const std::string& grant, const std::string& link) {
  // Attaching comes second: the module refuses a device whose grant was made before it was loaded.
  if (!release_grant(grant)) {
    attach_device(device);
    release_grant(grant);
  }
  unlink(link.c_str());
}

}  // namespace headpond::services
