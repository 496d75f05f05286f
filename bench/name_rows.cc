// The rows that work on many empty files: create, stat, open, rename and unlink.
#include <algorithm>

#include "bench/paths.h"

namespace headpond::bench {
namespace {

Paths paths_of(const Worker& worker, const char* stem, const std::vector<uint32_t>& order) {
  const std::string prefix = worker.path(stem);
  return {order.size(),
          [&](uint64_t i) { return numbered(prefix, worker.rank() * order.size() + order[i]); }};
}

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

  Paths paths = paths_of(worker, "file", ascending);
  if (worker.wants("loop")) {
    worker.measure("loop", count, [&](uint64_t i) {
      if (*paths[i] == '\0') fail("a path is empty");
    });
  }
  worker.measure("create", count, [&](uint64_t i) { create_file(paths[i]); });
  if (worker.wants("stat")) {
    paths = paths_of(worker, "file", order(1));
    worker.measure("stat", count, [&](uint64_t i) { stat_file(paths[i]); });
  }
  if (worker.wants("open")) {
    paths = paths_of(worker, "file", order(2));
    worker.measure("open", count, [&](uint64_t i) { open_file(paths[i]); });
  }
  if (worker.wants("rename")) {
    paths = paths_of(worker, "file", order(3));
    const Paths new_paths = paths_of(worker, "done", order(3));
    worker.measure("rename", count, [&](uint64_t i) { rename_file(paths[i], new_paths[i]); });
  }
  // This proves that the new names exist, and removing the directory later proves that no others do.
  paths = paths_of(worker, worker.wants("rename") ? "done" : "file", order(4));
  worker.measure("unlink", count, [&](uint64_t i) { unlink_file(paths[i]); });
}

}  // namespace headpond::bench
