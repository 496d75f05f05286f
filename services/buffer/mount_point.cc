#include "services/buffer/mount_point.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kMarker =
    "A Headpond buffer without FUSE is here. Only programs under its preload can see into it.\n";
constexpr size_t kMaxMarkerBytes = 4096;
constexpr int kMaxRounds = 10;  // A round is repeated only if another node has changed the path meanwhile.

// Of NFS, Lustre, GPFS, BeeGFS, Ceph, SMB and 9P, where a lock on a directory may not reach other nodes.
constexpr std::array<uint32_t, 7> kNetworkTypes = {0x6969,     0x0bd00bd0, 0x47504653, 0x19830326,
                                                   0x00c36400, 0xfe534d42, 0x01021997};

Descriptor own_claim;  // A daemon's shared lock on its marker, or on the directory under its mount.

[[noreturn]] void refuse(const std::string& path, const std::string& reason) {
  throw Failure(
      fmt::format("cannot put the buffer at {}: {}\nGive --mount a new path, or an empty directory.",
                  shell_quote(path), reason));
}

// The mode of the directory that it has replaced follows.
std::string marker_start(const std::string& name) { return fmt::format("{}{}\n", kMarker, name); }

std::optional<std::string> read_marker(const std::string& path) {
  struct stat found {};
  if (lstat(path.c_str(), &found) != 0 || !S_ISREG(found.st_mode)) return std::nullopt;
  std::optional<std::string> text = read_file(path, kMaxMarkerBytes);
  return text && text->starts_with(kMarker) ? text : std::nullopt;
}

// Others see all of it or nothing. One that is there already stays.
void publish_marker(const std::string& path, const std::string& text) {
  std::string draft = parent_path(path) + "/.headpond-XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) refuse(path, error_text(errno));
  errno = ENOSPC;  // For a short write, which sets none.
  const bool is_there =
      write(file.get(), text.data(), text.size()) == static_cast<ssize_t>(text.size()) &&
      fchmod(file.get(), 0444) == 0 && fsync(file.get()) == 0 &&
      (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST ||
       renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0 || errno == EEXIST);
  const int error = errno;
  unlink(draft.c_str());
  if (!is_there) refuse(path, error_text(error));
}

Descriptor open_entry(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
}

bool is_at(const Descriptor& entry, const std::string& path, mode_t type) {
  struct stat opened {};
  struct stat named {};
  return fstat(entry.get(), &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino && (named.st_mode & S_IFMT) == type;
}

// False if others keep theirs for a second. A file system that has no locks is taken to have no others.
bool take_lock(const Descriptor& entry, int kind) {
  for (int look = 0; look < 100; ++look, std::this_thread::sleep_for(10ms)) {
    if (flock(entry.get(), kind | LOCK_NB) == 0) return true;
    if (errno == EWOULDBLOCK) continue;
    // NFS gives an exclusive lock only to a writer, but tells anyone whether it would.
    struct flock asked = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(entry.get(), F_OFD_GETLK, &asked) != 0 || asked.l_type == F_UNLCK;
  }
  return false;
}

// Keeps other nodes from removing what is at `path`. False if that is not of this type, or has just gone.
bool claim(const std::string& path, mode_t type) {
  Descriptor entry = open_entry(path);
  if (!entry) return errno == EACCES;
  take_lock(entry, LOCK_SH);
  if (!is_at(entry, path, type)) return false;
  own_claim = std::move(entry);
  return true;
}

bool is_on_network(const Descriptor& entry) {
  struct statfs found {};
  return fstatfs(entry.get(), &found) == 0 &&
         std::ranges::count(kNetworkTypes, static_cast<uint32_t>(found.f_type)) != 0;
}

}  // namespace

int inspect_mount_point(const std::string& path, const std::string& name) {
  if (mounted_device(path)) refuse(path, "another buffer is there");
  std::string fault;
  for (int round = 0; round < kMaxRounds; ++round) {
    if (const std::optional<std::string> marker = read_marker(path)) {
      const std::string start = marker_start(name);
      if (!marker->starts_with(start)) refuse(path, "another buffer is there");
      const auto mode = static_cast<int>(std::strtol(marker->c_str() + start.size(), nullptr, 10));
      return mode < 0 ? -1 : mode & ALLPERMS;
    }
    struct stat found {};
    if (lstat(path.c_str(), &found) != 0) {
      if (errno != ENOENT || access(parent_path(path).c_str(), W_OK | X_OK) != 0)
        refuse(path, error_text(errno));
      return -1;
    }
    std::error_code error;
    if (S_ISDIR(found.st_mode) && std::filesystem::is_empty(path, error))
      return static_cast<int>(found.st_mode & ALLPERMS);
    fault = !S_ISDIR(found.st_mode) ? "it is not a directory" : error ? error.message() : "it is not empty";
  }
  refuse(path, fault);
}

void make_mount_directory(const Record& record) {
  for (int round = 0; round < kMaxRounds; ++round) {
    if (mkdir(record.mount.c_str(), 0700) != 0 && errno != EEXIST) refuse(record.mount, error_text(errno));
    if (claim(record.mount, S_IFDIR)) return;
  }
  throw Failure(read_marker(record.mount) ? "a node that shares the mount path does without it"
                                          : "the mount path is no longer a directory");
}

void make_mount_marker(const Record& record, const std::string& name) {
  const std::string& path = record.mount;
  own_claim.close();
  std::string fault = "something else is there";
  for (int round = 0; round < kMaxRounds; ++round) {
    if (const Descriptor entry = open_entry(path); entry && is_at(entry, path, S_IFDIR)) {
      // To remove it would detach the other's mount.
      if (!take_lock(entry, LOCK_EX)) {
        fault = "a node that shares the path has a buffer mounted there";
        continue;
      }
      if (rmdir(path.c_str()) != 0 && errno != ENOENT && errno != ENOTDIR)
        refuse(path, "without FUSE a file has to take the directory's place: " + error_text(errno));
    }
    if (!read_marker(path))
      publish_marker(path, fmt::format("{}{}\n", marker_start(name), record.mount_mode));
    if (read_marker(path) && claim(path, S_IFREG)) return;
  }
  refuse(path, fault);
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
  if (is_at(own_claim, record.mount, S_IFDIR) || is_at(own_claim, record.mount, S_IFREG)) own_claim.close();
  const bool is_marked = read_marker(record.mount).has_value();
  const Descriptor entry = open_entry(record.mount);
  const bool is_absent = !entry && errno == ENOENT;
  if (entry && (is_marked || record.mount_mode < 0)) {
    if (!is_marked && is_on_network(entry)) return;
    if (!take_lock(entry, LOCK_EX) || !is_at(entry, record.mount, is_marked ? S_IFREG : S_IFDIR)) return;
  }
  if (!is_absent && is_marked) unlink(path);
  if (!is_absent && !is_marked && record.mount_mode < 0) rmdir(path);
  if (record.mount_mode >= 0 && mkdir(path, 0700) == 0) chmod(path, record.mount_mode);
}

}  // namespace headpond::services
