#include "services/buffer/mount_point.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>

#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr std::string_view kMarker =
    "A Headpond buffer without FUSE is here. Only programs under its preload can see into it.\n";

[[noreturn]] void refuse(const std::string& path, const std::string& reason) {
  throw Failure(
      fmt::format("cannot put the buffer at {}: {}\nGive --mount a new path, or an empty directory.",
                  shell_quote(path), reason));
}

bool is_marker(const std::string& path) {
  struct stat found {};
  return lstat(path.c_str(), &found) == 0 && S_ISREG(found.st_mode) && read_file(path) == kMarker;
}

}  // namespace

int inspect_mount_point(const std::string& path) {
  if (mounted_device(path) || is_marker(path)) refuse(path, "another buffer is there");
  struct stat found {};
  if (lstat(path.c_str(), &found) != 0) {
    if (errno != ENOENT || access(parent_path(path).c_str(), W_OK | X_OK) != 0)
      refuse(path, error_text(errno));
    return -1;
  }
  if (!S_ISDIR(found.st_mode)) refuse(path, "it is not a directory");
  std::error_code error;
  if (!std::filesystem::is_empty(path, error)) refuse(path, error ? error.message() : "it is not empty");
  return static_cast<int>(found.st_mode & ALLPERMS);
}

void make_mount_directory(const Record& record) {
  if (mkdir(record.mount.c_str(), 0700) != 0 && errno != EEXIST) refuse(record.mount, error_text(errno));
}

void make_mount_marker(const Record& record) {
  if (is_marker(record.mount)) return;
  if (rmdir(record.mount.c_str()) != 0 && errno != ENOENT) {
    refuse(record.mount, "without FUSE a file has to take the directory's place: " + error_text(errno));
  }
  const Descriptor file(open(record.mount.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444));
  if (!file) refuse(record.mount, error_text(errno));
  if (write(file.get(), kMarker.data(), kMarker.size()) != static_cast<ssize_t>(kMarker.size())) {
    const int error = errno;
    unlink(record.mount.c_str());
    refuse(record.mount, error_text(error));
  }
}

std::optional<dev_t> mounted_device(const std::string& path) {
  std::optional<dev_t> device;
  for (const MountEntry& entry : read_mounts()) {
    if (entry.point == path && entry.type == "fuse.headpond") device = entry.device;
  }
  return device;
}

void detach_mount(const std::string& path) {
  if (!mounted_device(path) || umount2(path.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) == 0) return;
  const std::vector<std::string> words = {"fusermount3", "-u", "-z", "--", path};
  pid_t child = 0;
  if (posix_spawnp(&child, words[0].c_str(), nullptr, nullptr, pointers_to(words).data(), environ) == 0) {
    uninterrupted([&] { return waitpid(child, nullptr, 0); });
  }
}

void restore_mount_point(const Record& record) {
  const char* path = record.mount.c_str();
  detach_mount(record.mount);
  if (is_marker(record.mount)) unlink(path);
  if (record.mount_mode < 0) {
    rmdir(path);
  } else if (mkdir(path, 0700) == 0) {
    chmod(path, record.mount_mode);
  }
}

}  // namespace headpond::services
