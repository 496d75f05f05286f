#include "services/persistent/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr const char* kRecord = "record";
constexpr const char* kUnfinished = "unfinished";
constexpr const char* kLock = "lock";
constexpr const char* kDraft = "draft";

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool is_ours(const std::string& directory) {
  // In this order, and twice, so that a rename between the two is not missed.
  const std::string record = directory + "/" + kRecord;
  return exists(record) || exists(directory + "/" + kUnfinished) || exists(record);
}

std::vector<std::string> names_in(const std::string& directory) {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(directory, error))
    names.push_back(entry.path().filename());
  return names;
}

void sync_directory(const std::string& path) {
  const Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory || fsync(directory.get()) != 0) fail_with_errno("cannot sync " + shell_quote(path));
}

// A device's users are its custodian's business, and opening one may have effects.
Descriptor open_if_regular(const std::string& path) {
  struct stat found {};
  errno = 0;
  if (lstat(path.c_str(), &found) != 0 || !S_ISREG(found.st_mode)) return {};
  return Descriptor(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
}

// No descriptor if the directory went away meanwhile.
Descriptor take_lock(const std::string& directory) {
  const std::string path = directory + "/" + kLock;
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!lock && errno == ENOENT) return {};
  struct stat found {};
  if (!lock || uninterrupted([&] { return flock(lock.get(), LOCK_EX); }) != 0 ||
      fstat(lock.get(), &found) != 0) {
    fail_with_errno("cannot lock " + shell_quote(path));
  }
  if (found.st_nlink == 0) lock.close();
  return lock;
}

}  // namespace

std::optional<Entry> read_entry(const std::string& directory) {
  const std::string path = directory + "/" + kRecord;
  if (const std::optional<std::string> text = read_file(path)) return decode_entry(*text, path);
  const int error = errno;
  if (error != ENOENT && error != ENOTDIR) fail_with_errno("cannot read " + shell_quote(path), error);
  return std::nullopt;
}

void make_empty_file(const std::string& path) {
  unlink(path.c_str());
  if (!Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)))
    fail_with_errno("cannot make " + shell_quote(path));
}

std::optional<Folder> Folder::lock(const std::string& directory) {
  while (is_ours(directory)) {
    if (Descriptor lock = take_lock(directory)) return Folder(directory, std::move(lock));
  }
  return std::nullopt;
}

Folder Folder::make(const std::string& directory) {
  for (;;) {
    if (mkdir(directory.c_str(), 0755) != 0 && errno != EEXIST)
      fail_with_errno("cannot make " + shell_quote(directory));
    for (const std::string& name : names_in(directory)) {
      if (name == kLock || name == kDraft || is_ours(directory)) continue;
      if (!exists(std::filesystem::path(directory) / name)) continue;  // It was being destroyed.
      throw Failure(shell_quote(directory) + " holds files, and is not a persistent buffer\n" +
                    "Move it away, or choose another name.");
    }
    if (Descriptor lock = take_lock(directory)) {
      chmod(directory.c_str(), 0755);
      sync_directory(parent_path(directory));
      return {directory, std::move(lock)};
    }
  }
}

void Folder::write_file(const std::string& file, const std::string& text, mode_t mode) const {
  const std::string draft = path_of(kDraft);
  make_empty_file(draft);
  const Descriptor opened(open(draft.c_str(), O_WRONLY | O_CLOEXEC));
  errno = opened ? ENOSPC : errno;  // For a short write, which sets none.
  if (!opened || ::write(opened.get(), text.data(), text.size()) != std::ssize(text) ||
      fchmod(opened.get(), mode) != 0 || fsync(opened.get()) != 0) {
    const int error = errno;
    unlink(draft.c_str());
    fail_with_errno("cannot write " + shell_quote(path_of(file)), error);
  }
  rename(kDraft, file);
}

void Folder::rename(const std::string& from, const std::string& to) const {
  if (::rename(path_of(from).c_str(), path_of(to).c_str()) != 0)
    fail_with_errno("cannot write " + shell_quote(path_of(to)));
  sync_directory(path_);
}

void Folder::write(const Entry& entry) const { write_file(kRecord, encode_entry(entry), 0644); }
void Folder::begin(const Entry& entry) const { write_file(kUnfinished, encode_entry(entry), 0644); }
void Folder::finish() const { rename(kUnfinished, kRecord); }
void Folder::abandon() const { rename(kRecord, kUnfinished); }

bool Folder::is_unfinished() const {
  const std::optional<std::string> text = read_file(path_of(kUnfinished));
  if (!text || exists(path_of(kRecord))) return false;
  decode_entry(*text, path_of(kUnfinished));  // Throws for a stranger's file of that name.
  return true;
}

void Folder::empty() const {
  for (const std::string& name : names_in(path_)) {
    std::error_code error;
    if (name != kLock && name != kUnfinished) std::filesystem::remove_all(path_of(name), error);
    if (error) fail_with_errno("cannot remove " + shell_quote(path_of(name)), error.value());
  }
  sync_directory(path_);
}

void Folder::remove() const {
  empty();
  unlink(path_of(kUnfinished).c_str());
  unlink(path_of(kLock).c_str());
  rmdir(path_.c_str());  // Fails if the next buffer of this name has begun.
}

bool Folder::is_pool_attached() const {
  const Descriptor file = open_if_regular(pool());
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return file && fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// The kernel grants a read lease only if nobody can write. Should one open the file during our moment with
// the lease, we get a signal, and SIGURG is ignored by default.
bool Folder::is_pool_writable() const {
  const Descriptor file = open_if_regular(pool());
  if (!file) return errno == EWOULDBLOCK;
  return fcntl(file.get(), F_SETSIG, SIGURG) == 0 && fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0 &&
         errno == EAGAIN;
}

}  // namespace headpond::services
