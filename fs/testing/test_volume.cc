#include "fs/testing/test_volume.h"

#include <dirent.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "fs/holder.h"
#include "fs/inode.h"
#include "fs/scoped_session.h"
#include "fs/survey.h"
#include "fs/xattr.h"

namespace headpond::fs::testing {
namespace {

void require(Status error, const std::string& what) {
  if (error != 0) throw std::runtime_error(what + ": error " + std::to_string(error));
}

std::string xattrs_of(User& user, Node node) {
  std::string names(*list_xattrs(user.session, user.who, node, {}), '\0');
  require(list_xattrs(user.session, user.who, node, names).error(), "list_xattrs");
  std::string text;
  std::istringstream stream(names);
  for (std::string name; std::getline(stream, name, '\0');) {
    std::string value(*get_xattr(user.session, user.who, node, name, {}), '\0');
    require(get_xattr(user.session, user.who, node, name, value).error(), "get_xattr");
    text.append(" ").append(name).append("=").append(value);
  }
  return text;
}

// Every entry in the pool must be found by its name, and directories must list no more than those.
std::string index_faults(Volume& volume) {
  ScopedSession session(volume);
  session.sees_own_copy() = true;
  const auto node_of = [&](InodeId id) { return make_node(id, volume.shadow(id).generation.get()); };
  uint64_t stored = 0, listed = 0;
  const auto list = [&](Node directory) {
    (void)read_directory(session, directory, 2, [&](const DirectoryEntry&) { return ++listed != 0; });
  };
  list(volume.root());
  for (uint64_t block = 0; block < volume.size_bytes() / kBlockBytes; ++block) {
    const Class of = volume.block_class(block).get();
    for (uint64_t within = 0; is_entry(of) && within < kBlockBytes; within += bytes_of(of)) {
      const Entry& entry = volume.at<Entry>(Offset{block * kBlockBytes + within});
      if (entry.inode.get() == InodeId::kNone) continue;
      ++stored;
      Path path(node_of(entry.parent.get()), entry.name());
      const Result<Node> found = resolve(session, {.privileged = true}, path, Follow::kNo);
      if (*found != node_of(entry.inode.get())) return "an index lacks " + std::string(entry.name());
      if (entry.type == DT_DIR) list(*found);
    }
  }
  return stored == listed ? "" : std::to_string(listed) + " names are listed, of " + std::to_string(stored);
}

}  // namespace

User::User(Volume& volume) : token_(volume.state_path(), O_RDONLY) {
  require(session.begin(volume), "begin");
  const Result<Holder> made = create_holder(session, token_.descriptor());
  require(made.error(), "create_holder");
  holder = *made;
}

Result<Node> User::find(const std::string& path, Follow follow) {
  Path walked(session.volume().root(), path);
  return resolve(session, who, walked, follow);
}

struct stat User::stat(const std::string& path) {
  struct stat result;
  require(fs::stat(session, *find(path), result), "stat " + path);
  return result;
}

Status User::make_directory(const std::string& path, mode_t mode) {
  Path walked(session.volume().root(), path);
  return make_node(session, who, walked, S_IFDIR | mode).error();
}

Status User::symlink(const std::string& target, const std::string& path) {
  Path walked(session.volume().root(), path);
  return make_symlink(session, who, walked, target).error();
}

Status User::link(const std::string& from, const std::string& to) {
  Path walked(session.volume().root(), to);
  return fs::link(session, who, *find(from), walked);
}

Status User::unlink(const std::string& path) {
  Path walked(session.volume().root(), path);
  return fs::unlink(session, who, walked);
}

Status User::remove_directory(const std::string& path) {
  Path walked(session.volume().root(), path);
  return fs::remove_directory(session, who, walked);
}

Status User::rename(const std::string& from, const std::string& to, unsigned flags) {
  Path first(session.volume().root(), from);
  Path second(session.volume().root(), to);
  return fs::rename(session, who, first, second, flags);
}

std::vector<std::string> User::list(const std::string& path) {
  std::vector<std::string> names;
  const auto take = [&](const DirectoryEntry& entry) {
    names.emplace_back(entry.name);
    return true;
  };
  require(read_directory(session, *find(path), 2, take).error(), "list " + path);
  std::ranges::sort(names);
  return names;
}

Result<Description> User::open(const std::string& path, int flags) {
  Path walked(session.volume().root(), path);
  return fs::open(session, who, holder, walked, flags, 0644);
}

Result<size_t> User::write(Description description, std::string_view bytes, int64_t offset) {
  const iovec buffer{const_cast<char*>(bytes.data()), bytes.size()};
  return fs::write(session, description, {&buffer, 1}, offset);
}

std::string User::read(Description description, size_t length, int64_t offset) {
  std::string bytes(length, '?');
  const iovec buffer{bytes.data(), length};
  const Result<size_t> got = fs::read(session, description, {&buffer, 1}, offset);
  require(got.error(), "read");
  bytes.resize(*got);
  return bytes;
}

Status User::put(const std::string& path, std::string_view bytes) {
  const Result<Description> file = open(path, O_WRONLY | O_CREAT | O_TRUNC);
  if (!file) return file.error();
  const Result<size_t> written = write(*file, bytes);
  close(*file);
  return written && *written < bytes.size() ? ENOSPC : written.error();
}

std::string User::get(const std::string& path) {
  const Result<Description> file = open(path, O_RDONLY | O_NOATIME);
  require(file.error(), "open " + path);
  std::string bytes = read(*file, *seek(session, *file, 0, SEEK_END), 0);
  close(*file);
  return bytes;
}

Tree User::tree(const std::string& path) {
  const struct stat status = stat(path);
  std::string text = "mode " + std::to_string(status.st_mode) + " links " + std::to_string(status.st_nlink) +
                     " owner " + std::to_string(status.st_uid) + ":" + std::to_string(status.st_gid) +
                     xattrs_of(*this, *find(path)) + "\n";
  Tree result;
  if (S_ISREG(status.st_mode)) {
    text += get(path);
  } else if (S_ISLNK(status.st_mode)) {
    char target[kMaxPathBytes];
    text.append(target, *read_link(session, *find(path), target));
  } else if (S_ISDIR(status.st_mode)) {
    for (const std::string& name : list(path)) result.merge(tree(std::string(path).append("/").append(name)));
  }
  result[path] = text;
  return result;
}

std::string User::times(const Tree& of) {
  std::string text;
  for (const auto& [path, contents] : of) {
    const struct stat status = stat(path);
    for (const timespec time : {status.st_mtim, status.st_ctim})
      text += std::to_string(time.tv_sec * os::kNanosecondsPerSecond + time.tv_nsec) + " ";
  }
  return text;
}

void User::empty_out(const std::string& path) {
  for (const std::string& name : list(path)) {
    const std::string child = std::string(path).append("/").append(name);
    if (unlink(child) == 0) continue;
    empty_out(child);
    require(remove_directory(child), "remove " + child);
  }
}

User& add_neighbour(std::list<User>& users, Volume& volume) {
  while (users.emplace_back(volume).session.index() % volume.layout().segment_count != 0) continue;
  return users.back();
}

Scratch::Scratch(const std::string& parent) : path_(parent + "/headpond-test-XXXXXX") {
  require(mkdtemp(path_.data()) == nullptr ? errno : 0, "mkdtemp");
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

TestVolume::TestVolume(uint64_t bytes) : options{scratch / "pool", scratch / "state", bytes} { reopen(); }

void TestVolume::close() {
  std::string error;
  if (!pool->close(error)) throw std::runtime_error(error);
  pool.reset();
}

void TestVolume::reopen() {
  pool.reset();
  std::string error;
  pool = Pool::open(options, error);
  if (pool == nullptr) throw std::runtime_error(error);
}

std::string faults_of(Volume& volume) {
  const Survey survey(volume.pool_base(), false);
  std::string text;
  for (const std::string& problem : survey.problems()) text += problem + "\n";
  if (survey.used_bytes() != volume.used_bytes()) {
    text += std::to_string(volume.used_bytes()) + " bytes are taken, and " +
            std::to_string(survey.used_bytes()) + " in use";
  }
  return text.empty() ? index_faults(volume) : text;
}

uint64_t TestVolume::heap_bytes() {
  const uint32_t count = volume().layout().segment_count;
  uint64_t total = 0;
  for (uint32_t index = count; index < 2 * count; ++index) total += volume().segment(index).used_bytes.get();
  for (uint32_t index = 0; index < volume().header().slots_used.get(); ++index) {
    if (volume().slot(index).spare_record.get() != Offset::kNone) total -= sizeof(OpenFile);
  }
  return total;
}

std::string pattern(size_t length, unsigned seed) {
  std::string bytes(length, '\0');
  for (size_t index = 0; index < length; ++index) {
    bytes[index] = static_cast<char>(1 + ((index + seed * uint64_t{7919}) * 0x9e3779b97f4a7c15 >> 57));
  }
  return bytes;
}

std::string read_file(const std::string& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

}  // namespace headpond::fs::testing
