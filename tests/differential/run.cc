#include "tests/differential/run.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace headpond::differential {
namespace {

constexpr size_t kMostDescriptors = 12;
// The steps that set times choose earlier ones, and the clock gives later ones.
constexpr time_t kRecentSeconds = 1'000'000'000;

}  // namespace

std::string digest(std::string_view bytes) {
  return std::to_string(bytes.size()) + " bytes #" +
         std::to_string(std::hash<std::string_view>()(bytes) >> 16);
}

std::string describe(const struct stat& status) {
  char text[128];
  std::snprintf(text, sizeof text, "mode=%o links=%zu owner=%u:%u size=%ld mtime=", status.st_mode,
                static_cast<size_t>(status.st_nlink), status.st_uid, status.st_gid,
                S_ISDIR(status.st_mode) ? 0 : status.st_size);
  if (status.st_mtim.tv_sec >= kRecentSeconds) return std::string(text) + "recent";
  return text + std::to_string(status.st_mtim.tv_sec) + "+" + std::to_string(status.st_mtim.tv_nsec);
}

Run::Run(std::string root_path, uint64_t seed, Features available, Transcript& transcript)
    : root(std::move(root_path)), features(available), transcript_(transcript), state_(seed) {
  Run& run = *this;
  umask(022);
  // The root must inherit nothing from its parent that the other run's would not.
  if (CALL(mkdir, root, Octal{0755}) != 0 || CALL(chown, root, geteuid(), getegid()) != 0 ||
      CALL(chmod, root, Octal{0755}) != 0 || CALL(chdir, root) != 0 || stat(".", &root_status_) != 0) {
    _exit(1);
  }
}

uint64_t Run::below(uint64_t limit) {
  state_ = state_ * 6364136223846793005U + 1442695040888963407U;
  const uint64_t mixed = (state_ ^ (state_ >> 32)) * 0xd6e8feb86659fd93U;
  return (mixed ^ (mixed >> 32)) % limit;
}

// Sizes gather where a file system changes its ways: in the inode, at a block, and at a huge page.
size_t Run::length() {
  const uint64_t kind = below(100);
  if (kind < 3) return 0;
  if (kind < 45) return 1 + below(300);
  if (kind < 70) return (1 + below(3)) * 4096 + one_of({-1, 0, 0, 1});
  if (kind < 96) return below(20'000);
  return kind < 99 ? below(300'000) : below(2'500'000);
}

off_t Run::offset() {
  if (chance(2)) return -static_cast<off_t>(1 + below(10));
  if (chance(3)) return static_cast<off_t>((1 + below(2)) * (2 << 20) - below(5000));
  return chance(20) ? 0 : static_cast<off_t>(length());
}

Octal Run::mode() {
  if (chance(70)) return {one_of({0777U, 0755U, 0700U})};
  return {
      static_cast<unsigned>(chance(50) ? below(010000) : one_of({0644, 0555, 0333, 02775, 06755, 01777}))};
}

std::string Run::bytes(size_t count) {
  std::string text(count, '\0');
  for (size_t done = 0; done < count; done += sizeof(uint64_t)) {
    const uint64_t word = below(UINT64_MAX) | 0x0101010101010101;  // No zeros, which holes are made of.
    std::memcpy(&text[done], &word, std::min(sizeof word, count - done));
  }
  return text;
}

int Run::descriptor(Want want) {
  if (descriptors.empty() || chance(2)) return last_closed_;
  int fd = descriptors[below(descriptors.size())];
  if (want == Want::kAny || chance(6)) return fd;
  struct stat status {};
  for (int tries = 0; tries < 8; ++tries) {
    if (fstat(fd, &status) == 0 &&
        (want == Want::kDirectory ? S_ISDIR(status.st_mode) : S_ISREG(status.st_mode))) {
      break;
    }
    fd = descriptors[below(descriptors.size())];
  }
  return fd;
}

void Run::opened(long fd) {
  if (fd < 0 || std::ranges::count(descriptors, fd) != 0) return;
  if (descriptors.size() == kMostDescriptors) {
    const int victim = descriptors[below(descriptors.size())];
    call("close", close, victim);
    closed(victim);
  }
  descriptors.push_back(static_cast<int>(fd));
}

void Run::closed(int fd) {
  std::erase(descriptors, fd);
  last_closed_ = fd;
}

void Run::write_down(std::string_view text) {
  if (text.size() > sizeof transcript_.text - transcript_.length) {
    std::fputs("differential: the transcript is full: ask for fewer steps\n", stderr);
    _exit(1);
  }
  std::memcpy(transcript_.text + transcript_.length, text.data(), text.size());
  transcript_.length += text.size();
}

long Run::result(long value) {
  write_down(" = " + (value == -1 ? std::string(strerrorname_np(errno)) : std::to_string(value)));
  return value;
}

// Quotes the text, with ROOT for the root's path and x{255} for a long run of one byte.
std::string Run::show(const std::string& text) const {
  std::string shown = "\"";
  size_t next = 0;
  if (text.starts_with(root)) {
    shown += "ROOT";
    next = root.size();
  }
  while (next < text.size()) {
    const auto byte = static_cast<unsigned char>(text[next]);
    const size_t repeats = std::min(text.find_first_not_of(text[next], next), text.size()) - next;
    char escaped[8];
    std::snprintf(escaped, sizeof escaped, byte < ' ' || byte > '~' ? "\\x%02x" : "%c", byte);
    shown += escaped;
    if (repeats > 4) shown += "{" + std::to_string(repeats) + "}";
    next += repeats > 4 ? repeats : 1;
  }
  return shown + "\"";
}

std::string Run::show(Octal number) {
  char text[16];
  std::snprintf(text, sizeof text, "%#o", number.value);
  return text;
}

}  // namespace headpond::differential
