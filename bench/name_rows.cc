// The rows that work on many empty files: create, stat, open, rename and unlink.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "bench/worker.h"

namespace headpond::bench {
namespace {

// Paths packed in the order of their use, so that fetching the next one misses no cache.
class Paths {
 public:
  Paths(const Worker& worker, const char* stem, const std::vector<uint32_t>& order) {
    const std::string prefix = worker.path(stem);
    stride_ = prefix.size() + sizeof ".000000000";
    text_.resize(stride_ * order.size());
    for (size_t i = 0; i < order.size(); ++i) {
      const uint64_t number = worker.rank() * order.size() + order[i];
      std::snprintf(&text_[i * stride_], stride_, "%s.%09" PRIu64, prefix.c_str(), number);
    }
  }

  const char* operator[](uint64_t i) const { return &text_[i * stride_]; }

 private:
  size_t stride_;
  std::vector<char> text_;
};

}  // namespace

void run_name_rows(const Worker& worker) {
  const auto rows = {"loop", "create", "stat", "open", "rename", "unlink"};
  if (std::ranges::none_of(rows, [&](const char* row) { return worker.wants(row); })) return;

  const uint64_t count = worker.options().files / worker.options().processes;
  std::vector<uint32_t> ascending = worker.shuffled(count, 0);
  std::ranges::sort(ascending);
  const auto order = [&](uint64_t salt) {
    return worker.options().in_order ? ascending : worker.shuffled(count, salt);
  };

  Paths paths(worker, "file", ascending);
  if (worker.wants("loop")) {
    worker.measure("loop", count, [&](uint64_t i) {
      if (*paths[i] == '\0') fail("a path is empty");
    });
  }
  worker.measure("create", count, [&](uint64_t i) {
    const int fd = open(paths[i], O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (fd < 0 || close(fd) != 0) fail_call("create", paths[i]);
  });
  if (worker.wants("stat")) {
    paths = Paths(worker, "file", order(1));
    worker.measure("stat", count, [&](uint64_t i) {
      struct stat status;
      if (stat(paths[i], &status) != 0 || !S_ISREG(status.st_mode)) fail_call("stat", paths[i]);
    });
  }
  if (worker.wants("open")) {
    paths = Paths(worker, "file", order(2));
    worker.measure("open", count, [&](uint64_t i) {
      const int fd = open(paths[i], O_RDONLY);
      if (fd < 0 || close(fd) != 0) fail_call("open", paths[i]);
    });
  }
  if (worker.wants("rename")) {
    paths = Paths(worker, "file", order(3));
    const Paths new_paths(worker, "done", order(3));
    worker.measure("rename", count, [&](uint64_t i) {
      if (rename(paths[i], new_paths[i]) != 0) fail_call("rename", paths[i]);
    });
  }
  // This proves that the new names exist, and removing the directory later proves that no others do.
  paths = Paths(worker, worker.wants("rename") ? "done" : "file", order(4));
  worker.measure("unlink", count, [&](uint64_t i) {
    if (unlink(paths[i]) != 0) fail_call("unlink", paths[i]);
  });
}

}  // namespace headpond::bench
