#include "services/grant/users.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace headpond::services {
namespace {

namespace files = std::filesystem;

bool leads_to(const std::string& path, dev_t device) {
  struct statx found {};  // Without asking a file server, which may be gone.
  return statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &found) == 0 &&
         S_ISCHR(found.stx_mode) && makedev(found.stx_rdev_major, found.stx_rdev_minor) == device;
}

// A thread that has ended shows nothing, and the first may end before the others.
bool has_device(const std::string& process, dev_t device) {
  const auto is_device = [&](const std::string& path) { return leads_to(path, device); };
  for (const std::string& task : entries_of(process + "/task")) {
    const std::string thread = "/proc/" + files::path(task).filename().string();  // Only this has map_files.
    if (std::ranges::any_of(entries_of(thread + "/fd"), is_device)) return true;
    const std::vector<std::string> mapped = entries_of(thread + "/map_files");
    if (!mapped.empty()) return std::ranges::any_of(mapped, is_device);
  }
  return false;
}

}  // namespace

std::vector<std::string> entries_of(const std::string& directory) {
  std::vector<std::string> paths;
  std::error_code error;
  for (files::directory_iterator at(directory, error), end; !error && at != end; at.increment(error))
    paths.push_back(at->path());
  return paths;
}

std::optional<std::string> find_user(dev_t device) {
  for (const std::string& process : entries_of("/proc")) {
    std::string id = files::path(process).filename();
    if (std::isdigit(static_cast<unsigned char>(id[0])) != 0 && has_device(process, device)) return id;
  }
  return std::nullopt;
}

}  // namespace headpond::services
