#include "client/stand_in.h"

#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "client/open_file.h"
#include "client/settings.h"
#include "fs/bridge.h"
#include "fs/description.h"

namespace headpond::client {
namespace {

// The signal for asynchronous I/O, which regular files never send, is a mark that stays with an open file.
constexpr int kLentMark = 61;

constexpr int kKernelFlags = O_ACCMODE | O_APPEND | O_NONBLOCK | O_PATH;

// Names the buffer too, since a program may inherit labels from another.
Text<64> label_prefix() {
  Text<64> prefix(".headpond-");
  prefix.add(XXH32(settings.mount_path, settings.mount_bytes, 0), 16).add("-");
  return prefix;
}

long open_label_in(std::string_view directory, fs::Description description) {
  constexpr uint64_t kAttempts = 100;  // Other processes may be labelling the same description.
  for (uint64_t attempt = 0; attempt < kAttempts; ++attempt) {
    Text<512> path(directory, "/", label_prefix().view());
    path.add(static_cast<uint64_t>(description), 16).add("-").add(attempt);
    if (path.overflowed()) return -ENAMETOOLONG;
    const long made = raw_syscall(SYS_mkdir, path.c_str(), S_IRWXU);
    if (made == -EEXIST) continue;
    if (made != 0) return made;
    if ((context().umask.load(std::memory_order_relaxed) & S_IRWXU) != 0)
      raw_syscall(SYS_chmod, path.c_str(), S_IRWXU);
    const long label = open_briefly(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    raw_syscall(SYS_rmdir, path.c_str());
    return label;
  }
  return -EEXIST;
}

fs::Status swap_in(int replacement, int number, Entry& entry, StandIn stand_in) {
  const long result = raw_syscall(SYS_dup3, replacement, number, entry.close_on_exec ? O_CLOEXEC : 0);
  if (result < 0) return static_cast<fs::Status>(-result);
  entry.stand_in = stand_in;
  return 0;
}

// The daemon takes the kernel's offset to equal the shared one, so go again if another process moved that.
fs::Status put_behind(int number, fs::Description description) {
  constexpr int kAttempts = 8;
  for (int attempt = 1;; ++attempt) {
    const uint64_t offset = fs::offset_of(self.session, description);
    raw_syscall(SYS_lseek, number, offset, SEEK_SET);
    const long result = raw_syscall(SYS_ioctl, number, fs::kSetDescription, &description);
    if (result != 0 || attempt == kAttempts || offset == fs::offset_of(self.session, description))
      return static_cast<fs::Status>(-result);
  }
}

KernelFile open_through_mount(fs::Description description) {
  PathText path;
  const bool is_directory = S_ISDIR(fs::type_of(self.session, description));
  if (add_mount_path(path, fs::node_of(self.session, description), is_directory) != 0) path.clear();
  return {path.c_str(), (fs::flags_of(self.session, description) & kKernelFlags) | O_NOFOLLOW};
}

}  // namespace

long open_placeholder() {
  constexpr int kFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
  const long number = raw_syscall(SYS_open, "/proc", kFlags);
  return number >= 0 || number == -EMFILE ? number : open_label(fs::Description::kNone);
}

long open_label(fs::Description description) {
  const long label = open_label_in(directory_part(settings.state_path), description);
  return label >= 0 || label == -EMFILE ? label : open_label_in("/tmp", description);
}

std::optional<fs::Description> read_label(std::string_view link) {
  std::string_view name = last_component(link);
  if (!name.starts_with(".headpond-") || !take_prefix(name, label_prefix().view())) return std::nullopt;
  const auto value = take_number<uint64_t>(name, 16);
  if (!value || *value == 0) return std::nullopt;
  return fs::Description{*value};
}

fs::Status put_label(int number, Entry& entry) {
  const long label = open_label(entry.description);
  if (label < 0) return static_cast<fs::Status>(-label);
  const fs::Status status = swap_in(static_cast<int>(label), number, entry, StandIn::kLabel);
  raw_syscall(SYS_close, label);
  return status;
}

fs::Status add_mount_path(PathText& path, fs::Node node, bool is_directory) {
  path.add(settings.mount());
  if (is_directory) {
    char buffer[fs::kMaxPathBytes];
    const auto found = fs::path_of(self.session, node, buffer);
    if (!found) return found.error();
    if (found->deleted) return ENOENT;
    path.add(found->text);
  } else {
    path.add("/").add(fs::kNodeNamePrefix).add(static_cast<uint64_t>(node), 16);
  }
  return path.overflowed() ? ENAMETOOLONG : 0;
}

fs::Status put_mount_file(int number, Entry& entry) {
  const fs::Description description = entry.description;
  const int flags = fs::flags_of(self.session, description) & kKernelFlags;
  if (entry.stand_in == StandIn::kMountFile) {
    const long offset = raw_syscall(SYS_lseek, number, 0, SEEK_CUR);
    const bool in_step = offset == static_cast<long>(fs::offset_of(self.session, description));
    return in_step || (flags & O_PATH) != 0 ? 0 : put_behind(number, description);
  }
  const KernelFile file = open_through_mount(description);
  if (!file) return -file.number();
  if ((flags & O_PATH) == 0) {
    if (const fs::Status status = put_behind(file.number(), description)) return status;
    raw_syscall(SYS_fcntl, file.number(), F_SETSIG, kLentMark);
  }
  return swap_in(file.number(), number, entry, StandIn::kMountFile);
}

void put_twin(int number, Entry& entry) {
  if (entry.stand_in == StandIn::kMountFile || entry.stand_in == StandIn::kTwin) return;
  if (const KernelFile file = open_through_mount(entry.description))
    swap_in(file.number(), number, entry, StandIn::kTwin);
}

void adopt(int number, const Entry& entry) {
  if (connect() != 0) return;
  DescriptorTable& table = descriptors();
  const Locked locked(table.mutex());
  if (!table.knows(number) && table.make_room(number) &&
      fs::retain(self.session, entry.description, process.holder) == 0)
    table.put(number, entry);
}

long lend_to_kernel(int number) {
  if (const fs::Status status = connect()) return as_result(status);
  DescriptorTable& table = descriptors();
  const Locked locked(table.mutex());
  Entry* entry = table.find(number);
  if (entry == nullptr) return table.knows(number) ? -EBADF : 0;
  return as_result(put_mount_file(number, *entry));
}

std::optional<fs::Description> description_behind(int number) {
  fs::Description description{};
  if (raw_syscall(SYS_ioctl, number, fs::kGetDescription, &description) != 0) return std::nullopt;
  return description;
}

bool was_lent(int number) { return raw_syscall(SYS_fcntl, number, F_GETSIG) == kLentMark; }

}  // namespace headpond::client
