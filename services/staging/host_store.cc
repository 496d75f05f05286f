#include "services/staging/host_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include <cstdio>
#include <filesystem>

#include "services/base/descriptor.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

int number(Store::Handle handle) { return static_cast<int>(handle); }
Status status_of(long result) { return result < 0 ? errno : 0; }

template <typename T>
Result<T> result_of(long result) {
  if (result < 0) return fs::Error{errno};
  return static_cast<T>(result);
}

// Asks for the size, then for the bytes.
template <typename Call>
Status read_sized(std::string& bytes, const Call& call) {
  ssize_t size = call(nullptr, 0);
  bytes.resize(std::max<ssize_t>(size, 0));
  if (size > 0) size = call(bytes.data(), bytes.size());
  if (size < 0) return errno;
  bytes.resize(size);
  return 0;
}

}  // namespace

Status HostStore::resolve(std::string& path) {
  if (!is_off_limits(path)) path = canonical_path(path);
  return 0;
}

bool HostStore::is_off_limits(const std::string& path) { return is_within(path, mount_path_); }

Result<Store::Handle> HostStore::open_path(const std::string& path, bool make) {
  std::error_code error;
  if (make) std::filesystem::create_directories(path, error);
  if (error) return fs::Error{error.value()};
  const Result<Handle> readable = open(Handle{AT_FDCWD}, path, O_RDONLY | O_DIRECTORY, 0);
  return readable.error() == EACCES ? open(Handle{AT_FDCWD}, path, O_PATH | O_DIRECTORY, 0) : readable;
}

Result<Store::Handle> HostStore::open(Handle directory, const std::string& name, int flags, mode_t mode) {
  flags |= O_CLOEXEC | O_NOFOLLOW | O_NOCTTY;
  return result_of<Handle>(
      uninterrupted([&] { return openat(number(directory), name.c_str(), flags, mode); }));
}

Status HostStore::close(Handle handle) { return status_of(::close(number(handle))); }

