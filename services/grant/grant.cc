#include "services/grant/grant.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include "fs/pool_device.h"
#include "kmod/uapi.h"
#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/grant/whole_device.h"

namespace headpond::services {
namespace {

constexpr const char* kControlPath = "/dev/" HEADPOND_CONTROL_NODE;
constexpr std::chrono::milliseconds kPollInterval{20};
constexpr std::chrono::seconds kPatienceWithPins{5};

class Controller {
 public:
  Controller() : control_(open(kControlPath, O_RDWR | O_CLOEXEC)) {
    if (!control_ && (errno == ENOENT || errno == ENODEV || errno == ENXIO)) {
      throw Failure("this needs Headpond's kernel module, which is not loaded\nRun: modprobe headpond");
    }
    const int version = control_ ? ioctl(control_.get(), HEADPOND_GET_VERSION) : -1;
    if (version < 0 && (errno == EACCES || errno == EPERM)) throw Failure("only root can manage grants");
    if (version < 0) fail_with_errno(std::string("cannot use ") + kControlPath);
    if (version != HEADPOND_CONTROLLER_VERSION) {
      throw Failure(
          fmt::format("the kernel module's interface has version {}, and this Headpond's has {}\n"
                      "Load the module that came with this release.",
                      version, HEADPOND_CONTROLLER_VERSION));
    }
  }

  // Returns the error, or 0.
  template <typename Argument>
  int call(unsigned long request, Argument& argument) const {
    return uninterrupted([&] { return ioctl(control_.get(), request, &argument); }) == 0 ? 0 : errno;
  }

  template <typename Item>
  std::vector<Item> all(unsigned long request) const {
    std::vector<Item> items;
    int error = 0;
    for (Item item{}; (error = call(request, item)) == 0; ++item.index) items.push_back(item);
    if (error != ENOENT) fail_with_errno("cannot ask the kernel module", error);
    return items;
  }

  std::optional<headpond_space> space(dev_t device) const {
    for (const headpond_space& space : all<headpond_space>(HEADPOND_NEXT_DEVICE)) {
      if (space.device == device) return space;
    }
    return std::nullopt;
  }

