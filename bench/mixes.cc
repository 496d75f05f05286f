// The workloads "mail-server" and "file-server": mixes of calls on a changing set of files.
#include <cstring>

#include "bench/data_file.h"
#include "bench/paths.h"

namespace headpond::bench {
namespace {

constexpr size_t kMeanAppendBytes = 16 << 10;

// One process's files, and what each should hold: an endless pattern, from a place that depends on the file.
class FileSet {
 public:
  FileSet(const Worker& worker, uint64_t directories, size_t mean_bytes)
      : worker_(worker),
        sizes_(worker.options().files / worker.options().processes),
        directories_(directories),
        paths_(
            sizes_.size(),
            [&](uint64_t i) { return numbered(directory(i) + "/file", worker.rank() * sizes_.size() + i); }),
        random_(worker.rank()),
        mean_bytes_(mean_bytes) {
    if (sizes_.size() < 5) fail("each process needs at least five files: raise --files");
    std::memcpy(pattern(0) + kLargeBytes, pattern(0), kLargeBytes);
    for (uint64_t i = 0; worker.is_owner() && i < directories; ++i) make_directory(directory(i));
    worker.wait_for_all();
    for (const uint32_t file : worker.shuffled(sizes_.size(), 1)) absent_.push_back(file);
    while (present_.size() < sizes_.size() * 4 / 5) finish(create(draw_size()));
  }
  FileSet(const FileSet&) = delete;

  struct Open {
    int fd;
    uint32_t file;
  };

  size_t draw_size() {
    const double bytes = std::gamma_distribution(1.5, static_cast<double>(mean_bytes_) / 1.5)(random_);
    return std::clamp<size_t>(static_cast<size_t>(bytes), 1, kLargeBytes);
  }
  size_t draw_append() { return 1 + random_() % (2 * kMeanAppendBytes); }

  Open create(size_t bytes) {
    const uint32_t file = present_.emplace_back(take(absent_));
    const Open made = open_file(file, O_WRONLY | O_CREAT | O_EXCL);
    sizes_[file] = 0;
    append(made, bytes);
    return made;
  }
  Open open_any(int flags) { return open_file(any(), flags); }
  void append(Open open, size_t bytes) {
    if (write(open.fd, pattern(start(open.file) + sizes_[open.file]), bytes) != static_cast<ssize_t>(bytes)) {
      fail_call("write", paths_[open.file]);
    }
    sizes_[open.file] += bytes;
  }
  // Checks the size, and the last `checked_bytes` of each piece.
  void read_whole(Open open, size_t checked_bytes = 8) {
    char* const found = static_cast<char*>(found_.data());
    uint64_t offset = 0;
    for (ssize_t got = 0; (got = read(open.fd, found, kLargeBytes)) != 0; offset += got) {
      if (got < 0) fail_call("read", paths_[open.file]);
      const size_t skipped = got - std::min<size_t>(got, checked_bytes);
      if (std::memcmp(found + skipped, pattern(start(open.file) + offset + skipped), got - skipped) != 0)
        break;
    }
    if (offset != sizes_[open.file]) fail(std::string(paths_[open.file]) + " has wrong bytes");
  }
  void sync(Open open) const {
    if (fsync(open.fd) != 0) fail_call("fsync", paths_[open.file]);
  }
  void finish(Open open) const {
    if (close(open.fd) != 0) fail_call("close", paths_[open.file]);
  }
  void stat_any() { stat_file(paths_[any()]); }
  void unlink_any() { unlink_file(paths_[absent_.emplace_back(take(present_))]); }

  void check_and_remove() {
    for (const uint32_t file : present_) {
      const Open open = open_file(file, O_RDONLY);
      read_whole(open, kLargeBytes);
      finish(open);
      unlink_file(paths_[file]);
    }
    worker_.wait_for_all();
    for (uint64_t i = 0; worker_.is_owner() && i < directories_; ++i) remove_directory(directory(i));
  }

 private:
  std::string directory(uint64_t i) const { return numbered(worker_.path("dir"), i % directories_); }
  static uint64_t start(uint32_t file) { return uint64_t{file} * 64; }
  char* pattern(uint64_t place) const { return static_cast<char*>(pattern_.data()) + place % kLargeBytes; }
  uint32_t any() { return present_[random_() % present_.size()]; }
  uint32_t take(std::vector<uint32_t>& files) {
    std::swap(files[random_() % files.size()], files.back());
    const uint32_t file = files.back();
    files.pop_back();
    return file;
  }
  Open open_file(uint32_t file, int flags) const {
    const int fd = open(paths_[file], flags, 0644);
    if (fd < 0) fail_call("open", paths_[file]);
    return {fd, file};
  }

  const Worker& worker_;
  std::vector<uint64_t> sizes_;
  uint64_t directories_;
  Paths paths_;
  std::vector<uint32_t> present_, absent_;
  std::mt19937_64 random_;
  size_t mean_bytes_;
  Record pattern_{2 * kLargeBytes, 1};  // Twice over, so that a piece may start anywhere in the first.
  Record found_{kLargeBytes, 2};
};

void read_any(FileSet& files) {
  const FileSet::Open open = files.open_any(O_RDONLY);
  files.read_whole(open);
  files.finish(open);
}

}  // namespace

void run_mail_server(const Worker& worker) {
  FileSet files(worker, 1, 16 << 10);
  worker.measure("mail-server", worker.options().operations, [&](uint64_t) {
    files.unlink_any();
    const FileSet::Open made = files.create(files.draw_append());
    files.sync(made);
    files.finish(made);
    const FileSet::Open old = files.open_any(O_RDWR);
    files.read_whole(old);
    files.append(old, files.draw_append());
    files.sync(old);
    files.finish(old);
    read_any(files);
  });
  files.check_and_remove();
}

void run_file_server(const Worker& worker) {
  FileSet files(worker, std::max<uint64_t>(1, worker.options().files / 20), 128 << 10);
  worker.measure("file-server", worker.options().operations, [&](uint64_t) {
    files.finish(files.create(files.draw_size()));
    const FileSet::Open old = files.open_any(O_WRONLY | O_APPEND);
    files.append(old, files.draw_append());
    files.finish(old);
    read_any(files);
    files.unlink_any();
    files.stat_any();
  });
  files.check_and_remove();
}

}  // namespace headpond::bench
