#include "services/spread/source_digest.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "services/base/system.h"
#include "services/staging/contents.h"

namespace headpond::services {
namespace {

// Their mounts name their servers, and their inode numbers are the same on every client.
constexpr std::array kNetworkTypes{"nfs",  "nfs4",  "lustre", "gpfs", "beegfs",
                                   "ceph", "panfs", "wekafs", "dvs"};

}  // namespace

// Nodes that boot from one image have local files that agree in all else, hence the boot's id.
std::vector<std::optional<uint64_t>> digest_sources(const std::vector<Route>& routes) {
  const std::vector<MountEntry> mounts = read_mounts();
  const std::optional<std::string> boot = read_file("/proc/sys/kernel/random/boot_id");
  std::vector<std::optional<uint64_t>> digests;
  for (const Route& route : routes) {
    std::optional<uint64_t>& digest = digests.emplace_back();
    struct stat found {};
    if (stat(route.source.c_str(), &found) != 0) continue;
    const MountEntry* own = nullptr;
    bool has_mount_inside = false;
    for (const MountEntry& mount : mounts) {
      if (mount.point == "/" || is_within(route.source, mount.point)) {
        if (mount.device == found.st_dev) own = &mount;
      } else if (route.source == "/" || is_within(mount.point, route.source)) {
        has_mount_inside = true;
      }
    }
    const bool is_remote = own != nullptr && std::ranges::count(kNetworkTypes, own->type) != 0;
    if (has_mount_inside || (!is_remote && !boot)) continue;
    const std::string place = is_remote ? own->source : fmt::format("{} {}", *boot, found.st_dev);
    digest = checksum(fmt::format("{1}{0}{2}{0}{3}{0}{4} {5} {6}", '\0', route.source, route.destination,
                                  place, route.into, found.st_ino, in_nanoseconds(found.st_ctim)));
  }
  return digests;
}

}  // namespace headpond::services
