#include "services/base/system.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

// The kernel writes white space and backslashes as \ooo.
std::string unescape_mount_field(const std::string& field) {
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    if (field[i] == '\\' && i + 3 < field.size()) {
      text += static_cast<char>(std::strtol(field.substr(i + 1, 3).c_str(), nullptr, 8));
      i += 3;
    } else {
      text += field[i];
    }
  }
  return text;
}

}  // namespace

std::optional<std::string> read_file(const std::string& path, size_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  char piece[8192];
  while (text.size() <= max_bytes) {
    const ssize_t count = uninterrupted([&] { return read(file.get(), piece, sizeof piece); });
    if (count < 0) return std::nullopt;
    if (count == 0) return text;
    text.append(piece, count);
  }
  errno = EFBIG;
  return std::nullopt;
}

std::optional<std::string> variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string canonical_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (error) fail_with_errno("cannot resolve " + shell_quote(path), error.value());
  const std::filesystem::path resolved = std::filesystem::weakly_canonical(absolute, error);
  // A part that cannot be searched is reported by whoever uses the path.
  std::string text = error ? absolute.lexically_normal() : resolved;
  while (text.size() > 1 && text.back() == '/') text.pop_back();
  return text;
}

std::string parent_path(const std::string& path) { return std::filesystem::path(path).parent_path(); }

std::string base_name(const std::string& path) {
  const std::vector<std::string> names = split(path, "/");
  return names.empty() ? "" : names.back();
}

bool is_within(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) &&
         (path.size() == directory.size() || directory.ends_with('/') || path[directory.size()] == '/');
}

std::vector<MountEntry> read_mounts(const std::string& table) {
  std::vector<MountEntry> mounts;
  for (const std::string& line : split(read_file(table).value_or(""), "\n")) {
    const std::vector<std::string> fields = split(line, " ");
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) continue;
    const std::vector<std::string> numbers = split(fields[2], ":");
    if (numbers.size() != 2) continue;
    mounts.push_back({makedev(std::stoul(numbers[0]), std::stoul(numbers[1])),
                      unescape_mount_field(fields[3]), unescape_mount_field(fields[4]), dash[1],
                      unescape_mount_field(dash[2]), dash[3]});
  }
  return mounts;
}

std::optional<ProcessEntry> read_process(pid_t pid) {
  const std::string line = read_file("/proc/" + std::to_string(pid) + "/stat").value_or("");
  const size_t name_start = line.find('(');
  const size_t name_end = line.rfind(')');
  if (name_start == std::string::npos || name_end == std::string::npos) return std::nullopt;
  const std::vector<std::string> fields = split(line.substr(name_end + 1), " ");
  if (fields.size() < 20) return std::nullopt;
  return ProcessEntry{pid, std::stoi(fields[1]), fields[0][0],
                      line.substr(name_start + 1, name_end - name_start - 1), fields[19]};
}

int64_t file_clock_ns() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return in_nanoseconds(now);
}

int64_t in_nanoseconds(timespec time) {
  constexpr int64_t kSecond = 1'000'000'000;
  constexpr int64_t kMaxSeconds = INT64_MAX / kSecond - 1;
  return std::clamp<int64_t>(time.tv_sec, -kMaxSeconds, kMaxSeconds) * kSecond + time.tv_nsec;
}

unsigned processor_count() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1L, sysconf(_SC_NPROCESSORS_ONLN));
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void close_descriptors_except(std::vector<int> kept) {
  kept.insert(kept.end(), {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  std::vector<int> numbers;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  for (const int number : numbers) {
    if (std::ranges::find(kept, number) == kept.end()) close(number);
  }
}

}  // namespace headpond::services
