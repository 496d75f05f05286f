// The end of a run: all that it leaves behind goes into the transcript.
#include <dirent.h>
#include <sys/xattr.h>

#include <algorithm>
#include <climits>
#include <map>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

// The path under which each inode was first met, which shows what is a hard link to what.
using FirstPaths = std::map<ino_t, std::string>;

void note_contents(Run& run, int fd, off_t size) {
  std::string data(size + 1, '\0');
  const ssize_t got = pread(fd, data.data(), data.size(), 0);
  run.note(got < 0 ? "unreadable" : digest({data.data(), static_cast<size_t>(got)}));
}

void note_attributes(Run& run, const std::string& path) {
  std::string list(XATTR_LIST_MAX, '\0');
  const ssize_t size = llistxattr(path.c_str(), list.data(), list.size());
  std::map<std::string, std::string> attributes;
  for (ssize_t next = 0; next < size;) {
    const std::string name = &list[next];
    next += static_cast<ssize_t>(name.size()) + 1;
    if (!name.starts_with("user.")) continue;  // A security module may label one side only.
    std::string value(XATTR_SIZE_MAX, '\0');
    const ssize_t got = lgetxattr(path.c_str(), name.c_str(), value.data(), value.size());
    attributes[name] = got < 0 ? "unreadable" : digest(value.substr(0, got));
  }
  for (const auto& [name, value] : attributes) run.note(run.show(name) + "=" + value);
}

std::vector<std::string> names_here() {
  std::vector<std::string> names;
  DIR* directory = opendir(".");
  if (directory == nullptr) return names;
  while (const dirent* entry = readdir(directory)) {
    const std::string name = entry->d_name;
    if (name != "." && name != "..") names.push_back(name);
  }
  closedir(directory);
  std::ranges::sort(names);
  return names;
}

// `name` is relative to the working directory, since the whole path may be too long to use.
void describe_and_remove(Run& run, const std::string& name, const std::string& path,
                         FirstPaths& first_paths) {
  struct stat status {};
  if (CALL(lstat, name, &status) != 0) return;
  run.note(run.show(first_paths.emplace(status.st_ino, path).first->second) + " " + describe(status));
  if (S_ISLNK(status.st_mode)) {
    std::string target(PATH_MAX, '\0');
    target.resize(std::max<ssize_t>(0, readlink(name.c_str(), target.data(), target.size())));
    run.note("-> " + run.show(target));
  } else {
    chmod(name.c_str(), 0700);
    note_attributes(run, name);
  }
  if (S_ISREG(status.st_mode)) {
    const int fd = open(name.c_str(), O_RDONLY);
    note_contents(run, fd, status.st_size);
    close(fd);
  }
  if (!S_ISDIR(status.st_mode)) {
    CALL(unlink, name);
  } else if (CALL(chdir, name) == 0) {
    const std::string prefix = path + "/";
    for (const std::string& child : names_here())
      describe_and_remove(run, child, prefix + child, first_paths);
    if (CALL(chdir, std::string("..")) == 0) CALL(rmdir, name);
  }
}

void show_to_kernel(const std::string& path) {
  hook::raw_syscall(SYS_access, path.c_str(), F_OK);
  DIR* directory = opendir(path.c_str());
  if (directory == nullptr) return;
  while (const dirent* entry = readdir(directory)) {
    const std::string_view name = entry->d_name;
    if (entry->d_type == DT_DIR && name != "." && name != "..") show_to_kernel(path + "/" + entry->d_name);
  }
  closedir(directory);
}

}  // namespace

void show_tree_to_kernel(Run& run) {
  if (run.board.in_buffer && run.features.mounted && run.self().preloaded) show_to_kernel(run.root);
}

void describe_descriptors(Run& run) {
  for (const int fd : run.descriptors) {
    if (run.by_mount(fd) && Run::is_path_only(fd)) continue;  // Its file may be gone.
    struct stat status {};
    if (CALL(fstat, fd, &status) != 0) continue;
    run.note(describe(status));
    if (S_ISREG(status.st_mode)) note_contents(run, fd, status.st_size);
  }
}

void describe_and_remove_tree(Run& run) {
  run.write_down("\nfinal state:");
  FirstPaths first_paths;
  describe_and_remove(run, run.root, run.root, first_paths);
}

}  // namespace headpond::differential
