#include "services/site/evidence.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/staging/draft.h"
#include "services/staging/peers.h"

namespace headpond::services {
namespace {

using Clock = std::chrono::steady_clock;

struct Search {
  std::string mark;
  int64_t started_ns;
  Clock::time_point deadline;

  bool is_new_file(const std::string& path) const {
    struct stat found {};
    return lstat(path.c_str(), &found) == 0 && !S_ISDIR(found.st_mode) &&
           in_nanoseconds(found.st_ctim) >= started_ns;
  }

  bool is_draft(const std::string& path) const {
    return is_hidden_name(base_name(path)) && is_new_file(path);
  }

  bool is_delivery(const std::string& path) const {
    char value[128];
    const ssize_t length = getxattr(path.c_str(), kMarkAttribute, value, sizeof value);
    if (length >= 0) return std::string_view(value, length).starts_with(mark);
    return errno == ENOTSUP ? is_new_file(path) : is_draft(path);
  }

  template <typename Iterator, typename Test>
  bool any_in(const std::string& directory, const Test& test) const {
    std::error_code error;
    for (Iterator at(directory, std::filesystem::directory_options::skip_permission_denied, error);
         !error && at != Iterator() && Clock::now() < deadline; at.increment(error)) {
      if (test(at->path())) return true;
    }
    return false;
  }

  bool finds(const std::string& path) const {
    namespace files = std::filesystem;
    return is_delivery(path) ||
           any_in<files::recursive_directory_iterator>(path, [&](auto& one) { return is_delivery(one); }) ||
           any_in<files::directory_iterator>(parent_path(path), [&](auto& one) { return is_draft(one); });
  }
};

}  // namespace

bool has_job_delivered(const std::vector<std::string>& paths, const std::string& job, int64_t started_ns,
                       std::chrono::milliseconds patience) {
  const Search search{digest(job, 8) + ":", started_ns, Clock::now() + patience};
  // The pauses grow, since every node of a large job may be looking.
  for (std::chrono::milliseconds pause(50); Clock::now() < search.deadline; pause += pause / 2) {
    if (std::ranges::any_of(paths, [&](const std::string& path) { return search.finds(path); })) return true;
    std::this_thread::sleep_until(std::min(Clock::now() + pause, search.deadline));
  }
  return false;
}

}  // namespace headpond::services
