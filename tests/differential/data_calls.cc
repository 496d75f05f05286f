// Steps that read, write, size and copy files.
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include <algorithm>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

struct stat status_of(int fd) {
  struct stat status {};
  fstat(fd, &status);
  return status;
}

// Cuts the text into up to four parts, some of which may be empty.
std::vector<iovec> cut(Run& run, std::string& text) {
  std::vector<iovec> parts(1 + run.below(4));
  size_t done = 0;
  for (iovec& part : parts) {
    const size_t rest = text.size() - done;
    part = {text.data() + done, &part == &parts.back() ? rest : run.chance(15) ? 0 : run.below(rest + 1)};
    done += part.iov_len;
  }
  return parts;
}

void read_data(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  std::string data(run.length(), '?');
  const std::vector<iovec> parts = cut(run, data);
  const int count = static_cast<int>(parts.size());
  switch (run.below(5)) {
    case 0: EITHER(read, fd, data.data(), data.size()); break;
    case 1: EITHER(readv, fd, parts.data(), count); break;
    case 2: EITHER(pread64, fd, data.data(), data.size(), run.offset()); break;
    case 3: EITHER(preadv, fd, parts.data(), count, run.offset()); break;
    default: SYS(preadv2, fd, parts.data(), count, run.chance(50) ? -1 : run.offset(), 0, 0);
  }
  run.note(digest(data));  // All of it: what lies past the count must be untouched.
}

void write_data(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  std::string data = run.bytes(run.length());
  const std::vector<iovec> parts = cut(run, data);
  const int count = static_cast<int>(parts.size());
  const int flags = run.maybe(30, RWF_APPEND) | run.maybe(10, RWF_DSYNC);
  if (flags != 0 || (fcntl(fd, F_GETFL) & O_APPEND) != 0) Run::refresh(fd);
  switch (run.below(5)) {
    case 0: EITHER(write, fd, data.data(), data.size()); break;
    case 1: EITHER(writev, fd, parts.data(), count); break;
    case 2:
      run.chance(50) ? CALL(pwrite, fd, data.data(), data.size(), run.offset())
                     : SYS(pwrite64, fd, data.data(), data.size(), run.offset());
      break;
    case 3: EITHER(pwritev, fd, parts.data(), count, run.offset()); break;
    default: SYS(pwritev2, fd, parts.data(), count, run.chance(50) ? -1 : run.offset(), 0, flags);
  }
  run.note("of " + std::to_string(data.size()));
}

void seek(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  if (S_ISDIR(status_of(fd).st_mode) || run.lent(fd)) return;
  EITHER(lseek, fd, 0, SEEK_CUR);
  const int whence = run.chance(3) ? 99 : run.one_of({SEEK_SET, SEEK_CUR, SEEK_END});
  EITHER(lseek, fd, whence != SEEK_SET && run.chance(60) ? -run.offset() : run.offset(), whence);
}

// True too if the descriptor cannot be read.
bool holds_only_zeros(int fd, off_t from, off_t to) {
  std::string data(to - from, '\0');
  return pread(fd, data.data(), data.size(), from) < 0 || data.find_first_not_of('\0') == std::string::npos;
}

// Where holes lie is the file system's to choose, so only the answer's lawfulness is written down.
void seek_hole_or_data(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  const struct stat status = status_of(fd);
  if (S_ISDIR(status.st_mode) || run.lent(fd)) return;
  const off_t size = status.st_size;
  const auto from = static_cast<off_t>(run.below(size + size / 8 + 2));
  const auto seek_is_lawful = [&](int, off_t, int whence) -> long {
    off_t found = lseek(fd, from, whence);
    if (found < 0 && errno == ENXIO && whence == SEEK_DATA && from < size) {
      found = size;  // Nothing but a hole is left.
    } else if (found < 0) {
      return -1;
    } else if (lseek(fd, 0, SEEK_CUR) != found || (whence == SEEK_DATA && found == size)) {
      return false;
    }
    if (from >= size || found < from || found > size) return false;
    return whence == SEEK_DATA ? holds_only_zeros(fd, from, found)
                               : found == size || holds_only_zeros(fd, found, found + 1);
  };
  CALL(seek_is_lawful, fd, from, run.one_of({SEEK_HOLE, SEEK_DATA}));
  lseek(fd, from, SEEK_SET);
}

void resize(Run& run) {
  if (run.chance(60)) {
    EITHER(ftruncate, run.descriptor(Want::kFile), run.offset());
    return;
  }
  const std::string path = run.path(Want::kFile);
  EITHER(truncate, path, run.offset());
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // As settle_time.
}

