// Small questions to the operating system.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headpond::services {

// Nothing, with errno set, if it cannot be read or is longer than that.
std::optional<std::string> read_file(const std::string& path, size_t max_bytes = 16 << 20);

// Nothing if it is unset or empty.
std::optional<std::string> variable(const std::string& name);

// Absolute, with the symbolic links of the part that exists resolved, and no slash at the end.
std::string canonical_path(const std::string& path);
std::string parent_path(const std::string& path);
std::string base_name(const std::string& path);

// Whether `path` is `directory` or lies below it, going by their text.
bool is_within(std::string_view path, std::string_view directory);

struct MountEntry {
  dev_t device;
  std::string root;  // Of the mount, within its file system.
  std::string point;
  std::string type;
  std::string source;
  std::string options;  // The file system's own.
};

// In the order of mounting. Touches none of the mounts.
std::vector<MountEntry> read_mounts(const std::string& table = "/proc/self/mountinfo");

struct ProcessEntry {
  pid_t pid;
  pid_t parent;
  char state;
  std::string name;
  std::string start_time;
};
std::optional<ProcessEntry> read_process(pid_t pid);

// Both count from 1970. The clock is the one that gives files their times, and moves in steps.
int64_t file_clock_ns();
int64_t in_nanoseconds(timespec time);

// The processors that this process may run on.
unsigned processor_count();

// For exec: points into `words`, and ends with a null.
std::vector<char*> pointers_to(const std::vector<std::string>& words);

// Keeps the standard three and those named.
void close_descriptors_except(std::vector<int> kept);

}  // namespace headpond::services
