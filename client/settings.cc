#include "client/settings.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <atomic>

#include "client/open_file.h"
#include "client/text.h"
#include "fs/bridge.h"
#include "fs/file.h"

namespace headpond::client {
namespace {

// getenv cannot be used before libc's own constructor has run.
std::string_view find_variable(char** environment, std::string_view name) {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const char* entry = *environment;
    if (entry[0] == name[0] && std::strncmp(entry, name.data(), name.size()) == 0 &&
        entry[name.size()] == '=')
      return entry + name.size() + 1;
  }
  return "";
}

// As the command reads its settings.
bool is_true(std::string_view word) {
  constexpr std::string_view kBlanks = " \t\r\n";
  word.remove_prefix(std::min(word.find_first_not_of(kBlanks), word.size()));
  word.remove_suffix(word.size() - (word.find_last_not_of(kBlanks) + 1));
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return std::ranges::any_of(
      std::array<std::string_view, 4>{"1", "true", "yes", "on"},
      [&](std::string_view truth) { return std::ranges::equal(word, truth, {}, lower); });
}

bool usable(std::string_view path) {
  return path.size() > 1 && path.size() < fs::kMaxPathBytes && path[0] == '/';
}

bool examine_mount() {
  // Cached attributes will do, and spare the daemon a request for each new process.
  struct statx found {};
  const long result = raw_syscall(SYS_statx, AT_FDCWD, settings.mount_path, AT_STATX_DONT_SYNC,
                                  STATX_TYPE | STATX_INO, &found);
  if (result == 0) {
    settings.mounted = S_ISDIR(found.stx_mode);
    settings.mount_device = makedev(found.stx_dev_major, found.stx_dev_minor);
    settings.mount_inode = found.stx_ino;
    return true;
  }
  struct stat plain {};
  if (raw_syscall(SYS_stat, settings.mount_path, &plain) != 0) return false;
  settings.mounted = S_ISDIR(plain.st_mode);
  settings.mount_device = plain.st_dev;
  settings.mount_inode = plain.st_ino;
  return true;
}

}  // namespace

bool read_settings(char** environment) {
  std::string_view mount = find_variable(environment, fs::kDirectoryVariable);
  const std::string_view state = find_variable(environment, fs::kStateVariable);
  while (mount.ends_with('/')) mount.remove_suffix(1);
  if (!usable(mount) || !usable(state)) return false;
  std::memcpy(settings.mount_path, mount.data(), mount.size());
  settings.mount_bytes = mount.size();
  std::memcpy(settings.state_path, state.data(), state.size());
  settings.wants_gate = !is_true(find_variable(environment, "HEADPOND_NO_GATE"));
  return examine_mount();
}

void complain(std::initializer_list<std::string_view> parts) {
  Text<1024> line("headpond: ");
  for (const std::string_view part : parts) line.add(part);
  line.add("\n");
  const iovec text{const_cast<char*>(line.c_str()), line.view().size()};
  if (raw_syscall(SYS_writev, STDERR_FILENO, &text, 1) != -EBADF || self.frame == nullptr || !self.connected)
    return;
  // Standard error may be a buffer file.
  with_description(STDERR_FILENO, [&](fs::Description description) {
    return as_result(fs::write(self.session, description, {&text, 1}, fs::kSharedOffset));
  });
}

void complain_of_no_hook(const char* reason, char** environment) {
  const std::string_view quiet = find_variable(environment, "HEADPOND_QUIET_FALLBACK");
  if (settings.mounted && is_true(quiet)) return;
  if (quiet == "0") *const_cast<char*>(quiet.data()) = '1';  // For this program's children.
  complain({"cannot hook this program's system calls: ", reason, "\n          ",
            settings.mounted ? "It reaches the buffer through FUSE, which is slower."
                             : "It cannot reach the buffer. Start the buffer with FUSE."});
}

void complain_of_no_fuse(std::string_view what) {
  static constinit std::atomic<bool> said{false};
  if (said.exchange(true, std::memory_order_relaxed)) return;
  complain({what, " needs FUSE, and the buffer at ", settings.mount(),
            " runs without it\n          Keep that file outside the buffer, or start the buffer with FUSE "
            "(see headpond doctor)."});
}

}  // namespace headpond::client
