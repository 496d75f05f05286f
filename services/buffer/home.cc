#include "services/buffer/home.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <filesystem>

#include "fs/staging_bridge.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/protocol.h"

namespace headpond::services {
namespace {

constexpr const char* kRuntimeVariable = "HEADPOND_RUNTIME_DIR";
constexpr size_t kMaxNameLength = 64;

// Anyone can make a name in /tmp or /dev/shm, so one that is there already proves nothing.
void ensure_own_directory(const std::string& path, mode_t mode, const char* way_out) {
  if (mkdir(path.c_str(), mode) == 0) {
    chmod(path.c_str(), mode);
  } else if (errno != EEXIST) {
    throw Failure(fmt::format("cannot make {}: {}\n{}", shell_quote(path), error_text(errno), way_out));
  }
  struct stat found {};
  if (lstat(path.c_str(), &found) != 0) fail_with_errno("cannot use " + shell_quote(path));
  const char* fault = !S_ISDIR(found.st_mode)                      ? "is not a directory"
                      : found.st_uid != geteuid()                  ? "belongs to another user"
                      : (found.st_mode & (S_IWGRP | S_IWOTH)) != 0 ? "can be written by other users"
                                                                   : nullptr;
  if (fault != nullptr) throw Failure(fmt::format("{} {}\n{}", shell_quote(path), fault, way_out));
}

Descriptor open_lock_file(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file) fail_with_errno("cannot open " + shell_quote(path));
  return file;
}

void replace_file(const std::string& path, const std::string& bytes) {
  const std::string draft = path + ".new";
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  errno = file ? ENOSPC : errno;  // For a short write, which sets none.
  if (!file || write(file.get(), bytes.data(), bytes.size()) != static_cast<ssize_t>(bytes.size()) ||
      rename(draft.c_str(), path.c_str()) != 0) {
    fail_with_errno("cannot write in " + shell_quote(parent_path(path)));
  }
}

bool lock_whole(const Descriptor& file, int command, short type) {
  struct flock lock = {.l_type = type, .l_whence = SEEK_SET};
  return uninterrupted([&] { return fcntl(file.get(), command, &lock); }) == 0;
}

// Reaches the socket through a descriptor of its directory, whose path may be too long for an address.
template <typename Call>
int with_address(const std::string& directory, const Call& call) {
  const Descriptor opened(open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!opened) return -1;
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("/proc/self/fd/{}/{}", opened.get(), fs::kControlSocketName)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  return uninterrupted([&] { return call(reinterpret_cast<const sockaddr*>(&address), sizeof address); });
}

}  // namespace

std::string runtime_directory() {
  const std::optional<std::string> chosen = variable(kRuntimeVariable);
  std::string path =
      chosen ? canonical_path(*chosen) : fmt::format("{}/headpond-{}", canonical_path("/dev/shm"), geteuid());
  ensure_own_directory(path, 0700, "Set HEADPOND_RUNTIME_DIR to a private directory of yours on tmpfs.");
  return path;
}

std::string default_mount_path(const std::string& name) {
  const std::string parent = fmt::format("{}/headpond-{}", canonical_path("/tmp"), geteuid());
  // Root's mounts are open to other users, as far as the modes in them allow.
  ensure_own_directory(parent, geteuid() == 0 ? 0711 : 0700, "Choose another place with --mount.");
  const std::string suffix = variable(kRuntimeVariable) ? "-" + digest(runtime_directory(), 4) : "";
  return parent + "/" + name + suffix;
}

Home Home::named(const std::string& name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (name.empty() || name.size() > kMaxNameLength || name[0] == '.' || name[0] == '-' ||
      !std::ranges::all_of(name, allowed)) {
    throw Failure(
        fmt::format("{} cannot be a buffer's name\n"
                    "Use up to {} letters, digits, '_', '-' and '.', with neither of the last two first.",
                    shell_quote(name), kMaxNameLength),
        kExitUsage);
  }
  return Home(runtime_directory() + "/" + name);
}

