#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "services/base/descriptor.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/net/modules.h"
#include "services/net/transport.h"

namespace headpond::services {
namespace {

// Some of libfabric's providers take signals over as they are loaded, and exit on them.
class KeptSignals {
 public:
  KeptSignals() {
    for (int number = 1; number < SIGSYS; ++number) sigaction(number, nullptr, &actions_[number]);
  }
  KeptSignals(const KeptSignals&) = delete;
  ~KeptSignals() {
    for (int number = 1; number < SIGSYS; ++number) sigaction(number, &actions_[number], nullptr);
  }

 private:
  std::array<struct sigaction, SIGSYS> actions_{};
};

// Mercury names its socket after the process, and cannot start if one that was killed had the same id.
// In another PID namespace a living one may have it too.
void remove_traces_of_namesake() {
  const std::string id = std::to_string(getpid()) + "-0";
  sockaddr_un place{.sun_family = AF_UNIX};
  ("/tmp/na_sm-" + id + "/sock").copy(place.sun_path, sizeof place.sun_path - 1);
  const Descriptor probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place) != 0 &&
      errno == ECONNREFUSED) {
    remove_traces_of("na+sm://" + id);
  }
}

}  // namespace

std::string module_path(const std::string& name) {
  const std::string directory = parent_path(canonical_path("/proc/self/exe"));
  for (const char* library : {HEADPOND_LIBRARY_FROM_BIN, "../lib"}) {
    std::string path = directory;
    path.append("/").append(library).append("/headpond/").append(name).append(".so");
    if (access(path.c_str(), R_OK) == 0) return canonical_path(path);
  }
  return "";
}

void* load_module(const std::string& path, const std::string& what, const char* entry) {
  // Their libraries leave threads and handlers behind.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (module == nullptr) throw Failure("cannot load " + what + ": " + dlerror());
  const auto version = reinterpret_cast<const char* (*)()>(dlsym(module, "headpond_module_version"));
  void* found = dlsym(module, entry);
  if (version == nullptr || found == nullptr || std::string_view(version()) != HEADPOND_VERSION) {
    throw Failure(shell_quote(path) + " is not of this release\nInstall Headpond again.");
  }
  return found;
}

void remove_traces_of(const std::string& address) {
  constexpr std::string_view kSharedMemory = "na+sm://";
  if (!address.starts_with(kSharedMemory)) return;
  const std::string id = address.substr(kSharedMemory.size());
  if (id.empty() || id.find_first_not_of("0123456789-") != std::string::npos) return;
  for (const char* directory : {"/dev/shm", "/tmp"}) {
    std::error_code ignored;
    std::filesystem::remove_all(std::filesystem::path(directory) / ("na_sm-" + id), ignored);
  }
}

std::vector<std::string> installed_transports() {
  std::vector<std::string> found;
  for (const char* back_end : {"margo", "grpc"}) {
    if (!module_path(back_end).empty()) found.emplace_back(back_end);
  }
  return found;
}

std::unique_ptr<Transport> open_transport(const TransportOptions& options) {
  if (options.transport.ends_with("sm")) remove_traces_of_namesake();
  const std::string back_end = options.transport.substr(0, options.transport.find(':'));
  const std::string path = back_end == "grpc" || back_end == "margo" ? module_path(back_end) : "";
  if (path.empty()) {
    throw Failure("this Headpond has no transport " + shell_quote(back_end) +
                  "\nInstall its library and build Headpond again. `headpond doctor` shows what there is.");
  }
  const KeptSignals signals;
  const auto open = reinterpret_cast<Transport* (*)(const TransportOptions&)>(
      load_module(path, "the transport " + back_end, "headpond_open_transport"));
  return std::unique_ptr<Transport>(open(options));
}

}  // namespace headpond::services
