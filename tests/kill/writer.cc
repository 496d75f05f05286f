#include "tests/kill/writer.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

namespace headpond::kill_test {
namespace {

constexpr size_t kMostBytes = 100'000;

long must(long result, const char* call) {
  if (result < 0) fail(call);
  return result;
}

// For calls on names that other writers are changing too.
long racing(long result, const char* call) {
  const auto lost_races = {ENOENT, EEXIST, ENOTDIR, EISDIR, ENOTEMPTY, ELOOP, EPERM, EINVAL};
  return result < 0 && std::ranges::count(lost_races, errno) != 0 ? result : must(result, call);
}

// The size decides the bytes, so that a reader can tell a whole file from any other.
std::string contents_of_size(size_t size) {
  std::string data(size, static_cast<char>('a' + size % 26));
  return data;
}

class Writer {
 public:
  Writer(Slot& slot, uint64_t seed)
      : slot_(slot),
        random_(seed),
        stripes_(static_cast<int>(must(open("stripes", O_RDWR | O_CREAT, 0644), "open stripes"))),
        log_(static_cast<int>(must(open("log", O_WRONLY | O_CREAT | O_APPEND, 0644), "open log"))) {}

  void step() {
    switch (below(16)) {
      case 0: return publish();
      case 1: return check_published();
      case 2: return write_own_stripe();
      case 3: return append_to_log();
      case 4: return move_token();
      case 5: return below(8) == 0 ? list_directory() : use_unnamed_file();
      case 6:
      case 7:
      case 8: return change_data();
      default: return change_names();
    }
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  size_t any_size() { return 1 + below(below(4) == 0 ? kMostBytes : 200); }
  std::string any_directory() { return "d" + std::to_string(below(kDirectories)); }
  // Enough names to make a directory's index grow, and a few on which writers meet all the time.
  std::string any_path() { return any_directory() + "/" + std::to_string(below(below(2) == 0 ? 4 : 300)); }
  std::string published_path() { return any_directory() + "/published" + std::to_string(below(4)); }

  void publish() {
    const std::string draft = "draft" + std::to_string(slot_.index);
    const std::string data = contents_of_size(any_size());
    const int fd =
        static_cast<int>(must(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644), "open draft"));
    if (write(fd, data.data(), data.size()) != std::ssize(data)) fail("write draft");
    must(close(fd), "close draft");
    must(rename(draft.c_str(), published_path().c_str()), "publish");
  }

  void check_published() {
    const int fd = static_cast<int>(racing(open(published_path().c_str(), O_RDONLY), "open published"));
    if (fd < 0) return;
    std::string data(kMostBytes + 1, '\0');
    data.resize(must(read(fd, data.data(), data.size()), "read published"));
    if (data.empty() || data != contents_of_size(data.size())) fail("a published file is not whole");
    close(fd);
  }

  // Stripes are not aligned, so neighbours share blocks.
  void write_own_stripe() {
    const std::string data = contents_of_size(any_size());
    const auto offset = static_cast<off_t>(slot_.index * kMostBytes + below(kMostBytes - data.size() + 1));
    std::string found(data.size(), '\0');
    must(pwrite(stripes_, data.data(), data.size(), offset), "write stripe");
    must(pread(stripes_, found.data(), found.size(), offset), "read stripe");
    if (found != data) fail("a stripe does not hold what its only writer wrote");
  }

  // Sometimes under a file lock, which the others must get back if this writer dies with it.
  void append_to_log() {
    const bool locks = below(8) == 0;
    const std::string data = contents_of_size(any_size());
    if (locks) must(flock(log_, LOCK_EX), "lock log");
    if (write(log_, data.data(), data.size()) != std::ssize(data)) fail("append to log");
    if (below(100) == 0) must(ftruncate(log_, 0), "truncate log");
    if (locks) must(flock(log_, LOCK_UN), "unlock log");
  }

  void move_token() {
    const uint64_t count = slot_.token;
    must(rename(token_path(slot_, count).c_str(), token_path(slot_, count + 1).c_str()), "move token");
    slot_.token = count + 1;
  }

  void list_directory() {
    DIR* directory = opendir(any_directory().c_str());
    if (directory == nullptr) fail("opendir");
    errno = 0;
    while (readdir(directory) != nullptr) continue;
    if (errno != 0) fail("readdir");
    closedir(directory);
  }

  // A writer that dies here leaves space that only its descriptor or its mapping held.
  void use_unnamed_file() {
    const int fd =
        static_cast<int>(must(open(any_directory().c_str(), O_TMPFILE | O_RDWR, 0644), "O_TMPFILE"));
    const size_t size = any_size();
    must(ftruncate(fd, static_cast<off_t>(size)), "size unnamed file");
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED) fail("mmap");
    close(fd);
    std::memset(mapping, 'm', size);
    must(munmap(mapping, size), "munmap");
  }

  void change_data() {
    const std::string path = any_path() + (below(4) == 0 ? "/file" : "");
    const int fd = static_cast<int>(racing(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW, 0644), "open"));
    if (fd < 0) return;
    const std::string data = contents_of_size(any_size());
    const auto offset = static_cast<off_t>(any_size() - 1);
    const int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    switch (below(6)) {
      case 0: must(ftruncate(fd, offset), "ftruncate"); break;
      case 1: must(fallocate(fd, below(2) == 0 ? 0 : punch, offset, std::ssize(data)), "fallocate"); break;
      case 2:
        if (fsetxattr(fd, "user.tag", data.data(), data.size() % 500, 0) != 0 && errno != EOPNOTSUPP) {
          fail("fsetxattr");
        }
        break;
      default: must(pwrite(fd, data.data(), data.size(), offset), "pwrite");
    }
    must(close(fd), "close");
  }

  void change_names() {
    const std::string first = any_path();
    const std::string second = any_path();
    const char* from = first.c_str();
    const char* to = second.c_str();
    switch (below(8)) {
      case 0: racing(mkdir(from, 0755), "mkdir"); break;
      case 1:
        racing(unlink((first + "/file").c_str()), "unlink");
        racing(rmdir(from), "rmdir");
        break;
      case 2: racing(link(from, to), "link"); break;
      case 3: racing(symlink(contents_of_size(1 + below(200)).c_str(), to), "symlink"); break;
      case 4: racing(rename(from, to), "rename"); break;
      case 5: racing(renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE), "exchange"); break;
      default: racing(unlink(from), "unlink");
    }
  }

  Slot& slot_;
  std::mt19937_64 random_;
  int stripes_;
  int log_;
};

}  // namespace

std::string token_path(const Slot& slot, uint64_t count) {
  return "d" + std::to_string(count % kDirectories) + "/token" + std::to_string(slot.index) + "-" +
         std::to_string(count);
}

void fail(const std::string& message) {
  std::fprintf(stderr, "kill-writers: %s (last error: %s)\n", message.c_str(), std::strerror(errno));
  _exit(1);
}

void write_until_killed(Slot& slot, uint64_t seed) {
  Writer writer(slot, seed);
  for (;; ++slot.operations) writer.step();
}

}  // namespace headpond::kill_test
