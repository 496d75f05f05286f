// Paths for a run's calls. There are few names, so that calls often meet each other's files.
#include <climits>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

std::string any_name(Run& run) {
  if (run.chance(75)) return {static_cast<char>('a' + run.below(5))};
  return run.one_of<std::string>({"..f", "g \xff\n", std::string(40, 'm'), std::string(NAME_MAX, 'n')});
}

bool is_wanted(int directory, const std::string& path, Want want) {
  struct stat status {};
  const bool exists = fstatat(directory, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  switch (want) {
    case Want::kAny: return true;
    case Want::kAbsent: return !exists;
    case Want::kExisting: return exists;
    case Want::kFile: return exists && S_ISREG(status.st_mode);
    case Want::kDirectory: return exists && S_ISDIR(status.st_mode);
    case Want::kSymlink: return exists && S_ISLNK(status.st_mode);
  }
  return false;
}

}  // namespace

std::string Run::name_in(int directory, const std::string& prefix, Want want) {
  std::string name = any_name(*this);
  for (int tries = 0; tries < 10 && !is_wanted(directory, prefix + name, want); ++tries)
    name = any_name(*this);
  return name;
}

std::string Run::any_path(int directory, Want want) {
  if (chance(1)) return one_of<std::string>({"", ".", "..", "./"});
  std::string path = chance(25) ? root + "/" : "";
  for (int depth = 0; depth < 4 && chance(45); ++depth) {
    const std::string name = name_in(directory, path, chance(85) ? Want::kDirectory : Want::kSymlink);
    if (is_wanted(directory, path + name + "/", Want::kDirectory) || chance(10)) path += name + "/";
    if (chance(12)) path += one_of({"./", "../", "../", path.empty() ? "." : "/"});
  }
  if (chance(1)) return path + std::string(NAME_MAX + 1, 'n') + (chance(30) ? "/a" : "");
  const std::string name = name_in(directory, path, chance(85) ? want : Want::kAny);
  if (chance(1)) {  // The longest path that is allowed, or one byte more.
    path += "./";
    path.resize(PATH_MAX - name.size() - below(2), '/');
  }
  return path + name + (chance(8) ? one_of({"/", "/", "//", "/.", "/.."}) : "");
}

// Follows the path, links and all, and looks for a ".." that is taken at the root.
bool Run::leaves_root(int directory, const std::string& path) const {
  constexpr int kMostLinks = 41;  // One more than the kernel follows.
  std::string walked = ".";
  std::string rest = path;
  for (int links = 0; !rest.empty() && links < kMostLinks;) {
    if (rest.starts_with(root)) {
      walked = root;
      rest.erase(0, root.size());
    }
    const std::string name = rest.substr(0, rest.find('/'));
    rest.erase(0, name.size() + 1);
    if (name.empty() || name == ".") continue;
    std::string next = walked;
    next.append("/").append(name);
    if (next.size() >= PATH_MAX) return true;                                           // Too long to tell.
    if (links > 0 && root.size() + next.size() + rest.size() >= PATH_MAX) return true;  // Or for the preload.
    struct stat status {};
    if (name == ".." && fstatat(directory, walked.c_str(), &status, 0) == 0 &&
        status.st_ino == board.root_inode) {
      return true;
    }
    char target[PATH_MAX];
    const ssize_t size = readlinkat(directory, next.c_str(), target, sizeof target);
    if (size < 0) {
      walked = next;
    } else {
      rest.insert(0, "/").insert(0, target, size);
      ++links;
    }
  }
  return false;
}

std::string Run::path(Want want, int directory) {
  for (;;) {
    std::string path = any_path(directory, want);
    if (!leaves_root(directory, path)) return path;
  }
}

Place Run::place(Want want) {
  int directory = descriptor(Want::kDirectory);
  struct stat status {};
  const bool is_directory = fstat(directory, &status) == 0 && S_ISDIR(status.st_mode);
  if (chance(is_directory ? 20 : 90)) directory = AT_FDCWD;
  return {directory, path(want, directory)};
}

// Each use of a link is checked, so its target may point anywhere above it.
std::string Run::link_target() { return any_path(AT_FDCWD, chance(40) ? Want::kDirectory : Want::kExisting); }

}  // namespace headpond::differential
