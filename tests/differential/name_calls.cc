// Steps that change or read the tree of names, and the working directory.
#include <dirent.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <tuple>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

Octal flags(int value) { return {static_cast<unsigned>(value)}; }

void make_directory(Run& run) {
  if (run.chance(50)) {
    EITHER(mkdir, run.path(Want::kAbsent), run.mode());
  } else {
    const Place place = run.place(Want::kAbsent);
    EITHER(mkdirat, place.directory, place.path, run.mode());
  }
}

// Opening a FIFO or a device is the kernel's business and may block, so they do not stay.
void make_node(Run& run) {
  const auto type = run.one_of<unsigned>({0, S_IFREG, S_IFSOCK, S_IFIFO, S_IFCHR, S_IFBLK, S_IFDIR, S_IFLNK});
  const Octal mode{type | run.mode().value};
  const dev_t device = makedev(240, run.below(1000));
  const Place place = run.place(Want::kAbsent);
  const long result = place.directory == AT_FDCWD
                          ? EITHER(mknod, place.path, mode, device)
                          : EITHER(mknodat, place.directory, place.path, mode, device);
  struct stat status {};
  if (result != 0 || fstatat(place.directory, place.path.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return;
  run.note(describe(status) + " device=" + std::to_string(status.st_rdev));
  if (!S_ISREG(status.st_mode) && !S_ISSOCK(status.st_mode)) EITHER(unlinkat, place.directory, place.path, 0);
}

void remove_name(Run& run) {
  ++run.board.removals;
  const bool is_directory = run.chance(40);
  const Want want = is_directory ? Want::kDirectory : Want::kExisting;
  if (run.chance(50)) {
    const Place place = run.place(want);
    EITHER(unlinkat, place.directory, place.path, flags(is_directory ? AT_REMOVEDIR : 0));
  } else if (is_directory) {
    EITHER(rmdir, run.path(want));
  } else {
    EITHER(unlink, run.path(want));
  }
}

void make_link(Run& run) {
  if (run.chance(30)) {
    EITHER(link, run.path(Want::kFile), run.path(Want::kAbsent));
    return;
  }
  Place from = run.place(run.one_of({Want::kFile, Want::kSymlink}));
  const Place to = run.place(Want::kAbsent);
  int follow = run.maybe(50, AT_SYMLINK_FOLLOW);
  if (run.chance(30)) {  // How a file from O_TMPFILE gets a name.
    const int fd = run.descriptor(Want::kFile);
    // The kernel allows it only if it has made the file itself.
    if (run.board.routes != Routes::kMount && run.by_mount(fd) && is_removed(fd)) return;
    from = {AT_FDCWD, "/proc/self/fd/" + std::to_string(fd)};
    follow = AT_SYMLINK_FOLLOW;
  }
  EITHER(linkat, from.directory, from.path, to.directory, to.path, flags(follow));
}

void make_symlink(Run& run) {
  if (run.chance(50)) {
    EITHER(symlink, run.link_target(), run.path(Want::kAbsent));
  } else {
    const Place place = run.place(Want::kAbsent);
    EITHER(symlinkat, run.link_target(), place.directory, place.path);
  }
}

void read_symlink(Run& run) {
  std::string target(PATH_MAX, '\0');
  const Place place = run.place(Want::kSymlink);
  // The first byte of an absolute target is all that the two roots are sure to share.
  const auto room = run.one_of<size_t>({0, 1, PATH_MAX, PATH_MAX, PATH_MAX});
  const long size = place.directory == AT_FDCWD
                        ? EITHER(readlink, place.path, target.data(), room)
                        : EITHER(readlinkat, place.directory, place.path, target.data(), room);
  if (size >= 0) run.note(run.show(target.substr(0, size)));
}

void change_name(Run& run) {
  ++run.board.removals;
  if (run.chance(35)) {
    if (EITHER(rename, run.path(Want::kExisting), run.path(Want::kAny)) == 0) show_tree_to_kernel(run);
    return;
  }
  const int how =
      run.chance(3) ? RENAME_NOREPLACE | RENAME_EXCHANGE : run.one_of({0, RENAME_NOREPLACE, RENAME_EXCHANGE});
  const Place from = run.place(Want::kExisting);
  const Place to = run.place(how == RENAME_EXCHANGE ? Want::kExisting : Want::kAny);
  const long result = how == 0 && run.chance(50)
                          ? EITHER(renameat, from.directory, from.path, to.directory, to.path)
                          : EITHER(renameat2, from.directory, from.path, to.directory, to.path, flags(how));
  if (result == 0) show_tree_to_kernel(run);
}

// The order of entries, and so the share of each call, is the file system's to choose.
void list_directory(Run& run) {
  int fd = run.descriptor(Want::kDirectory);
  if (run.chance(50)) {
    fd = static_cast<int>(CALL(open, run.path(Want::kDirectory), flags(O_RDONLY | O_DIRECTORY)));
    run.opened(fd, run.origin_of_file_in(AT_FDCWD));
  }
  if (run.lent(fd)) return;
  CALL(lseek, fd, 0, SEEK_SET);
  alignas(dirent64) char buffer[4096];
  const auto room = run.one_of<size_t>({8, 280, 600, sizeof buffer});
  std::vector<std::string> entries;
  const bool old_layout = run.chance(30);
  const auto read_all = [&](int, size_t) -> long {
    for (ssize_t size = 0;
         (size = syscall(old_layout ? SYS_getdents : SYS_getdents64, fd, buffer, room)) != 0;) {
      if (size < 0) return -1;
      for (ssize_t next = 0; next < size;) {
        const auto& entry = *reinterpret_cast<const dirent64*>(buffer + next);
        // The old layout has the name where the type is, and the type in its last byte.
        const char* name = buffer + next + offsetof(dirent64, d_name) - (old_layout ? 1 : 0);
        const int type = old_layout ? buffer[next + entry.d_reclen - 1] : entry.d_type;
        struct stat status {};
        const bool disagrees = std::string_view(name) != ".." &&
                               fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                               status.st_ino != entry.d_ino;
        entries.push_back(run.show(std::string(name)) + ":" + std::to_string(type) +
                          (disagrees ? ":wrong-inode" : ""));
        next += entry.d_reclen;
      }
    }
    return static_cast<long>(entries.size());
  };
  run.call(old_layout ? "SYS_getdents" : "SYS_getdents64", read_all, fd, room);
  lseek(fd, 0, SEEK_SET);  // Positions are arbitrary too, and could sway later calls.
  std::ranges::sort(entries);
  for (const std::string& entry : entries) run.note(entry);
}

void change_directory(Run& run) {
  ++run.board.removals;
  if (run.chance(50)) {
    EITHER(chdir, run.path(Want::kDirectory));
  } else {
    EITHER(fchdir, run.descriptor(Want::kDirectory));
  }
}

void name_working_directory(Run& run) {
  char path[PATH_MAX];
  // The kernel learns that the preload has removed a directory only by looking for it.
  if (!run.self().preloaded && run.board.routes == Routes::kMixed && getcwd(path, sizeof path) != nullptr)
    std::ignore = access(path, F_OK);
  if (SYS(getcwd, &path[0], run.chance(90) ? sizeof path : run.root.size() + run.below(4)) > 0) {
    run.note(run.show(std::string(path)));
  }
}

}  // namespace

// Without this a run could spend the rest of its steps in a deleted or forbidden directory.
void go_home(Run& run) {
  CALL(chmod, run.root, Octal{0755});
  EITHER(chdir, run.root);
}

std::vector<Step> name_steps() {
  return {{"mkdir", 5, make_directory},
          {"mknod", 1, make_node},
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