Status HostStore::stat(Handle handle, const std::string& name, struct stat& result) {
  return status_of(fstatat(number(handle), name.c_str(), &result, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
}

Status HostStore::version(Handle handle, const std::string& name, bool /*find_writer*/, Version& result) {
  const Status status = stat(handle, name, result.attributes);
  result.identity = result.attributes.st_ino;
  return status;
}

Status HostStore::set_owner(Handle handle, const std::string& name, uid_t uid, gid_t gid) {
  return status_of(fchownat(number(handle), name.c_str(), uid, gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
}

Status HostStore::set_mode(Handle handle, const std::string& name, mode_t mode) {
  return status_of(name.empty() ? fchmod(number(handle), mode)
                                : fchmodat(number(handle), name.c_str(), mode, AT_SYMLINK_NOFOLLOW));
}

Status HostStore::set_times(Handle handle, const std::string& name, timespec accessed, timespec modified) {
  const timespec times[] = {accessed, modified};
  return status_of(name.empty() ? futimens(number(handle), times)
                                : utimensat(number(handle), name.c_str(), times, AT_SYMLINK_NOFOLLOW));
}

Status HostStore::get_attributes(Handle handle, std::vector<Attribute>& attributes) {
  std::string names;
  const Status listed =
      read_sized(names, [&](char* bytes, size_t size) { return flistxattr(number(handle), bytes, size); });
  if (listed != 0) return listed == ENOTSUP ? 0 : listed;
  for (const std::string& name : split(names, std::string_view("\0", 1))) {
    std::string value;
    const Status status = get_attribute(handle, name, value);
    if (status == 0) attributes.push_back({name, std::move(value)});
    if (status != 0 && status != ENODATA && name.starts_with("user.")) return status;
  }
  return 0;
}

Status HostStore::get_attribute(Handle handle, const std::string& key, std::string& value) {
  return read_sized(
      value, [&](char* bytes, size_t size) { return fgetxattr(number(handle), key.c_str(), bytes, size); });
}

Status HostStore::set_attribute(Handle handle, const Attribute& attribute) {
  const auto& [name, value] = attribute;
  return status_of(fsetxattr(number(handle), name.c_str(), value.data(), value.size(), 0));
}

Status HostStore::list(Handle directory, std::vector<Entry>& entries) {
  entries.clear();
  alignas(dirent64) char buffer[32768];
  const ssize_t size = getdents64(number(directory), buffer, sizeof buffer);
  if (size < 0) return errno;
  for (ssize_t at = 0; at < size;) {
    const auto* entry = reinterpret_cast<const dirent64*>(buffer + at);
    entries.push_back({entry->d_name, entry->d_type});
    at += entry->d_reclen;
  }
  return 0;
}

Status HostStore::read_link(Handle directory, const std::string& name, std::string& target) {
  char buffer[PATH_MAX];
  const ssize_t size = readlinkat(number(directory), name.c_str(), buffer, sizeof buffer);
  if (size < 0) return errno;
  target.assign(buffer, size);
  return 0;
}

Status HostStore::make_node(Handle directory, const std::string& name, mode_t mode, dev_t device) {
  return status_of(S_ISDIR(mode) ? mkdirat(number(directory), name.c_str(), mode & ALLPERMS)
                                 : mknodat(number(directory), name.c_str(), mode, device));
}

Status HostStore::make_symlink(Handle directory, const std::string& name, const std::string& target) {
  return status_of(symlinkat(target.c_str(), number(directory), name.c_str()));
}

Status HostStore::link(Handle from, const std::string& path, Handle directory, const std::string& name) {
  return status_of(linkat(number(from), path.c_str(), number(directory), name.c_str(), 0));
}

Status HostStore::rename(Handle directory, const std::string& from, const std::string& to, unsigned flags) {
  return status_of(renameat2(number(directory), from.c_str(), number(directory), to.c_str(), flags));
}

Status HostStore::unlink(Handle directory, const std::string& name) {
  return status_of(unlinkat(number(directory), name.c_str(), 0));
}

Status HostStore::remove_directory(Handle directory, const std::string& name) {
  return status_of(unlinkat(number(directory), name.c_str(), AT_REMOVEDIR));
}

Result<Store::Range> HostStore::find_data(Handle file, uint64_t offset) {
  const off_t start = lseek(number(file), static_cast<off_t>(offset), SEEK_DATA);
  const off_t end = start < 0 ? start : lseek(number(file), start, SEEK_HOLE);
  if (end >= 0) return Range{static_cast<uint64_t>(start), static_cast<uint64_t>(end)};
  if (errno == EINVAL || errno == ENOTSUP) return Range{offset, UINT64_MAX};
  return fs::Error{errno};
}

Result<size_t> HostStore::read(Handle file, std::span<char> buffer, uint64_t offset) {
  return result_of<size_t>(
      uninterrupted([&] { return pread(number(file), buffer.data(), buffer.size(), offset); }));
}

Result<size_t> HostStore::write(Handle file, std::span<const char> bytes, uint64_t offset) {
  return result_of<size_t>(
      uninterrupted([&] { return pwrite(number(file), bytes.data(), bytes.size(), offset); }));
}

Status HostStore::truncate(Handle file, uint64_t size) { return status_of(ftruncate(number(file), size)); }

// Linux's NFS client rounds a write out to the page that it has cached, unless the file has a lock on a
// range.
void HostStore::expect_neighbours(Handle file) {
  const struct flock first_byte = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = 1};
  fcntl(number(file), F_OFD_SETLK, &first_byte);
}

void HostStore::start_sync(Handle file, Range range) {
  sync_file_range(number(file), range.start, range.end - range.start, SYNC_FILE_RANGE_WRITE);
}

void HostStore::drop_cache(Handle file) { posix_fadvise(number(file), 0, 0, POSIX_FADV_DONTNEED); }

Status HostStore::write_back(Handle file, Range range) {
  const auto length = static_cast<off_t>(range.end - range.start);
  const Status status = status_of(
      sync_file_range(number(file), range.start, length,
                      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER));
  posix_fadvise(number(file), range.start, length, POSIX_FADV_DONTNEED);
  return status == ENOSYS || status == EINVAL || status == ENOTSUP ? 0 : status;
}

Status HostStore::sync(Handle handle) {
  const Status status = status_of(fsync(number(handle)));
  // Some file systems cannot sync a directory, and nothing can sync one that may not be read.
  return status == EINVAL || status == EBADF ? 0 : status;
}

// On network file systems syncfs may not reach the server, or may wait for every other job on the node.
bool HostStore::can_sync_all(Handle handle) {
  struct statfs found {};
  if (fstatfs(number(handle), &found) != 0 || (fcntl(number(handle), F_GETFL) & O_PATH) != 0) return false;
  const auto type = static_cast<uint32_t>(found.f_type);
  return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
         type == TMPFS_MAGIC;
}

Status HostStore::sync_all(Handle handle) { return status_of(syncfs(number(handle))); }

}  // namespace headpond::services
