// The directory of one persistent buffer, locked. Only the store uses it.
//
// The buffer exists for as long as `record` does. While it is made or destroyed that file is called
// `unfinished`, and only a directory with such a file is ever emptied.
#pragma once

#include "services/base/descriptor.h"
#include "services/persistent/entry.h"

namespace headpond::services {

// Nothing if there is no record. Needs no lock.
std::optional<Entry> read_entry(const std::string& directory);

// An empty file with mode 0600, in place of any that was there.
void make_empty_file(const std::string& path);

// Every change is durable on return.
class Folder {
 public:
  // Waits for the lock. Nothing if the directory is not a buffer's, whole or unfinished.
  static std::optional<Folder> lock(const std::string& directory);
  // Makes it if need be, and refuses one that holds something else.
  static Folder make(const std::string& directory);

  const std::string& path() const { return path_; }
  std::string path_of(const std::string& file) const { return path_ + "/" + file; }
  std::string pool() const { return path_of("pool"); }
  std::string verifier() const { return path_of("verifier"); }

  void write(const Entry& entry) const;
  void write_file(const std::string& file, const std::string& text, mode_t mode) const;
  void rename(const std::string& from, const std::string& to) const;

  void begin(const Entry& entry) const;  // Leaves it unfinished,
  void finish() const;                   // until this.
  void abandon() const;                  // Unfinished again. It works on a full disk.
  bool is_unfinished() const;
  void empty() const;   // Requires that it is unfinished.
  void remove() const;  // Likewise.

  // Both are false for a pool that is not a regular file.
  // Whether a keeper or a program has attached the pool.
  bool is_pool_attached() const;
  // Whether any process has it open or mapped for writing, as far as the file system can tell.
  bool is_pool_writable() const;

 private:
  Folder(std::string path, Descriptor lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string path_;
  Descriptor lock_;
};

}  // namespace headpond::services
