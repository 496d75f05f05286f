#include "client/hook/run_planner.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "client/hook/blocked_signals.h"
#include "client/hook/plan.h"
#include "client/hook/raw_syscall.h"
#include "client/hook/reason.h"

namespace headpond::hook {
namespace {

// Shared with the two children, which run in our memory while we wait.
struct Launch {
  char planner[PATH_MAX + 128];
  char runtime[PATH_MAX + 144];
  char loader[PATH_MAX + 160];
  const char* library;
  int output;
  long error = 0;
  int status = -1;
};

// Leaves in `launch` the planner that belongs to the library holding this code.
bool find_planner(Launch& launch) {
  Dl_info self;
  char directory[PATH_MAX];
  if (dladdr(reinterpret_cast<void*>(&find_planner), &self) == 0) return false;
  if (realpath(self.dli_fname, directory) == nullptr) return false;
  *std::strrchr(directory, '/') = '\0';
  for (const char* relative : {HEADPOND_PLANNER_IN_BUILD, HEADPOND_PLANNER_INSTALLED}) {
    std::snprintf(launch.planner, sizeof launch.planner, "%s/%s", directory, relative);
    if (raw_syscall(SYS_access, launch.planner, F_OK) == 0) break;
  }
  const int length = static_cast<int>(std::strrchr(launch.planner, '/') - launch.planner);
  std::snprintf(launch.runtime, sizeof launch.runtime, "%.*s/runtime", length, launch.planner);
  std::snprintf(launch.loader, sizeof launch.loader, "%s/ld.so", launch.runtime);
  return true;
}

// Returns the wait status of a child that runs `body`.
template <size_t kStackBytes>
int run_child(int (*body)(void*), int exit_signal, Launch& launch) {
  alignas(16) char stack[kStackBytes];
  const int child = clone(body, stack + sizeof stack, CLONE_VM | CLONE_VFORK | exit_signal, &launch);
  int status = -1;
  const long result = child < 0 ? -errno : raw_syscall(SYS_wait4, child, &status, __WALL, nullptr);
  if (result < 0) launch.error = result;
  return status;
}

int become_planner(void* argument) {
  auto& launch = *static_cast<Launch*>(argument);
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    raw_syscall(SYS_dup2, launch.output, descriptor);
    raw_syscall(SYS_fcntl, descriptor, F_SETFD, 0);  // In case `output` had this very number.
  }
  const char* const arguments[] = {launch.planner, launch.library, nullptr};
  const char* const no_environment[] = {nullptr};  // And so no preload.
  // In a container the planner has the host's loader and libraries beside it.
  const char* const loaded[] = {launch.loader,  "--library-path", launch.runtime,
                                launch.planner, launch.library,   nullptr};
  raw_syscall(SYS_execve, launch.loader, loaded, no_environment);
  launch.error = raw_syscall(SYS_execve, launch.planner, arguments, no_environment);
  return 1;
}

// A process that calls exec always signals its parent in the end, so this one stands in between.
int supervise_planner(void* argument) {
  auto& launch = *static_cast<Launch*>(argument);
  const uint64_t default_action[4] = {};  // If SIGCHLD were ignored, the status would be lost.
  raw_syscall(SYS_rt_sigaction, SIGCHLD, default_action, nullptr, sizeof(uint64_t));
  launch.status = run_child<4096>(become_planner, SIGCHLD, launch);
  return 0;
}

}  // namespace

const char* run_planner(const char* library, int output) {
  Launch launch{.library = library, .output = output};
  if (!find_planner(launch))
    return "cannot find the directory of Headpond's library; preload it by its full path";
  {
    const BlockedSignals blocked;
    run_child<16384>(supervise_planner, 0, launch);
  }
  if (launch.error != 0) {
    return reason("%s is new to Headpond, and its planner %s cannot run: %s", library, launch.planner,
                  error_text(launch.error));
  }
  if (launch.status == 0) return nullptr;
  char said[512] = {};
  raw_syscall(SYS_pread64, output, said, sizeof said - 1, 0);
  said[std::strcspn(said, "\n")] = '\0';
  if (WIFEXITED(launch.status) && said[0] != '\0' && std::memcmp(said, &kPlanMagic, sizeof kPlanMagic) != 0) {
    return reason("%s", said);
  }
  return reason("the planner %s failed on %s with wait status %#x", launch.planner, library, launch.status);
}

}  // namespace headpond::hook
