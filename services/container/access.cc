#include "services/container/access.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "fs/bridge.h"
#include "fs/container.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/container/libraries.h"

namespace headpond::services {
namespace {

constexpr const char* kQuietVariable = "HEADPOND_QUIET_FALLBACK";

struct Pool {
  std::string path;
  bool flushes = false;
};

// As the preload will find it.
Pool pool_of(const std::string& state_path) {
  const Descriptor state(open(state_path.c_str(), O_RDONLY | O_CLOEXEC));
  std::vector<char> header(sizeof(fs::StateHeader));
  if (!state || read(state.get(), header.data(), header.size()) != std::ssize(header)) return {};
  const char* path = &header[offsetof(fs::StateHeader, pool_path)];
  return {{path, strnlen(path, fs::kMaxPathBytes)}, header[offsetof(fs::StateHeader, flushes)] != 0};
}

// Programs pass these paths in and out, so they stay the same.
void share(ContainerAccess& access, const std::string& path) {
  if (path.empty() || std::ranges::count(access.mounts, path, &ContainerMount::source) != 0) return;
  access.mounts.push_back({path, path});
}

void lend(ContainerAccess& access, const std::string& path, const std::string& place) {
  if (path.empty()) return;
  access.mounts.push_back({canonical_path(path), fmt::format("{}/{}", kContainerPrefix, place), true});
}

// It runs apart from the application, and so on the host's own glibc.
void lend_planner(ContainerAccess& access) {
  const std::optional<std::string> planner = find_helper("plan-hook");
  if (!planner) return;
  lend(access, *planner, "libexec/headpond/plan-hook");
  lend(access, loader_path(), "libexec/headpond/runtime/ld.so");
  for (const auto& [name, path] : libraries_of(*planner))
    lend(access, path, "libexec/headpond/runtime/" + name);
}

// It is loaded into the application, which has a glibc of its own.
void lend_libpmem(ContainerAccess& access) {
  constexpr std::array<std::string_view, 5> kGlibc = {"libc", "libdl", "libm", "libpthread", "librt"};
  const std::string libpmem = libpmem_path();
  int number = 0;
  const auto lend_next = [&](const std::string& path) {
    lend(access, path, fmt::format("lib/headpond/pmem/{}", number++));
  };
  lend_next(libpmem);
  for (const auto& [name, path] : libraries_of(libpmem)) {
    if (std::ranges::count(kGlibc, name.substr(0, name.find('.'))) == 0) lend_next(path);
  }
}

bool names_a_buffer(std::string_view name) {
  return name == fs::kDirectoryVariable || name.starts_with("HEADPOND_PERSISTENT_") ||
         (name.starts_with("DW_") && name != "DW_JOB_STRIPED");  // That is within $HEADPOND_DIR.
}

}  // namespace

ContainerAccess container_access(const Variables& variables) {
  ContainerAccess access;
  for (const auto& [name, value] : variables) {
    if (names_a_buffer(name)) share(access, value);
    if (name.starts_with("HEADPOND_") || name.starts_with("DW_")) access.variables[name] = value;
  }
  const auto state = variables.find(fs::kStateVariable);
  const auto preloads = variables.find("LD_PRELOAD");
  if (state == variables.end() || preloads == variables.end() ||
      preloads->second.find("libheadpond.so") == std::string::npos) {
    return access;
  }

  const std::string home = parent_path(state->second);
  const std::string inner_home = std::string(fs::kContainerRuntimeDirectory) + base_name(home);
  access.mounts.push_back({home, inner_home});
  access.variables[fs::kStateVariable] = inner_home + "/" + base_name(state->second);
  const Pool pool = pool_of(state->second);
  if (struct stat found{}; stat(pool.path.c_str(), &found) == 0) {
    const bool is_device = S_ISCHR(found.st_mode);
    access.mounts.push_back({pool.path, is_device ? pool.path : fs::kContainerPoolPath, false, is_device});
  }

  lend(access, library_path(), "lib/libheadpond.so");
  access.variables["LD_PRELOAD"] = access.mounts.back().destination;
  access.variables[kQuietVariable] = variable(kQuietVariable).value_or("0");
  lend_planner(access);
  if (pool.flushes) lend_libpmem(access);
  return access;
}

std::optional<std::string> find_helper(const std::string& name) {
  for (const char* directory : {HEADPOND_LIBEXEC_FROM_BIN, "../libexec"}) {
    const std::string path = fmt::format("{}/{}/headpond/{}", parent_path(own_executable()), directory, name);
    if (access(path.c_str(), R_OK) == 0) return canonical_path(path);
  }
  return std::nullopt;
}

std::vector<std::string> other_preloads(std::string_view list) {
  std::vector<std::string> libraries = split(list, ": ");
  std::erase_if(libraries, [](const std::string& path) { return base_name(path) == "libheadpond.so"; });
  return libraries;
}

std::string mount_field(std::string_view name, std::string_view value) {
  if (value.find_first_of(",\"\r\n") == std::string_view::npos) return fmt::format(",{}={}", name, value);
  std::string field = fmt::format(",\"{}=", name);
  for (const char letter : value) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

}  // namespace headpond::services
