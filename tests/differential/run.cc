#include "tests/differential/run.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>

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

bool is_removed(int fd) {
  struct stat status {};
  return fstatat(fd, "", &status, AT_EMPTY_PATH) != 0 ? errno == ENOENT : status.st_nlink == 0;
}

uint64_t random_below(Board& board, uint64_t limit) {
  uint64_t& state = board.random_state;
  state = state * 6364136223846793005U + 1442695040888963407U;
  const uint64_t mixed = (state ^ (state >> 32)) * 0xd6e8feb86659fd93U;
  return (mixed ^ (mixed >> 32)) % limit;
}

const std::vector<Step>& all_steps() {
  static const std::vector<Step> steps = [] {
    std::vector<Step> all;
    for (const auto& some : {descriptor_steps(), lock_steps(), data_steps(), name_steps(), attribute_steps(),
                             mapping_steps(), kernel_steps(), process_steps()}) {
      all.insert(all.end(), some.begin(), some.end());
    }
    return all;
  }();
  return steps;
}

Run::Run(Board& shared, size_t index)
    : board(shared), worker(index), root(shared.root), features(shared.features) {}

void Run::make_root() {
  Run& run = *this;
  umask(022);
  struct stat status {};
  // The root must inherit nothing from its parent that the other run's would not.
  if (CALL(mkdir, root, Octal{0755}) != 0 || CALL(chown, root, geteuid(), getegid()) != 0 ||
      CALL(chmod, root, Octal{0755}) != 0 || CALL(chdir, root) != 0 || stat(".", &status) != 0) {
    _exit(1);
  }
  board.root_inode = status.st_ino;
}

void Run::take_stock() {
  for (int fd = 0; fd < kBoardDescriptor; ++fd) {
    if (origin(fd) == Origin::kClosed) continue;
    if (call("fcntl", fcntl, fd, F_GETFD) < 0) {
      closed(fd);
    } else {
      descriptors.push_back(fd);
    }
  }
}

void Run::take_step() {
  const unsigned total = std::accumulate(board.weights.begin(), board.weights.end(), 0U);
  if (total == 0) return;
  size_t index = 0;
  for (uint64_t lot = below(total); lot >= board.weights[index]; ++index) lot -= board.weights[index];
  take(all_steps()[index]);
}

void Run::take(const Step& step) {
  if (features.mounted && std::exchange(removals_seen_, board.removals) != board.removals)
    let_go_of_removed_files();
  step.take(*this);
}

// The mount is not told of O_PATH descriptors and working directories, so they keep no file alive.
void Run::let_go_of_removed_files() {
  if (is_removed(AT_FDCWD)) go_home(*this);
  for (const int fd : std::vector(descriptors)) {
    struct stat status {};
    if (!by_mount(fd) || !is_removed(fd)) continue;
    if (!is_path_only(fd) && fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) continue;
    call("close", close, fd);
    closed(fd);
  }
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
  // An ordinary user's mount is not asked about "." and "..", so it cannot refuse them.
  const unsigned searchable =
      board.routes != Routes::kPreload && getuid() != 0 && !features.other_users ? S_IXUSR : 0;
  return {searchable | static_cast<unsigned>(chance(50) ? below(010000)
                                                        : one_of({0644, 0555, 0333, 02775, 06755, 01777}))};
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

void Run::opened(long fd, Origin served_by) {
  if (fd < 0) return;
  self().origins.at(fd) = served_by;
  if (std::ranges::count(descriptors, fd) != 0) return;
  if (descriptors.size() == kMostDescriptors) {
    const int victim = descriptors[below(descriptors.size())];
    call("close", close, victim);
    closed(victim);
  }
  descriptors.push_back(static_cast<int>(fd));
}

void Run::closed(int fd) {
  std::erase(descriptors, fd);
  if (fd >= 0) self().origins.at(fd) = Origin::kClosed;
  last_closed_ = fd;
}

void Run::write_down(std::string_view text) {
  if (text.size() > sizeof board.transcript - board.length) {
    std::fputs("differential: the transcript is full: ask for fewer steps\n", stderr);
    _exit(1);
  }
  std::memcpy(board.transcript + board.length, text.data(), text.size());
  board.length += text.size();
}

long Run::result(long value) {
  write_down(" = " + (value == -1 ? std::string(strerrorname_np(errno)) : std::to_string(value)));
  return value;
}

void Run::expect_refusal(const char* name, int error, long outcome) {
  const bool as_documented = !board.in_buffer || !self().preloaded || (outcome == -1 && errno == error);
  write_down("\n" + std::string(name) + (as_documented ? "() = refused" : "() = not refused as documented"));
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
