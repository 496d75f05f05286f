#include "services/buffer/capacity.h"

#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>
#include <charconv>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

std::optional<uint64_t> leading_number(std::string_view text) {
  text = trim(text);
  uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) return std::nullopt;
  return number;
}

std::optional<uint64_t> number_in(const std::string& path) {
  return leading_number(read_file(path).value_or(""));
}

// From lines of "key number".
std::optional<uint64_t> field_of(const std::string& table, const std::string& key) {
  const size_t at = ("\n" + table).find("\n" + key + " ");
  if (at == std::string::npos) return std::nullopt;
  return leading_number(std::string_view(table).substr(at + key.size()));
}

bool lists_memory(const std::string& names) {
  return ("," + names + ",").find(",memory,") != std::string::npos;
}

void add_cgroup_limit(const std::string& directory, bool version_2, std::vector<Limit>& limits) {
  const std::optional<uint64_t> limit =
      number_in(directory + (version_2 ? "/memory.max" : "/memory.limit_in_bytes"));
  if (!limit || *limit >= uint64_t{1} << 62) return;
  const uint64_t charged =
      number_in(directory + (version_2 ? "/memory.current" : "/memory.usage_in_bytes")).value_or(0);
  const std::string table = read_file(directory + "/memory.stat").value_or("");
  const std::string prefix = version_2 ? "" : "total_";
  const uint64_t cache = field_of(table, prefix + "inactive_file").value_or(0) +
                         field_of(table, prefix + "active_file").value_or(0);
  const uint64_t used = charged - std::min(charged, cache);
  limits.push_back(
      {*limit - std::min(*limit, used),
       fmt::format("left of the {} memory limit of the cgroup {}", format_size(*limit), directory)});
}

void add_cgroup_limits(const std::string& proc, std::vector<Limit>& limits) {
  const std::vector<MountEntry> mounts = read_mounts(proc + "/self/mountinfo");
  for (const std::string& line : split(read_file(proc + "/self/cgroup").value_or(""), "\n")) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const std::string group = line.substr(second + 1);
    const bool version_2 = controllers.empty();
    if (!version_2 && !lists_memory(controllers)) continue;

    const auto mount = std::ranges::find_if(mounts, [&](const MountEntry& entry) {
      const bool right_kind =
          version_2 ? entry.type == "cgroup2" : entry.type == "cgroup" && lists_memory(entry.options);
      return right_kind && is_within(group, entry.root);
    });
    if (mount == mounts.end()) continue;
    std::string directory = mount->point;
    add_cgroup_limit(directory, version_2, limits);
    for (const std::string& name : split(group.substr(mount->root.size()), "/")) {
      add_cgroup_limit(directory.append("/").append(name), version_2, limits);
    }
  }
}

Limit tightest(const std::vector<Limit>& limits) {
  if (limits.empty()) return {UINT64_MAX, "allowed"};
  return *std::ranges::min_element(limits, {}, &Limit::bytes);
}

}  // namespace

std::vector<Limit> memory_limits(const std::string& proc) {
  std::vector<Limit> limits;
  if (const auto kibibytes = field_of(read_file(proc + "/meminfo").value_or(""), "MemAvailable:")) {
    limits.push_back({*kibibytes * 1024, "free in this machine's memory"});
  }
  add_cgroup_limits(proc, limits);
  return limits;
}

Limit pool_limit(const std::string& directory) {
  struct statfs space {};
  if (statfs(directory.c_str(), &space) != 0)
    fail_with_errno("cannot make a pool in " + shell_quote(directory));
  std::vector<Limit> limits;
  if (space.f_type == TMPFS_MAGIC || space.f_type == RAMFS_MAGIC) limits = memory_limits();
  // A tmpfs with no size reports no blocks.
  if (space.f_blocks != 0) {
    limits.push_back(
        {space.f_bavail * space.f_frsize, "free on the file system of " + shell_quote(directory)});
  }
  return tightest(limits);
}

uint64_t choose_pool_size(const std::string& path, std::optional<uint64_t> wanted_bytes) {
  // A device, or a file with something in it, has its size already. Pool::open judges what it holds.
  struct stat found {};
  if (stat(path.c_str(), &found) == 0 && (!S_ISREG(found.st_mode) || found.st_size > 0)) {
    return wanted_bytes.value_or(0);
  }
  const Limit limit = pool_limit(parent_path(path));
  const auto default_size = [&] {
    const uint64_t room = std::min(limit.bytes, tightest(memory_limits()).bytes);
    return std::clamp(room / 4, fs::kMinPoolBytes, fs::kMaxPoolBytes);
  };
  const uint64_t bytes = wanted_bytes ? *wanted_bytes : default_size();
  if (bytes > limit.bytes) {
    throw Failure(
        fmt::format("cannot back a pool of {}: only {} is {}\n"
                    "Ask for a smaller --size, or put the pool elsewhere with --pool.",
                    format_size(bytes), format_size(limit.bytes), limit.what));
  }
  if (bytes > fs::kMaxPoolBytes) {
    throw Failure(
        fmt::format("a pool can be {} at most\nAsk for a smaller --size.", format_size(fs::kMaxPoolBytes)));
  }
  return bytes;
}

}  // namespace headpond::services
