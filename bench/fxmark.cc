// The workload "fxmark": each process repeats one small operation, on its own files or on shared ones.
#include <dirent.h>

#include <cstring>

#include "bench/data_file.h"
#include "bench/paths.h"

namespace headpond::bench {
namespace {

constexpr int kDepth = 5;
constexpr uint64_t kListedFiles = 1000;

std::string own_name(const Worker& worker, const char* stem) {
  return numbered(worker.path(stem), worker.rank());
}

// Every process has a block of its own. Sharers' blocks lie side by side in one file.
void run_blocks(const Worker& worker, uint64_t count) {
  const DataFile file(worker, 0);
  const uint64_t own = worker.place_among_sharers() * kBlockBytes;
  Record record(kBlockBytes, 1);
  const Record found(kBlockBytes, 2);
  file.write_at(record.stamped(0), kBlockBytes, own);
  worker.measure("overwrite", count,
                 [&](uint64_t i) { file.write_at(record.stamped(i + 1), kBlockBytes, own); });
  for (const auto& [row, offset] : {std::pair{"read", own}, {"read-same", 0}}) {
    worker.measure(row, count, [&, at = offset](uint64_t) {
      file.read_at(found.data(), kBlockBytes, at);
      if (!found.has_stamp(count)) file.fail_at(at);
    });
    if (std::memcmp(found.data(), record.data(), kBlockBytes) != 0) file.fail_at(offset);
  }
}

void run_sizes(const Worker& worker, uint64_t count) {
  const DataFile file(worker, O_APPEND);
  const Record record(kBlockBytes, 1);
  worker.measure("append", count, [&](uint64_t) { file.append(record.data(), kBlockBytes); });
  if (file.size() != count * worker.sharers() * kBlockBytes) file.fail_at(file.size());
  if (worker.sharers() > 1) return;  // One's cut would be another's extension.
  worker.measure("truncate", count, [&](uint64_t i) { file.resize((count - 1 - i) * kBlockBytes); });
  if (file.size() != 0) file.fail_at(0);
}

uint64_t count_files(const std::string& directory) {
  DIR* stream = opendir(directory.c_str());
  if (stream == nullptr) fail_call("opendir", directory.c_str());
  uint64_t files = 0;
  while (const dirent* entry = readdir(stream)) files += entry->d_name[0] == '.' ? 0 : 1;
  closedir(stream);
  return files;
}

void run_lookups(const Worker& worker, uint64_t count) {
  std::vector<std::string> levels = {worker.path("level")};
  while (levels.size() < kDepth) levels.push_back(levels.back() + "/level");
  const auto path = [&](uint64_t file) { return numbered(levels.back() + "/file", file % kListedFiles); };
  const Paths files(kListedFiles, path);
  if (worker.is_owner()) {
    std::ranges::for_each(levels, make_directory);
    for (uint64_t i = 0; i < kListedFiles; ++i) create_file(files[i]);
  }

  const std::vector<uint32_t> order = worker.shuffled(count, 1);
  const Paths paths(count, [&](uint64_t i) { return path(order[i]); });
  worker.measure("open", count, [&](uint64_t i) { open_file(paths[i]); });
  worker.measure("open-same", count, [&](uint64_t) { open_file(files[0]); });
  worker.measure("list", std::max<uint64_t>(1, count / kListedFiles), [&](uint64_t) {
    if (count_files(levels.back()) != kListedFiles) fail("the listing of " + levels.back() + " is wrong");
  });

  if (!worker.is_owner()) return;
  for (uint64_t i = 0; i < kListedFiles; ++i) unlink_file(files[i]);
  std::for_each(levels.rbegin(), levels.rend(), remove_directory);
}

void run_changes(const Worker& worker, uint64_t count) {
  const auto paths_from = [&](const std::string& prefix) {
    return Paths(count, [&](uint64_t i) { return numbered(prefix, i); });
  };
  const std::string own = own_name(worker, "own");
  const Paths created = paths_from(own_name(worker, "file"));
  const Paths renamed = paths_from(own_name(worker, "done"));
  const Paths moved = paths_from(own + "/file");
  make_directory(own);
  worker.measure("create", count, [&](uint64_t i) { create_file(created[i]); });
  worker.measure("rename", count, [&](uint64_t i) { rename_file(created[i], renamed[i]); });
  for (uint64_t i = 0; i < count; ++i) {
    stat_file(renamed[i]);
    rename_file(renamed[i], moved[i]);
  }
  worker.measure("move", count, [&](uint64_t i) { rename_file(moved[i], created[i]); });
  worker.measure("unlink", count, [&](uint64_t i) { unlink_file(created[i]); });
  remove_directory(own);
}

}  // namespace

void run_fxmark(const Worker& worker) {
  const uint64_t count = worker.options().operations;
  run_blocks(worker, count);
  run_sizes(worker, count);
  run_lookups(worker, count);
  run_changes(worker, count);
}

}  // namespace headpond::bench
