#include "services/sharing/plan.h"

#include <fmt/core.h>

#include "fs/sharing.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/record.h"

namespace headpond::services {

std::string shared_path(const std::string& mount) { return fmt::format("{}/{}", mount, fs::kSharedRootName); }

bool is_in_shared_tree(std::string_view path) { return is_within(path, fs::kSharedRootName); }

void lacks_shared_tree(std::string_view path, const char* flag) {
  throw Failure(
      fmt::format("{} is in the shared tree, and this buffer has none\nAsk for one with {}.",
                  shell_quote(fmt::format("${}{}", kSharedVariable, path.substr(fs::kSharedRootName.size()))),
                  flag),
      kExitUsage);
}

std::string with_shared_root(std::string_view path) {
  for (const std::string_view root : {"$HEADPOND_SHARED", "${HEADPOND_SHARED}"}) {
    if (is_within(path, root)) return fmt::format("{}{}", fs::kSharedRootName, path.substr(root.size()));
  }
  return std::string(path);
}

void plan_sharing(Record& record) {
  if (!record.persistent.name.empty()) {
    throw Failure(
        "a persistent buffer cannot have a shared tree\n"
        "Leave out --shared, or add --size for a scratch buffer beside it, which gets the tree.",
        kExitUsage);
  }
  record.shared = true;
  record.group.optional = false;
}

}  // namespace headpond::services
