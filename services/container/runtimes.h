// How each container runtime is told to give a container a buffer.
#pragma once

#include "services/container/access.h"

namespace headpond::services {

// What to set, on top of this process's environment, for Apptainer. The user's own values are kept, and those
// for an earlier buffer are replaced. `variables` are those of a program on the host.
Variables apptainer_variables(const ContainerAccess& access, const Variables& variables);

// `variables`, and Apptainer's too: for a job, which may start a container or not.
Variables with_apptainer(Variables variables);

// Options for `podman run` and `podman create`.
std::vector<std::string> podman_arguments(const ContainerAccess& access);

}  // namespace headpond::services