 private:
  Descriptor control_;
};

std::string path_of(dev_t device) {
  std::error_code error;
  return "/dev/" + std::filesystem::canonical(fs::sysfs_directory(device), error).filename().string();
}

DeviceSpace describe(const headpond_space& space) {
  return {path_of(space.device), space.bytes, space.free_bytes, space.wiping_bytes, space.pinned_bytes};
}

Grant describe(const headpond_grant& grant) {
  const headpond_grantee& given = grant.grantee;
  Grantee grantee{.writable = (given.access & HEADPOND_WRITABLE) != 0};
  if ((given.access & HEADPOND_FOR_USER) != 0) grantee.user = given.user;
  if ((given.access & HEADPOND_FOR_GROUP) != 0) grantee.group = given.group;
  return {.name = grant.name,
          .device = path_of(grant.device),
          .bytes = grant.bytes,
          .extents = grant.extents,
          .persistent = (grant.flags & HEADPOND_PERSISTENT) != 0,
          .grantee = grantee,
          .lease_seconds = grant.lease_seconds,
          .opens = grant.opens};
}

struct stat examine_device(const std::string& path) {
  struct stat found {};
  if (stat(path.c_str(), &found) != 0) fail_with_errno("cannot use " + shell_quote(path));
  if (!fs::examine_dax_device(found)) {
    throw Failure(shell_quote(path) +
                  " is not a DAX device\nMake one with: ndctl create-namespace -m devdax");
  }
  return found;
}

void require_private(const std::string& path) {
  const struct stat found = examine_device(path);
  if (found.st_uid == 0 && (found.st_mode & (S_IRWXG | S_IRWXO)) == 0) return;
  throw Failure(
      fmt::format("cannot attach {0}: whoever can open it would reach every grant\n"
                  "Run: chown root {0} && chmod 600 {0}",
                  shell_quote(path)));
}

headpond_grant request_for(const std::string& name, uint64_t lease_seconds = 0) {
  const auto is_allowed = [](unsigned char letter) {
    return (letter < 0x80 && std::isalnum(letter) != 0) || letter == '.' || letter == '_' || letter == '-';
  };
  if (name.empty() || name.size() >= HEADPOND_NAME_BYTES || name[0] == '.' ||
      !std::ranges::all_of(name, is_allowed)) {
    throw Failure(
        fmt::format("{} cannot be a grant's name\nUse up to {} letters, digits and . _ -, and do not "
                    "start with a dot.",
                    shell_quote(name), HEADPOND_NAME_BYTES - 1),
        kExitUsage);
  }
  if (lease_seconds > HEADPOND_MAX_LEASE_SECONDS)
    throw Failure(fmt::format("a lease lasts {} seconds at most", HEADPOND_MAX_LEASE_SECONDS), kExitUsage);
  headpond_grant request{.lease_seconds = static_cast<uint32_t>(lease_seconds)};
  name.copy(request.name, name.size());
  return request;
}

[[noreturn]] void fail_to(const std::string& verb, const std::string& name, int error) {
  if (error != ENOENT) fail_with_errno(fmt::format("cannot {} the grant {}", verb, name), error);
  throw Failure(
      fmt::format("there is no grant {}\nAfter a reboot, first run: headpond grant attach DEVICE", name));
}

std::string why_not_attached(int error) {
  switch (error) {
    case EMEDIUMTYPE:
      return "it holds something else, and was left as it is\nTo give its contents up, add --erase to: "
             "headpond grant attach";
    case EPROTONOSUPPORT:
      return "its table of grants has a newer format, and was left as it is\nLoad a newer kernel module.";
    case EUCLEAN:
      return "its table of grants is damaged, and was left as it is\nTo give its contents up, add --erase "
             "to: "
             "headpond grant attach";
    case EALREADY: return "it is attached, so nothing was erased\nFirst run: headpond grant detach";
    case EEXIST: return "one of its grants has the name of another device's\nRelease that one first.";
    case ENODEV: return "it is not one range of memory, under the device_dax driver";
    case ENOSPC: return "it is too small for a table and a grant";
    default: return error_text(error);
  }
}

headpond_space attach(const Controller& controller, const std::string& path, bool erase) {
  const struct stat found = examine_device(path);
  if (const auto known = controller.space(found.st_rdev); known && !erase) return *known;
  const std::string cannot = "cannot attach " + shell_quote(path);
  require_private(path);
  const bool has_leftovers = whole_device::surrender(path);
  const Descriptor device(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!device) fail_with_errno(cannot);
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = 1};
  if (fcntl(device.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
    throw Failure(cannot + ": it is a running buffer's pool\nStop that buffer first.");
  headpond_attach request{.descriptor = device.get(),
                          .flags = erase || has_leftovers ? HEADPOND_ERASE : 0,
                          .bytes = fs::examine_dax_device(found).value_or(fs::DaxDevice{}).bytes};
  const int error = controller.call(HEADPOND_ATTACH, request);
  if (error != 0 && (error != EALREADY || erase)) throw Failure(cannot + ": " + why_not_attached(error));
  if (const auto space = controller.space(found.st_rdev)) return *space;
  throw Failure(cannot + ": it was detached meanwhile");
}

[[noreturn]] void fail_for_room(const std::string& name, uint64_t bytes, const headpond_space& space) {
  std::string message = fmt::format("cannot set aside {} for {}: {} has {} free", format_size(bytes), name,
                                    path_of(space.device),
                                    format_size(space.free_bytes + space.wiping_bytes - space.pinned_bytes));
  if (space.pinned_bytes != 0) {
    message += fmt::format(", and {} that a former holder's I/O or pipe still refers to",
                           format_size(space.pinned_bytes));
  }
  throw Failure(message + "\nAsk for less, or release a grant (see: headpond grant list).");
}

}  // namespace

bool controller_is_loaded() {
  struct stat found {};
  return stat(kControlPath, &found) == 0 && S_ISCHR(found.st_mode);
}

bool is_dax_device(const std::string& path) {
  struct stat found {};
  return stat(path.c_str(), &found) == 0 && fs::examine_dax_device(found);
}

std::string grant_path(const std::string& name) { return "/dev/" HEADPOND_GRANT_DIRECTORY "/" + name; }

DeviceSpace attach_device(const std::string& device, bool erase) {
  if (controller_is_loaded()) return describe(attach(Controller(), device, erase));
  require_private(device);
  return whole_device::attach(device, erase);
}

void detach_device(const std::string& device) {
  const Controller controller;
  headpond_space request{.device = static_cast<uint32_t>(examine_device(device).st_rdev)};
  const int error = controller.call(HEADPOND_DETACH, request);
  if (error == EBUSY) {
    throw Failure(
        fmt::format("cannot detach {}: it has a grant that is open, or is not persistent\n"
                    "Revoke or release those (see: headpond grant list).",
                    shell_quote(device)));
  }
  if (error != 0 && error != ENXIO) fail_with_errno("cannot detach " + shell_quote(device), error);
}

std::vector<DeviceSpace> list_devices() {
  std::vector<DeviceSpace> devices = whole_device::devices();
  if (!controller_is_loaded()) return devices;
  for (const auto& space : Controller().all<headpond_space>(HEADPOND_NEXT_DEVICE))
    devices.push_back(describe(space));
  return devices;
}

void make_grant(const std::string& device, const std::string& name, uint64_t bytes, bool persistent) {
  headpond_grant request = request_for(name);
  if (bytes == 0) throw Failure("a grant cannot be empty\nGive it a size.", kExitUsage);
  if (!controller_is_loaded()) {
    require_private(device);
    return whole_device::make(device, name, bytes, persistent);
  }
  const Controller controller;
  headpond_space space = attach(controller, device, false);
  if (bytes > space.bytes) fail_for_room(name, bytes, space);
  request.bytes = (bytes + HEADPOND_CHUNK_BYTES - 1) / HEADPOND_CHUNK_BYTES * HEADPOND_CHUNK_BYTES;
  request.device = space.device;
  request.flags = persistent ? HEADPOND_PERSISTENT : 0;

  // Wiping ends by itself, however long it takes. A pin need not.
  auto deadline = std::chrono::steady_clock::now() + kPatienceWithPins;
  int error = 0;
  while ((error = controller.call(HEADPOND_MAKE, request)) == EAGAIN || error == ENOSPC) {
    space = controller.space(space.device).value_or(space);
    const auto now = std::chrono::steady_clock::now();
    if (space.free_bytes + space.wiping_bytes - space.pinned_bytes >= request.bytes)
      deadline = now + kPatienceWithPins;
    if (error == ENOSPC || now > deadline) fail_for_room(name, request.bytes, space);
    std::this_thread::sleep_for(kPollInterval);
  }
  if (error == EEXIST)
    throw Failure("the grant " + name + " exists already\nRelease it, or use another name.");
  if (error == EDQUOT) {
    throw Failure(
        fmt::format("cannot make the grant {}: there can be {} persistent grants on a device, and {} in "
                    "all\nRelease some (see: headpond grant list).",
                    name, HEADPOND_MAX_PERSISTENT, HEADPOND_MAX_GRANTS));
  }
  if (error != 0) fail_to("make", name, error);
}

void give_grant(const std::string& name, const Grantee& grantee, uint64_t lease_seconds) {
  headpond_grant request = request_for(name, lease_seconds);
  if (lease_seconds == 0 && whole_device::give(name, grantee)) return;
  if (lease_seconds == 0 && !controller_is_loaded()) fail_to("hand over", name, ENOENT);
  request.grantee = {.access = (grantee.user ? HEADPOND_FOR_USER : 0) |
                               (grantee.group ? HEADPOND_FOR_GROUP : 0) |
                               (grantee.writable ? HEADPOND_WRITABLE : 0),
                     .user = grantee.user.value_or(0),
                     .group = grantee.group.value_or(0)};
  const Controller controller;
  const auto deadline = std::chrono::steady_clock::now() + kPatienceWithPins;
  int error = 0;
  while ((error = controller.call(HEADPOND_GIVE, request)) == EBUSY) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw Failure("cannot hand over the grant " + name +
                    ": a former holder's I/O or pipe still refers to it\n"
                    "It is revoked, and its contents are kept. End that holder's processes, and try again.");
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  if (error != 0) fail_to("hand over", name, error);
}

void renew_grant(const std::string& name, uint64_t lease_seconds) {
  headpond_grant request = request_for(name, lease_seconds);
  const int error = Controller().call(HEADPOND_RENEW, request);
  if (error == ETIME) {
    throw Failure(fmt::format(
        "nobody holds the grant {0}: it was revoked, or its lease ran out\nRun: headpond grant give {0}",
        name));
  }
  if (error != 0) fail_to("renew", name, error);
}

bool release_grant(const std::string& name) {
  headpond_grant request = request_for(name);
  if (whole_device::release(name)) return true;
  if (!controller_is_loaded()) return false;
  const int error = Controller().call(HEADPOND_RELEASE, request);
  if (error != 0 && error != ENOENT) fail_to("release", name, error);
  return error == 0;
}

std::vector<Grant> list_grants() {
  std::vector<Grant> grants = whole_device::grants();
  if (!controller_is_loaded()) return grants;
  for (const auto& grant : Controller().all<headpond_grant>(HEADPOND_NEXT_GRANT))
    grants.push_back(describe(grant));
  std::ranges::sort(grants, {}, &Grant::name);
  return grants;
}

std::optional<Grant> find_grant(const std::string& name) {
  for (Grant& grant : list_grants()) {
    if (grant.name == name) return std::move(grant);
  }
  return std::nullopt;
}

}  // namespace headpond::services
