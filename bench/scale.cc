// The workloads that make very many empty files and leave them: "scale" times calls among them, "fill" does
// not.
#include <algorithm>
#include <cmath>
#include <span>

#include "bench/paths.h"

namespace headpond::bench {
namespace {

constexpr uint64_t kFilesPerLeaf = 100;
constexpr uint64_t kBatch = 100'000;
constexpr uint64_t kSampledRows = 4;

// Numbered files, in one directory or in the leaves of a tree that is no wider than it must be.
class Tree {
 public:
  explicit Tree(const Worker& worker)
      : root_(worker.path("")),
        depth_(worker.options().depth),
        leaves_((worker.options().files + kFilesPerLeaf - 1) / kFilesPerLeaf) {
    while (depth_ != 0 && std::pow(fanout_, depth_) < static_cast<double>(leaves_)) ++fanout_;
  }

  void make_directories() const {
    std::string previous;
    for (uint64_t leaf = 0; depth_ != 0 && leaf < leaves_; ++leaf) {
      const std::string path = directory(leaf);
      const auto common = static_cast<size_t>(std::ranges::mismatch(path, previous).in1 - path.begin());
      for (size_t end = std::max(common, root_.size()); end < path.size(); ++end) {
        if (path[end] == '/') make_directory(path.substr(0, end));
      }
      previous = path;
    }
  }

  std::string path(const char* stem, uint64_t file) const {
    return numbered(directory(file / kFilesPerLeaf) + stem, file);
  }
  Paths paths(const char* stem, std::span<const uint32_t> files) const {
    return {files.size(), [&](uint64_t i) { return path(stem, files[i]); }};
  }

 private:
  std::string directory(uint64_t leaf) const {
    const size_t width = std::to_string(fanout_ - 1).size();
    std::string levels;
    for (int level = 0; level < depth_; ++level, leaf /= fanout_) {
      const std::string digits = std::to_string(leaf % fanout_);
      levels.insert(0, "dir" + std::string(width - digits.size(), '0') + digits + "/");
    }
    return root_ + levels;
  }

  std::string root_;
  int depth_;
  uint64_t leaves_;
  uint64_t fanout_ = 2;
};

// An index grows in waves, so the figure is the mean over all the files and not the cost of the last few.
void create_all(const Worker& worker, const Tree& tree) {
  const uint64_t files = worker.options().files;
  int64_t total_ns = 0;
  for (uint64_t first = 0; first < files; first += kBatch) {
    const uint64_t count = std::min(kBatch, files - first);
    const Paths paths(count, [&](uint64_t i) { return tree.path("file", first + i); });
    total_ns += worker.time("create", count, [&](uint64_t i) { create_file(paths[i]); });
  }
  print_row("create", files, static_cast<double>(total_ns) / static_cast<double>(files));
}

// Each row gets its own part of `files`, so that none finds what another has brought into the cache.
void run_sampled(const Worker& worker, const Tree& tree, std::span<const uint32_t> files,
                 const char* suffix) {
  const uint64_t count = worker.options().operations;
  const auto part = [&](uint64_t row) { return files.subspan(row * count, count); };
  const auto measure = [&](std::string row, auto call) {
    worker.measure((row += suffix).c_str(), count, call);
  };

  Paths paths = tree.paths("file", part(0));
  measure("stat", [&](uint64_t i) { stat_file(paths[i]); });
  paths = tree.paths("file", part(1));
  measure("open", [&](uint64_t i) { open_file(paths[i]); });

  paths = tree.paths("file", part(2));
  const Paths new_paths = tree.paths("done", part(2));
  measure("rename", [&](uint64_t i) { rename_file(paths[i], new_paths[i]); });
  // Undoing a row proves that it was done, and keeps the number of files.
  for (uint64_t i = 0; i < count; ++i) {
    stat_file(new_paths[i]);
    rename_file(new_paths[i], paths[i]);
  }

  paths = tree.paths("file", part(3));
  measure("unlink", [&](uint64_t i) { unlink_file(paths[i]); });
  for (uint64_t i = 0; i < count; ++i) create_file(paths[i]);
}

}  // namespace

void run_scale(const Worker& worker) {
  const uint64_t sampled = kSampledRows * worker.options().operations;
  const uint64_t files = worker.options().files;
  if (files < sampled) fail("--files must be at least four times --operations");
  const Tree tree(worker);
  tree.make_directories();
  create_all(worker, tree);

  std::vector<uint32_t> order(sampled);
  for (uint64_t i = 0; i < sampled; ++i) order[i] = static_cast<uint32_t>((files - sampled) / 2 + i);
  run_sampled(worker, tree, order, "");
  run_sampled(worker, tree, worker.shuffled(files, 1), "-shuffled");
}

// Each directory holds up to ten others, and an equal share of the files.
void run_fill(const Worker& worker) {
  const uint64_t files = worker.options().files;
  std::vector<std::string> directories(worker.options().directories);
  for (uint64_t i = 0, file = 0; i < directories.size(); ++i) {
    directories[i] = numbered(i == 0 ? worker.path("dir") : directories[(i - 1) / 10] + "/dir", i);
    make_directory(directories[i]);
    for (; file < files * (i + 1) / directories.size(); ++file) {
      create_file(numbered(directories[i] + "/file", file).c_str());
    }
  }
}

}  // namespace headpond::bench
