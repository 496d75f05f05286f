#include "services/site/cgroup.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr int kMaxRemovalAttempts = 500;
constexpr auto kRemovalPause = std::chrono::milliseconds(10);

// A hierarchy in which this process is within its job's cgroup.
struct Membership {
  std::string top;
  std::string job_directory;
  bool has_memory;
};

std::vector<Membership> memberships(uint64_t job) {
  const std::vector<MountEntry> mounts = read_mounts();
  std::vector<Membership> found;
  for (const std::string& line : split(read_file("/proc/self/cgroup").value_or(""), "\n")) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    const std::vector<std::string> controllers = split(line.substr(first + 1, second - first - 1), ",");
    const std::string path = line.substr(second + 1) + "/";
    const std::string name = fmt::format("/job_{}/", job);
    // Newer versions of Slurm name a job's cgroup otherwise, but its steps' as before.
    const size_t end =
        path.find(name) != std::string::npos ? path.find(name) + name.size() - 1 : path.find("/step_");
    if (end == std::string::npos) continue;
    const auto mount = std::ranges::find_if(mounts, [&](const MountEntry& entry) {
      const bool same =
          controllers.empty()
              ? entry.type == "cgroup2"
              : entry.type == "cgroup" && std::ranges::count(split(entry.options, ","), controllers[0]) != 0;
      return same && is_within(path.substr(0, end), entry.root);
    });
    if (mount == mounts.end()) continue;
    const size_t hidden = mount->root == "/" ? 0 : mount->root.size();
    found.push_back({mount->point, mount->point + path.substr(hidden, end - hidden),
                     controllers.empty() || std::ranges::count(controllers, "memory") != 0});
  }
  return found;
}

bool put(const std::string& path, std::string_view text) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  return file && write(file.get(), text.data(), text.size()) >= 0;
}

}  // namespace

std::string make_buffer_cgroup(uint64_t job) {
  for (const Membership& membership : memberships(job)) {
    if (!membership.has_memory) continue;
    std::string directory = membership.job_directory + "/headpond";
    if (mkdir(directory.c_str(), 0755) != 0 && errno != EEXIST) fail_with_errno("cannot make " + directory);
    return directory;
  }
  return "";
}

void leave_step(uint64_t job, const std::string& buffer_cgroup) {
  for (const Membership& membership : memberships(job)) {
    const std::string directory = membership.has_memory ? buffer_cgroup : membership.top;
    if (!put(directory + "/cgroup.procs", "0")) fail_with_errno("cannot enter the cgroup " + directory);
  }
  // When the job runs out of memory, killing the daemon frees none. Not -1000: it may be all that is left.
  put("/proc/self/oom_score_adj", "-999");
}

void remove_buffer_cgroup(const std::string& directory) {
  for (int attempt = 0; attempt < kMaxRemovalAttempts && rmdir(directory.c_str()) != 0 && errno == EBUSY;
       ++attempt) {
    for (const std::string& line : split(read_file(directory + "/cgroup.procs").value_or(""), "\n")) {
      if (const pid_t pid = std::stoi(line); pid > 0) kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(kRemovalPause);
  }
  rmdir(parent_path(directory).c_str());
}

}  // namespace headpond::services
