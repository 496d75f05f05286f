// What a container must be given, whatever runs it, to use a buffer as the host's programs do.
#pragma once

#include "services/command/environment.h"

namespace headpond::services {

// Where a container has the preload and its planner.
inline constexpr std::string_view kContainerPrefix = "/.headpond";

struct ContainerMount {
  std::string source;
  std::string destination;
  bool read_only = false;
  bool is_device = false;
};

struct ContainerAccess {
  std::vector<ContainerMount> mounts;
  Variables variables;  // Inside the container.
};

// `variables` are those of a program on the host. If they name no buffer, nothing is needed.
ContainerAccess container_access(const Variables& variables);

// A file of libexec/headpond, in an installation or a build tree.
std::optional<std::string> find_helper(const std::string& name);

// The entries of an LD_PRELOAD that are not Headpond's.
std::vector<std::string> other_preloads(std::string_view list);

// One of the comma-separated fields that podman's and Apptainer's --mount take.
std::string mount_field(std::string_view name, std::string_view value);

}  // namespace headpond::services
