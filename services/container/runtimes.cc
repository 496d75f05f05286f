#include "services/container/runtimes.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/mount_point.h"

namespace headpond::services {
namespace {

// Our sources start with this, which changes no path. It tells them from the user's, here and in the plugin.
constexpr const char* kOwnSource = "/./";

// Apptainer also reads Singularity's variables, but only where its own are not set.
std::string users_value(const std::string& ending) {
  return variable("APPTAINER" + ending).value_or(variable("SINGULARITY" + ending).value_or(""));
}

void append(std::string& list, char separator, std::string_view entry) {
  if (!list.empty()) list += separator;
  list += entry;
}

std::string users_entries(const std::string& ending, char separator) {
  std::string kept;
  for (const std::string& entry : split(users_value(ending), {&separator, 1})) {
    if (!entry.starts_with(kOwnSource) && entry.find(fmt::format("src={}", kOwnSource)) == std::string::npos)
      append(kept, separator, entry);
  }
  return kept;
}

// Apptainer puts a value between double quotes and gives it to a shell, unless it is told not to.
std::string unevaluated(const std::string& value) {
  for (const char* ending : {"_NO_EVAL", "_COMPAT"}) {
    const std::string choice = lower_case(users_value(ending));
    if (choice == "1" || choice == "true") return value;
  }
  std::string escaped;
  for (const char letter : value) {
    if (letter == '$' || letter == '`' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

// Whether it can be written as SOURCE:DESTINATION in a list.
bool is_plain(const ContainerMount& mount) {
  return (mount.source + mount.destination).find_first_of(",:\"\\\r\n") == std::string::npos;
}

std::string short_form(const ContainerMount& mount) {
  return fmt::format("{}:{}{}", mount.source, mount.destination, mount.read_only ? ":ro" : "");
}

std::string long_form(const ContainerMount& mount) {
  return "type=bind" + mount_field("src", mount.source) + mount_field("dst", mount.destination) +
         (mount.read_only ? ",ro" : "");
}

bool is_only_for_buffers(const std::string& directory) {
  if (directory == parent_path(default_mount_path("any"))) return true;
  if (variable("SLURM_JOB_ID") && access(directory.c_str(), W_OK) != 0) return true;  // Made for the job.
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(directory, error)) {
    if (!mounted_device(entry.path())) return false;
  }
  return !error;
}

// Rootless podman makes its mounts as another user, whom FUSE turns away. So a buffer has to come along with
// the directory that it is in.
std::vector<ContainerMount> for_rootless(const std::vector<ContainerMount>& mounts) {
  std::vector<ContainerMount> result;
  for (ContainerMount mount : mounts) {
    if (mounted_device(mount.source)) {
      const std::string parent = parent_path(mount.source);
      if (!is_only_for_buffers(parent)) {
        throw Failure(
            fmt::format("rootless podman can mount the buffer only together with all else in {}\n"
                        "Start it without --mount, or with one in a directory of its own.",
                        shell_quote(parent)));
      }
      if (std::ranges::count(result, parent, &ContainerMount::source) != 0) continue;
      mount = {parent, parent};
    }
    result.push_back(mount);
  }
  return result;
}

}  // namespace

Variables apptainer_variables(const ContainerAccess& access, const Variables& variables) {
  Variables result;
  for (const auto& [name, value] : access.variables) result["APPTAINERENV_" + name] = unevaluated(value);
  std::vector<ContainerMount> mounts = access.mounts;
  if (access.variables.contains("LD_PRELOAD")) {
    // Apptainer passes the host's preloads on, unless it is given others.
    std::vector<std::string> others = other_preloads(users_value("ENV_LD_PRELOAD"));
    if (others.empty()) others = other_preloads(variables.at("LD_PRELOAD"));
    for (const std::string& library : others) append(result["APPTAINERENV_LD_PRELOAD"], ':', library);
    if (const std::optional<std::string> check = find_helper("check-container.sh"))
      mounts.push_back({*check, "/.singularity.d/env/99-headpond.sh", true});
  }

  std::string short_list = users_entries("_BIND", ',');
  std::string long_list = users_entries("_MOUNT", '\n');
  for (ContainerMount& mount : mounts) {
    mount.source.replace(0, 1, kOwnSource);
    is_plain(mount) ? append(short_list, ',', short_form(mount)) : append(long_list, '\n', long_form(mount));
  }
  if (short_list != users_value("_BIND")) result["APPTAINER_BIND"] = short_list;
  if (long_list != users_value("_MOUNT")) result["APPTAINER_MOUNT"] = long_list;
  return result;
}

Variables with_apptainer(Variables variables) {
  variables.merge(apptainer_variables(container_access(variables), variables));
  return variables;
}

std::vector<std::string> podman_arguments(const ContainerAccess& access) {
  std::vector<std::string> words;
  // Without root, podman would make this user the container's root, and the files in the buffer a stranger's.
  const bool is_rootless = geteuid() != 0;
  if (is_rootless) words = {"--userns", "keep-id"};
  for (const ContainerMount& mount : is_rootless ? for_rootless(access.mounts) : access.mounts) {
    if (mount.is_device) {
      words.insert(words.end(), {"--device", mount.source});
    } else if (is_plain(mount)) {
      words.insert(words.end(), {"--volume", short_form(mount)});
    } else {
      words.insert(words.end(), {"--mount", long_form(mount)});
    }
  }
  for (const auto& [name, value] : access.variables) {
    if (!value.empty()) words.insert(words.end(), {"--env", fmt::format("{}={}", name, value)});
  }
  return words;
}

}  // namespace headpond::services
