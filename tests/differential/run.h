// One seeded sequence of calls in one directory, written down as a transcript.
//
// A run chooses each call from the seed and from what earlier calls returned. Two file systems that behave
// alike therefore give equal transcripts, and the first line that differs is the first difference.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace headpond::differential {

// Lies in shared memory, so that it outlives a run that crashes or hangs.
struct Transcript {
  size_t length;
  char text[size_t{1} << 28];
};

// What tmpfs does only since Linux 6.6. Where the reference lacks one, it is not tried.
struct Features {
  bool direct_io;
  bool user_xattrs;
};

// Flags and modes, for the transcript.
struct Octal {
  unsigned value;
};

// What a path should name, if such a thing can be found.
enum class Want { kAny, kAbsent, kExisting, kFile, kDirectory, kSymlink };

// The first two arguments of an *at call.
struct Place {
  int directory;
  std::string path;
};

std::string digest(std::string_view bytes);

class Run {
 public:
  struct Mapping {
    char* address;
    size_t length;
    off_t offset;
    int fd;  // Its own, to learn the file's size.
  };

  Run(std::string root_path, uint64_t seed, Features available, Transcript& transcript);

  // Choices. They use no library distribution, so a seed means the same everywhere.
  uint64_t below(uint64_t limit);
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
  void opened(long fd);
  void closed(int fd);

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
  // Adds to the current line.
  void note(const std::string& text) { write_down(" " + text); }
  void write_down(std::string_view text);
  std::string show(const std::string& text) const;

  // After a call that POSIX allows to change the file's time or to leave it.
  static void settle_time(int fd) { futimens(fd, nullptr); }

  const std::string root;
  const Features features;
  std::vector<int> descriptors;
  std::vector<Mapping> mappings;

 private:
  long result(long value);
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
  static unsigned unwrap(Octal number) { return number.value; }
  template <typename T>
  static T unwrap(const T& value) {
    return value;
  }

  Transcript& transcript_;
  uint64_t state_;
  struct stat root_status_ {};
  int last_closed_ = -1;
};

#define CALL(function, ...) run.call(#function, function, __VA_ARGS__)

// A step makes a call or a few, and is chosen in proportion to its weight.
struct Step {
  const char* name;
  unsigned weight;
  void (*take)(Run&);
};

std::vector<Step> attribute_steps();
std::vector<Step> data_steps();
std::vector<Step> descriptor_steps();
std::vector<Step> mapping_steps();
std::vector<Step> name_steps();

// The fields of a status that do not depend on the file system or the time of day.
std::string describe(const struct stat& status);

// Writes down every open file and the whole tree, and removes the tree.
void describe_and_remove_tree(Run& run);

}  // namespace headpond::differential