std::vector<Home> Home::all() {
  std::vector<Home> homes;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(runtime_directory(), error)) {
    if (std::filesystem::exists(entry.path() / "record", error)) homes.emplace_back(entry.path());
  }
  std::ranges::sort(homes, {}, &Home::path);
  return homes;
}

std::string Home::name() const { return base_name(path_); }

std::optional<Record> Home::read_record() const {
  const std::optional<std::string> bytes = read_file(path_ + "/record", kMaxMessageBytes);
  if (!bytes) return std::nullopt;
  return decode<Record>(*bytes);
}

void Home::write_record(const Record& record) const { replace_file(path_ + "/record", encode(record)); }

SavedTransfers Home::read_transfers() const {
  const std::optional<std::string> bytes = read_file(path_ + "/transfers", kMaxMessageBytes);
  return bytes ? decode<SavedTransfers>(*bytes) : SavedTransfers();
}

void Home::write_transfers(const SavedTransfers& transfers) const {
  replace_file(path_ + "/transfers", encode(transfers));
}

Descriptor Home::lock_gate(bool create) const {
  for (;;) {
    if (create && mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST) {
      fail_with_errno("cannot make " + shell_quote(path_));
    }
    Descriptor gate(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!gate && errno != ENOENT) fail_with_errno("cannot open " + shell_quote(path_));
    if (gate) {
      if (uninterrupted([&] { return flock(gate.get(), LOCK_EX); }) != 0) {
        fail_with_errno("cannot lock " + shell_quote(path_));
      }
      struct stat locked {};
      if (fstat(gate.get(), &locked) == 0 && locked.st_nlink > 0) return gate;
    }
    if (!create) return {};
  }
}

bool Home::is_gate_locked() const {
  const Descriptor gate(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return gate && flock(gate.get(), LOCK_SH | LOCK_NB) != 0;
}

Descriptor Home::become_user() const {
  Descriptor users = open_lock_file(path_ + "/users");
  if (!lock_whole(users, F_OFD_SETLKW, F_RDLCK)) fail_with_errno("cannot lock in " + shell_quote(path_));
  return users;
}

bool Home::has_users() const {
  return has_other_users(Descriptor(open((path_ + "/users").c_str(), O_RDWR | O_CLOEXEC)));
}

bool Home::has_other_users(const Descriptor& user) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  // A write lock in the way is that of wait_for_no_users.
  return fcntl(user.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_RDLCK;
}

void Home::wait_for_no_users() const {
  const Descriptor users(open((path_ + "/users").c_str(), O_RDWR | O_CLOEXEC));
  if (users) lock_whole(users, F_OFD_SETLKW, F_WRLCK);
}

Descriptor Home::try_lock_service() const {
  Descriptor service = open_lock_file(path_ + "/service");
  if (!lock_whole(service, F_OFD_SETLK, F_WRLCK)) service.close();
  return service;
}

Descriptor Home::open_service() const {
  return Descriptor(open((path_ + "/service").c_str(), O_RDONLY | O_CLOEXEC));
}

void Home::wait_for_end_of(const Descriptor& service) { lock_whole(service, F_OFD_SETLKW, F_RDLCK); }

Descriptor Home::listen() const {
  Descriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  unlink((path_ + "/" + fs::kControlSocketName).c_str());
  const auto bind_to = [&](const sockaddr* address, socklen_t size) {
    return bind(listener.get(), address, size);
  };
  if (!listener || with_address(path_, bind_to) != 0 || ::listen(listener.get(), SOMAXCONN) != 0) {
    fail_with_errno("cannot make the control socket in " + shell_quote(path_));
  }
  return listener;
}

Descriptor Home::connect() const {
  Descriptor connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!connection) fail_with_errno("cannot make a socket");
  const auto connect_to = [&](const sockaddr* address, socklen_t size) {
    return ::connect(connection.get(), address, size);
  };
  if (with_address(path_, connect_to) != 0) connection.close();
  return connection;
}

void Home::remove() const {
  // A thread of the daemon's that is still at work may add or rename a file meanwhile.
  constexpr int kAttempts = 10;
  std::error_code error;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::filesystem::remove_all(path_, error);
    if (!error) return;
  }
}

}  // namespace headpond::services