void allocate(Run& run) {
  constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
  const int fd = run.descriptor(Want::kFile);
  const int how = run.chance(3) ? FALLOC_FL_PUNCH_HOLE : run.one_of({0, FALLOC_FL_KEEP_SIZE, kPunch, kPunch});
  // Only newer kernels drop these bits here.
  if ((status_of(fd).st_mode & (S_ISUID | S_ISGID)) != 0) return;
  EITHER(fallocate, fd, how, run.offset(), run.length());
  Run::settle_time(fd);
}

void synchronize(Run& run) {
  const int fd = run.descriptor(Want::kAny);
  switch (run.below(5)) {
    case 0: EITHER(syncfs, fd); break;
    case 1:
      EITHER(sync_file_range, fd, run.offset(), run.offset(), static_cast<unsigned>(run.below(9)));
      break;
    case 2: EITHER(fsync, fd); break;
    default: EITHER(fdatasync, fd);
  }
}

void advise(Run& run) {
  const int fd = run.descriptor(Want::kAny);
  // tmpfs looks at no argument, where other file systems refuse bad ones.
  if (run.chance(50)) {
    SYS(fadvise64, fd, std::abs(run.offset()), run.length(), run.below(POSIX_FADV_NOREUSE + 1));
  } else {
    EITHER(readahead, fd, std::abs(run.offset()), run.length());
  }
}

void copy_range(Run& run) {
  const int from = run.descriptor(Want::kFile);
  const int to = run.descriptor(Want::kFile);
  off_t offsets[] = {std::abs(run.offset()) / 8, std::abs(run.offset())};
  Run::refresh(from);
  EITHER(copy_file_range, from, run.chance(60) || run.lent(from) ? &offsets[0] : nullptr, to,
         run.chance(60) || run.lent(to) ? &offsets[1] : nullptr, run.length(), 0U);
  run.note("offsets " + std::to_string(offsets[0]) + " " + std::to_string(offsets[1]));
  Run::settle_time(to);
}

// Between two of the run's files, or to or from one of the kernel's.
void send_file(Run& run) {
  const int outside = memfd_create("outside", 0);
  std::string data = run.bytes(run.length());
  CALL(pwrite, outside, data.data(), data.size(), 0);
  int ends[] = {run.descriptor(Want::kFile), run.descriptor(Want::kFile)};
  // Within one file the result depends on how the kernel cuts up the work.
  if (status_of(ends[0]).st_ino == status_of(ends[1]).st_ino || run.chance(50)) ends[run.below(2)] = outside;
  if (ends[0] != ends[1] && !run.lent(ends[0]) && !S_ISDIR(status_of(ends[1]).st_mode)) {
    off_t offset = std::abs(run.offset()) / 8;
    EITHER(sendfile, ends[0], ends[1], run.chance(60) || run.lent(ends[1]) ? &offset : nullptr, run.length());
    data.resize(status_of(outside).st_size);
    run.note("offset " + std::to_string(offset));
    CALL(pread, outside, data.data(), data.size(), 0);
    run.note(digest(data));
    Run::settle_time(ends[0]);
  }
  close(outside);
}

// No more than an empty pipe takes at once, however it is cut into pages.
void splice_pipe(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  int ends[2];
  if (run.origin(fd) == Origin::kClosed || S_ISDIR(status_of(fd).st_mode) || pipe2(ends, O_NONBLOCK) != 0)
    return;
  std::string data = run.bytes(1 + run.length() % 20'000);
  off_t offset = std::abs(run.offset()) / 8;
  off_t* given = run.chance(60) || run.lent(fd) ? &offset : nullptr;
  if (run.chance(50)) {
    EITHER(write, ends[1], data.data(), data.size());
    EITHER(splice, ends[0], nullptr, fd, given, data.size(), 0U);
  } else {
    EITHER(splice, fd, given, ends[1], nullptr, data.size(), 0U);
  }
  run.note("offset " + std::to_string(offset));
  EITHER(read, ends[0], data.data(), data.size());
  run.note(digest(data));
  close(ends[0]);
  close(ends[1]);
}

}  // namespace

std::vector<Step> data_steps() {
  return {{"read", 12, read_data},    {"write", 16, write_data},
          {"lseek", 4, seek},         {"seek-hole", 3, seek_hole_or_data},
          {"truncate", 4, resize},    {"fallocate", 3, allocate},
          {"fsync", 1, synchronize},  {"copy_file_range", 3, copy_range},
          {"sendfile", 2, send_file}, {"splice", 2, splice_pipe},
          {"advise", 1, advise}};
}

}  // namespace headpond::differential
