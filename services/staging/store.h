// One side of a transfer. The engine sees the volume and the kernel's file systems through this alone,
// so that it serves every direction.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "fs/volume.h"

namespace headpond::services {

using fs::Result;
using fs::Status;

inline constexpr const char* kInsideMount = "that is the buffer's own mount";

// Any thread may call any method. Errors are errno values. No method follows a link in `name` unless it says
// so.
class Store {
 public:
  enum class Handle : int64_t {};  // An open file or directory.

  struct Entry {
    std::string name;
    uint8_t type;       // May be DT_UNKNOWN.
    uint64_t next = 0;  // For seek_directory.
  };
  struct Attribute {
    std::string name;
    std::string value;
  };
  struct Range {
    uint64_t start;
    uint64_t end;
  };

  // What shows whether a file has changed. See fingerprint().
  struct Version {
    struct stat attributes {};
    uint64_t identity = 0;
    uint64_t changes = 0;
    bool was_mapped = false;  // It may change without showing it here.
    bool has_writer = false;
  };

  virtual ~Store() = default;

  // A path to the same place that has no symbolic link in it. Its last parts need not exist.
  virtual Status resolve(std::string& path) = 0;
  // Where a walk must not go: the buffer's own mount.
  virtual bool is_off_limits(const std::string& path) = 0;

  // Opens a directory by a resolved path, for use as the `directory` of other calls. `make` is as mkdir -p.
  virtual Result<Handle> open_path(const std::string& path, bool make) = 0;
  virtual Result<Handle> open(Handle directory, const std::string& name, int flags, mode_t mode) = 0;
  virtual Status close(Handle handle) = 0;

  // An empty name means the handle itself, in this group.
  virtual Status stat(Handle handle, const std::string& name, struct stat& result) = 0;
  // Only the volume can find writers. If it does, the rest but `attributes` means nothing.
  virtual Status version(Handle handle, const std::string& name, bool find_writer, Version& result) = 0;
  virtual Status set_owner(Handle handle, const std::string& name, uid_t uid, gid_t gid) = 0;
  virtual Status set_mode(Handle handle, const std::string& name, mode_t mode) = 0;
  virtual Status set_times(Handle handle, const std::string& name, timespec accessed, timespec modified) = 0;
  virtual Status get_attributes(Handle handle, std::vector<Attribute>& attributes) = 0;
  virtual Status get_attribute(Handle handle, const std::string& key, std::string& value) = 0;
  virtual Status set_attribute(Handle handle, const Attribute& attribute) = 0;

  // Replaces `entries` with the next few, "." and ".." among them. None are left at the end.
  virtual Status list(Handle directory, std::vector<Entry>& entries) = 0;
  virtual Status seek_directory(Handle /*directory*/, uint64_t /*position*/) { return ENOTSUP; }
  virtual Status read_link(Handle directory, const std::string& name, std::string& target) = 0;
  virtual Status make_node(Handle directory, const std::string& name, mode_t mode, dev_t device) = 0;
  virtual Status make_symlink(Handle directory, const std::string& name, const std::string& target) = 0;
  virtual Status link(Handle from, const std::string& path, Handle directory, const std::string& name) = 0;
  virtual Status rename(Handle directory, const std::string& from, const std::string& to, unsigned flags) = 0;
  virtual Status unlink(Handle directory, const std::string& name) = 0;
  virtual Status remove_directory(Handle directory, const std::string& name) = 0;

  // The first run of data at or after `offset`. ENXIO if there is none.
  virtual Result<Range> find_data(Handle file, uint64_t offset) = 0;
  virtual Result<size_t> read(Handle file, std::span<char> buffer, uint64_t offset) = 0;
  virtual Result<size_t> write(Handle file, std::span<const char> bytes, uint64_t offset) = 0;
  virtual Status truncate(Handle file, uint64_t size) = 0;

  // The short cut for a source on another node: the volume lends its blocks, and the source fills them.
  using Memory = std::span<const std::span<char>>;
  enum class Loan { kToRead, kToWrite };
  // ENOTSUP, before `use` is called, if the range must go through read() or write(). See fs/lending.h.
  virtual Status lend(Handle /*file*/, Range /*range*/, Loan /*loan*/, fs::Callback<Status(Memory)> /*use*/) {
    return ENOTSUP;
  }
  virtual bool fills_memory() const { return false; }
  // ENODATA if the file ends first.
  virtual Status fill(Handle /*file*/, Memory /*memory*/, uint64_t /*offset*/) { return ENOTSUP; }

  // What to tell the user of an error that this store gave, if there is more to it than its number.
  virtual std::string explain(Status /*status*/) { return ""; }

  // Before other nodes and this one write to the file, each to its own bytes.
  virtual void expect_neighbours(Handle /*file*/) {}

  virtual void start_sync(Handle file, Range range) = 0;  // A hint.
  virtual void drop_cache(Handle file) = 0;               // So that reads come from the storage.
  // Waits until the range is written, and frees its cache. It is not durable yet, but an error is told only
  // here.
  virtual Status write_back(Handle file, Range range) = 0;
  virtual Status sync(Handle handle) = 0;
  // Whether sync_all makes everything on the handle's file system durable, and reports what went wrong.
  virtual bool can_sync_all(Handle handle) = 0;
  virtual Status sync_all(Handle handle) = 0;
};

// Completes the version of a regular file in the shared tree with what other nodes know of it.
using AmendVersion = std::function<Status(fs::Node node, bool find_writer, Store::Version& version)>;

// The volume. Paths are relative to its root. Modes do not hinder it, since its user can read the pool
// anyway.
std::unique_ptr<Store> make_volume_store(fs::Volume& volume, fs::Holder holder, std::string mount_path,
                                         AmendVersion amend = {});
fs::Node node_of(fs::Volume& volume, Store::Handle handle);  // For a handle of that store.

// Closes a handle when it goes.
class Opened {
 public:
  Opened() = default;
  Opened(Store& store, Store::Handle handle) : store_(&store), handle_(handle) {}
  Opened(Opened&& other) noexcept : store_(std::exchange(other.store_, nullptr)), handle_(other.handle_) {}
  Opened& operator=(Opened&& other) noexcept {
    std::swap(store_, other.store_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Opened() { close(); }

  Store::Handle operator*() const { return handle_; }
  explicit operator bool() const { return store_ != nullptr; }
  Status close() { return store_ == nullptr ? 0 : std::exchange(store_, nullptr)->close(handle_); }

 private:
  Store* store_ = nullptr;
  Store::Handle handle_{};
};

}  // namespace headpond::services
