// One process's share of a seeded sequence of calls in one directory, written down as a transcript.
//
// A run chooses each call from the seed and from what earlier calls returned. Two file systems that behave
// alike therefore give equal transcripts, and the first line that differs is the first difference.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/hook/raw_syscall.h"
#include "tests/differential/board.h"
#include "tests/differential/numbers.h"

namespace headpond::differential {

inline constexpr uid_t kOtherUser = 4321;
inline constexpr gid_t kOtherGroup = 8765;

// Flags and modes, for the transcript.
struct Octal {
  unsigned value;
};

// An argument that differs from run to run.
struct Unshown {
  long value;
};

// What a path should name, if such a thing can be found.
enum class Want { kAny, kAbsent, kExisting, kFile, kDirectory, kSymlink };

// The first two arguments of an *at call.
struct Place {
  int directory;
  std::string path;
};

std::string digest(std::string_view bytes);

// Uses no library distribution, so a seed means the same everywhere.
uint64_t random_below(Board& board, uint64_t limit);

struct Step;

class Run {
 public:
  struct Mapping {
    char* address;
    size_t length;
    off_t offset;
    int fd;  // Its own, to learn the file's size.
  };

  Run(Board& shared, size_t index);

  // The first thing that a run's first program does, and that every later one does.
  void make_root();
  void take_stock();

  void take_step();
  void take(const Step& step);
  Worker& self() const { return board.workers[worker]; }

  // Choices.
  uint64_t below(uint64_t limit) { return random_below(board, limit); }
  bool chance(unsigned percent) { return below(100) < percent; }
  template <typename T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }
  int maybe(unsigned percent, int flag) { return chance(percent) ? flag : 0; }
  size_t length();
  off_t offset();
  Octal mode();
  std::string bytes(size_t count);

  // Mostly an open descriptor of the wanted kind, sometimes any other, and rarely a closed one.
  int descriptor(Want want);
  void opened(long fd, Origin served_by);
  void closed(int fd);

  // Steps keep clear of the differences that docs/compatibility.md lists, most of which depend on the route.
  Origin origin(int fd) const {
    return fd >= 0 && fd < kBoardDescriptor ? self().origins[fd] : Origin::kClosed;
  }
  bool by_mount(int fd) const { return origin(fd) == Origin::kMount || lent(fd); }
  bool lent(int fd) const { return origin(fd) == Origin::kLent; }
  static bool is_path_only(int fd) { return (std::max(fcntl(fd, F_GETFL), 0) & O_PATH) != 0; }
  Origin origin_of_file_in(int directory) const {
    if (!self().preloaded) return Origin::kMount;
    return by_mount(directory) ? Origin::kLent : Origin::kPreload;  // Either may have served it.
  }

  // Neither ever leads out of the root, whether or not the call follows a final link.
  std::string path(Want want, int directory = AT_FDCWD);
  Place place(Want want);
  std::string link_target();

  // Makes a call, and writes down its arguments and its result. Use CALL.
  template <typename Function, typename... Arguments>
  long call(const char* name, Function function, const Arguments&... arguments) {
    std::string shown;
    (((shown += ", ") += show(arguments)), ...);
    write_down("\n" + std::string(name) + "(" + shown.erase(0, 2) + ")");
    return result(static_cast<long>(function(unwrap(arguments)...)));
  }
  // The same for a system call by its number. Use SYS.
  template <typename... Arguments>
  long call_by_number(const char* name, long number, const Arguments&... arguments) {
    return call(
        name, [number](auto... words) { return syscall(number, hook::syscall_argument(words)...); },
        arguments...);
  }
  // Use REFUSED.
  void expect_refusal(const char* name, int error, long outcome);
  // Adds to the current line.
  void note(const std::string& text) { write_down(" " + text); }
  void write_down(std::string_view text);
  std::string show(const std::string& text) const;

  // After a call that POSIX allows to change the file's time or to leave it.
  static void settle_time(int fd) { futimens(fd, nullptr); }

  // Before a call for which the kernel goes by the size or owner that it last heard of from the mount.
  static void refresh(int fd) {
    struct stat status {};
    fstat(fd, &status);
  }

  Board& board;
  size_t worker;
  const std::string root;
  const Features features;
  std::vector<int> descriptors;
  std::vector<Mapping> mappings;

 private:
  long result(long value);
  void let_go_of_removed_files();
  bool leaves_root(int directory, const std::string& path) const;
  std::string name_in(int directory, const std::string& prefix, Want want);
  std::string any_path(int directory, Want want);

  static std::string show(Octal number);
  template <typename T>
  static std::string show(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) return std::to_string(value);
    return std::is_null_pointer_v<T> ? "NULL" : "_";
  }
  static const char* unwrap(const std::string& text) { return text.c_str(); }
  static long unwrap(Unshown number) { return number.value; }
  static unsigned unwrap(Octal number) { return number.value; }
  template <typename T>
  static T unwrap(const T& value) {
    return value;
  }

  int last_closed_ = -1;
  uint64_t removals_seen_ = UINT64_MAX;
};

// A function, a system call, and one or the other by chance. libc's function may make another system call.
#define CALL(function, ...) run.call(#function, function, __VA_ARGS__)
#define SYS(name, ...) run.call_by_number("SYS_" #name, SYS_##name, __VA_ARGS__)
#define EITHER(name, ...) (run.chance(50) ? CALL(name, __VA_ARGS__) : SYS(name, __VA_ARGS__))
// A system call that the preload is documented to refuse. What the kernel answers is not written down.
#define REFUSED(error, name, ...) run.expect_refusal("SYS_" #name, error, syscall(SYS_##name, __VA_ARGS__))

// A step makes a call or a few, and is chosen in proportion to its weight.
struct Step {
  std::string_view name;
  unsigned weight;
  void (*take)(Run&);
};

std::vector<Step> attribute_steps();
std::vector<Step> data_steps();
std::vector<Step> descriptor_steps();
std::vector<Step> kernel_steps();
std::vector<Step> lock_steps();
std::vector<Step> mapping_steps();
std::vector<Step> name_steps();
std::vector<Step> process_steps();
const std::vector<Step>& all_steps();

bool is_removed(int fd);
void go_home(Run& run);
void unmap_all(Run& run);

// The fields of a status that do not depend on the file system or the time of day.
std::string describe(const struct stat& status);

void describe_descriptors(Run& run);
void describe_and_remove_tree(Run& run);

// Has the kernel look up every directory, so that it learns where the preload has moved them.
void show_tree_to_kernel(Run& run);

}  // namespace headpond::differential
