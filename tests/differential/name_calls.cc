// Steps that change or read the tree of names, and the working directory.
#include <dirent.h>

#include <algorithm>
#include <climits>
#include <cstdio>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

Octal flags(int value) { return {static_cast<unsigned>(value)}; }

void make_directory(Run& run) {
  if (run.chance(50)) {
    CALL(mkdir, run.path(Want::kAbsent), run.mode());
  } else {
    const Place place = run.place(Want::kAbsent);
    CALL(mkdirat, place.directory, place.path, run.mode());
  }
}

void remove_name(Run& run) {
  const bool is_directory = run.chance(40);
  const Want want = is_directory ? Want::kDirectory : Want::kExisting;
  if (run.chance(50)) {
    const Place place = run.place(want);
    CALL(unlinkat, place.directory, place.path, flags(is_directory ? AT_REMOVEDIR : 0));
  } else if (is_directory) {
    CALL(rmdir, run.path(want));
  } else {
    CALL(unlink, run.path(want));
  }
}

void make_link(Run& run) {
  if (run.chance(30)) {
    CALL(link, run.path(Want::kFile), run.path(Want::kAbsent));
    return;
  }
  Place from = run.place(run.one_of({Want::kFile, Want::kSymlink}));
  const Place to = run.place(Want::kAbsent);
  int follow = run.maybe(50, AT_SYMLINK_FOLLOW);
  if (run.chance(30)) {  // How a file from O_TMPFILE gets a name.
    from = {AT_FDCWD, "/proc/self/fd/" + std::to_string(run.descriptor(Want::kFile))};
    follow = AT_SYMLINK_FOLLOW;
  }
  CALL(linkat, from.directory, from.path, to.directory, to.path, flags(follow));
}

void make_symlink(Run& run) {
  if (run.chance(50)) {
    CALL(symlink, run.link_target(), run.path(Want::kAbsent));
  } else {
    const Place place = run.place(Want::kAbsent);
    CALL(symlinkat, run.link_target(), place.directory, place.path);
  }
}

void read_symlink(Run& run) {
  std::string target(PATH_MAX, '\0');
  const Place place = run.place(Want::kSymlink);
  // The first byte of an absolute target is all that the two roots are sure to share.
  const auto room = run.one_of<size_t>({0, 1, PATH_MAX, PATH_MAX, PATH_MAX});
  const long size = place.directory == AT_FDCWD
                        ? CALL(readlink, place.path, target.data(), room)
                        : CALL(readlinkat, place.directory, place.path, target.data(), room);
  if (size >= 0) run.note(run.show(target.substr(0, size)));
}

void change_name(Run& run) {
  if (run.chance(35)) {
    CALL(rename, run.path(Want::kExisting), run.path(Want::kAny));
    return;
  }
  const int how =
      run.chance(3) ? RENAME_NOREPLACE | RENAME_EXCHANGE : run.one_of({0, RENAME_NOREPLACE, RENAME_EXCHANGE});
  const Place from = run.place(Want::kExisting);
  const Place to = run.place(how == RENAME_EXCHANGE ? Want::kExisting : Want::kAny);
  CALL(renameat2, from.directory, from.path, to.directory, to.path, flags(how));
}

// The order of entries, and so the share of each call, is the file system's to choose.
void list_directory(Run& run) {
  int fd = run.descriptor(Want::kDirectory);
  if (run.chance(50)) {
    fd = static_cast<int>(CALL(open, run.path(Want::kDirectory), flags(O_RDONLY | O_DIRECTORY)));
    run.opened(fd);
  }
  CALL(lseek, fd, 0, SEEK_SET);
  alignas(dirent64) char buffer[4096];
  const auto room = run.one_of<size_t>({8, 280, 600, sizeof buffer});
  std::vector<std::string> entries;
  const auto getdents = [&](int, size_t) -> long {
    for (ssize_t size = 0; (size = getdents64(fd, buffer, room)) != 0;) {
      if (size < 0) return -1;
      for (ssize_t next = 0; next < size;) {
        const auto& entry = *reinterpret_cast<const dirent64*>(buffer + next);
        struct stat status {};
        const bool disagrees = std::string_view(entry.d_name) != ".." &&
                               fstatat(fd, entry.d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                               status.st_ino != entry.d_ino;
        entries.push_back(run.show(std::string(entry.d_name)) + ":" + std::to_string(entry.d_type) +
                          (disagrees ? ":wrong-inode" : ""));
        next += entry.d_reclen;
      }
    }
    return static_cast<long>(entries.size());
  };
  CALL(getdents, fd, room);
  lseek(fd, 0, SEEK_SET);  // Positions are arbitrary too, and could sway later calls.
  std::ranges::sort(entries);
  for (const std::string& entry : entries) run.note(entry);
}

void change_directory(Run& run) {
  if (run.chance(50)) {
    CALL(chdir, run.path(Want::kDirectory));
  } else {
    CALL(fchdir, run.descriptor(Want::kDirectory));
  }
}

void name_working_directory(Run& run) {
  char path[PATH_MAX];
  const auto getcwd = [&](size_t room) { return ::getcwd(path, room) == nullptr ? -1 : 0; };
  if (CALL(getcwd, run.chance(90) ? sizeof path : run.root.size() + run.below(4)) == 0) {
    run.note(run.show(std::string(path)));
  }
}

// Without this a run could spend the rest of its steps in a deleted or forbidden directory.
void go_home(Run& run) {
  CALL(chmod, run.root, Octal{0755});
  CALL(chdir, run.root);
}

}  // namespace

std::vector<Step> name_steps() {
  return {{"mkdir", 5, make_directory},
          {"unlink", 9, remove_name},
          {"link", 3, make_link},
          {"symlink", 3, make_symlink},
          {"readlink", 2, read_symlink},
          {"rename", 7, change_name},
          {"getdents", 3, list_directory},
          {"chdir", 3, change_directory},
          {"getcwd", 2, name_working_directory},
          {"home", 2, go_home}};
}

}  // namespace headpond::differential
