// A volume for tests, with calls that take plain strings and return errno values.
#pragma once

#include <fcntl.h>

#include <list>
#include <map>
#include <string>
#include <vector>

#include "fs/attributes.h"
#include "fs/description.h"
#include "fs/file.h"
#include "fs/names.h"
#include "fs/os.h"
#include "fs/pool.h"
#include "fs/session.h"

namespace headpond::fs::testing {

// Each path's attributes (apart from times and inode numbers), extended attributes and contents, as text.
using Tree = std::map<std::string, std::string>;

// A thread of a process of its own: a session and a holder. Going out of scope is like exiting.
class User {
 public:
  explicit User(Volume& volume);
  User(const User&) = delete;
  ~User() { session.end(); }

  Result<Node> find(const std::string& path, Follow follow = Follow::kNo);
  struct stat stat(const std::string& path);
  Status make_directory(const std::string& path, mode_t mode = 0755);
  Status symlink(const std::string& target, const std::string& path);
  Status link(const std::string& from, const std::string& to);
  Status unlink(const std::string& path);
  Status remove_directory(const std::string& path);
  Status rename(const std::string& from, const std::string& to, unsigned flags = 0);
  std::vector<std::string> list(const std::string& path);  // Without "." and "..".

  Result<Description> open(const std::string& path, int flags = O_RDWR | O_CREAT);
  void close(Description description) { release(session, description, holder); }
  Result<size_t> write(Description description, std::string_view bytes, int64_t offset = kSharedOffset);
  std::string read(Description description, size_t length, int64_t offset = kSharedOffset);
  Status put(const std::string& path, std::string_view bytes);
  std::string get(const std::string& path);

  Tree tree(const std::string& path = "");
  std::string times(const Tree& of);  // Of modification and change, for each of its paths.
  void empty_out(const std::string& path = "");

  int token() const { return token_.descriptor(); }

  Session session;
  Credentials who{0, 0, {}, true};
  Holder holder = Holder::kNone;

 private:
  os::File token_;
};

// Adds users, each with a slot of its own, until one takes storage where the volume's first user does.
User& add_neighbour(std::list<User>& users, Volume& volume);

// A directory on tmpfs that lasts as long as the object.
class Scratch {
 public:
  explicit Scratch(const std::string& parent = "/dev/shm");
  Scratch(const Scratch&) = delete;
  ~Scratch();
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

inline InodeId id_at(Volume& volume, const std::string& path) {
  return InodeId{User(volume).stat(path).st_ino};
}
inline Entry& entry_at(Volume& volume, const std::string& path) {
  return volume.at<Entry>(volume.shadow(id_at(volume, path)).entry.get());
}

// What the verifier finds wrong with the pool as it is, and where the allocator or a name index disagrees
// with it. Requires that nothing is under way, and that no file is open and nameless.
std::string faults_of(Volume& volume);

class TestVolume {
 public:
  explicit TestVolume(uint64_t bytes = kMinPoolBytes);

  Volume& volume() { return pool->volume(); }
  void close();
  void reopen();  // Without closing it first, if it is open: as after a crash of every process.

  std::string faults() { return faults_of(volume()); }
  uint64_t heap_bytes();

  Scratch scratch;
  PoolOptions options;
  std::unique_ptr<Pool> pool;
};

// Bytes that depend on the seed and on their place, and are never zero.
std::string pattern(size_t length, unsigned seed = 1);

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view bytes);

}  // namespace headpond::fs::testing
