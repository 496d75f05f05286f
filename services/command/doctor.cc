// `doctor`: what this machine offers, and how to get the rest.
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include <filesystem>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/capacity.h"
#include "services/command/gate.h"
#include "services/command/report.h"
#include "services/command/settings.h"
#include "services/fuse/mount.h"
#include "services/grant/grant.h"
#include "services/net/transport.h"

namespace headpond::services {
namespace {

constexpr int kAdviseCollapse = 25;  // MADV_COLLAPSE, which older headers lack.
constexpr size_t kHugePageBytes = 2 << 20;

Finding memory() {
  Finding finding{"memory", false, "",
                  "Set HEADPOND_RUNTIME_DIR to a private directory on a tmpfs with room."};
  try {
    const std::string directory = runtime_directory();
    struct statfs found {};
    if (statfs(directory.c_str(), &found) != 0 || found.f_type != TMPFS_MAGIC) {
      finding.detail = shell_quote(directory) + " is not on tmpfs";
      return finding;
    }
    const Limit limit = pool_limit(directory);
    finding.available = limit.bytes >= fs::kMinPoolBytes;
    finding.detail = format_size(limit.bytes) + " is " + limit.what;
  } catch (const Failure& failure) {
    finding.detail = split(failure.what(), "\n").at(0);
  }
  return finding;
}

Finding preload() {
  const std::string path = library_path();
  const bool readable = access(path.c_str(), R_OK) == 0;
  return {"preload", readable, readable ? path : path + ": " + error_text(errno),
          "Install Headpond again. Until then FUSE serves every program, slowly."};
}

Finding fuse() {
  if (const std::string reason = why_no_fuse(); !reason.empty()) {
    if (reason.find("/dev/fuse") == std::string::npos)
      return {"fuse", false, reason, "Until then, only programs under the preload can use a buffer."};
    return {"fuse", false, reason,
            "Load the fuse module and give /dev/fuse mode 0666. A container needs --device /dev/fuse."};
  }
  constexpr uint64_t kMayMount = uint64_t{1} << 21;  // CAP_SYS_ADMIN.
  const std::string status = read_file("/proc/self/status").value_or("");
  const auto field = [&](const std::string& name) {
    const size_t at = status.find("\n" + name + ":");
    return at == std::string::npos ? 0 : std::strtoull(status.c_str() + at + name.size() + 2, nullptr, 16);
  };
  if ((field("CapEff") & kMayMount) != 0) return {"fuse", true, "this user may mount"};
  if ((field("CapBnd") & kMayMount) == 0 || field("NoNewPrivs") != 0) {
    return {"fuse", false, "no process started from here may mount",
            "A container needs --cap-add SYS_ADMIN."};
  }
  for (const std::string& directory : split(variable("PATH").value_or("") + ":/usr/bin", ":")) {
    const std::string helper = directory + "/fusermount3";
    if (access(helper.c_str(), X_OK) == 0) return {"fuse", true, "through " + helper};
  }
  return {"fuse", false, "fusermount3 is missing", "Install the fuse3 package."};
}

Finding dax() {
  std::string found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/bus/dax/devices", error)) {
    const std::string device = "/dev/" + entry.path().filename().string();
    if (access(device.c_str(), R_OK | W_OK) == 0) found += " " + device;
  }
  for (const auto& entry : std::filesystem::directory_iterator(grant_path(""), error)) {
    if (access(entry.path().c_str(), R_OK | W_OK) == 0) found += " " + entry.path().string();
  }
  for (const MountEntry& mount : read_mounts()) {
    for (const std::string& option : split(mount.options, ",")) {
      if (option == "dax" || option == "dax=always") found += " " + shell_quote(mount.point);
    }
  }
  return {
      "dax", !found.empty(),
      found.empty() ? "no DAX device or file system that this user can use" : "for --pool:" + found,
      "With persistent memory: ndctl create-namespace -m devdax -a 4K (or -m fsdax, mounted with -o dax)."};
}

Finding protection_keys() {
  const bool found = has_protection_keys();
  return {"protection_keys", found,
          found ? "the processor and the kernel have them" : "the kernel grants none",
          "They need a processor with PKU, and a hypervisor that passes it on. Buffers work without them."};
}

Finding gate() {
  try {
    const bool wanted = !load_settings({}).no_gate;
    const char* reason = why_no_gate(wanted);
    return {"gate", reason == nullptr, reason != nullptr ? reason : "on: a stray store cannot reach a pool",
            wanted ? "Buffers work without it, but a program's stray store can damage them."
                   : "Unset HEADPOND_NO_GATE, and take no-gate out of the settings file."};
  } catch (const Failure& failure) {
    return {"gate", false, split(failure.what(), "\n").at(0),
            "Put that setting right: no buffer starts with it."};
  }
}

Finding controller() {
  const bool loaded = controller_is_loaded();
  return {"controller", loaded, loaded ? "the kernel module is loaded" : "the kernel module is not loaded",
          "Only jobs that share a DAX device need it. Install it with DKMS, and run: modprobe headpond"};
}

// Tries it, on one page of shared memory.
bool can_collapse() {
  const Descriptor file(memfd_create("headpond-doctor", MFD_CLOEXEC));
  void* room = mmap(nullptr, 2 * kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return false;
  void* page =
      reinterpret_cast<void*>((reinterpret_cast<uintptr_t>(room) + kHugePageBytes - 1) & -kHugePageBytes);
  const bool collapsed =
      ftruncate(file.get(), kHugePageBytes) == 0 && write(file.get(), "", 1) == 1 &&
      mmap(page, kHugePageBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) == page &&
      madvise(page, kHugePageBytes, kAdviseCollapse) == 0;
  munmap(room, 2 * kHugePageBytes);
  return collapsed;
}

Finding huge_pages() {
  if (can_collapse()) return {"huge_pages", true, "the kernel makes them on request"};
  for (const MountEntry& mount : read_mounts()) {
    if (mount.point == "/dev/shm" && mount.options.find("huge=") != std::string::npos) {
      return {"huge_pages", true, "/dev/shm is mounted with them"};
    }
  }
  return {"huge_pages", false, "a pool in memory gets small pages, which is slower",
          "Use Linux 6.1 or later, or: mount -o remount,huge=advise /dev/shm"};
}

Finding transport() {
  std::string found;
  for (const std::string& name : installed_transports()) found += (found.empty() ? "" : " and ") + name;
  return {"transport", !found.empty(),
          found.empty() ? "none, so buffers are local to their nodes" : found + ", between nodes",
          "Install OpenSSL and either Margo or gRPC, and build Headpond again."};
}

}  // namespace

int examine_machine(Format format) {
  const std::vector<Finding> findings = {memory(),          preload(), fuse(),      huge_pages(), dax(),
                                         protection_keys(), gate(),    transport(), controller()};
  report_findings(findings, format);
  const bool can_run = findings[0].available && (findings[1].available || findings[2].available);
  return can_run ? 0 : kExitFailure;
}

}  // namespace headpond::services
