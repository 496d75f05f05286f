#pragma once

#include "services/staging/store.h"

namespace headpond::services {

// The kernel's file systems, with this process's rights. Paths are absolute.
class HostStore : public Store {
 public:
  explicit HostStore(std::string mount_path) : mount_path_(std::move(mount_path)) {}

  Status resolve(std::string& path) override;
  bool is_off_limits(const std::string& path) override;
  Result<Handle> open_path(const std::string& path, bool make) override;
  Result<Handle> open(Handle directory, const std::string& name, int flags, mode_t mode) override;
  Status close(Handle handle) override;
  Status stat(Handle handle, const std::string& name, struct stat& result) override;
  Status version(Handle handle, const std::string& name, bool find_writer, Version& result) override;
  Status set_owner(Handle handle, const std::string& name, uid_t uid, gid_t gid) override;
  Status set_mode(Handle handle, const std::string& name, mode_t mode) override;
  Status set_times(Handle handle, const std::string& name, timespec accessed, timespec modified) override;
  Status get_attributes(Handle handle, std::vector<Attribute>& attributes) override;
  Status get_attribute(Handle handle, const std::string& key, std::string& value) override;
  Status set_attribute(Handle handle, const Attribute& attribute) override;
  Status list(Handle directory, std::vector<Entry>& entries) override;
  Status read_link(Handle directory, const std::string& name, std::string& target) override;
  Status make_node(Handle directory, const std::string& name, mode_t mode, dev_t device) override;
  Status make_symlink(Handle directory, const std::string& name, const std::string& target) override;
  Status link(Handle from, const std::string& path, Handle directory, const std::string& name) override;
  Status rename(Handle directory, const std::string& from, const std::string& to, unsigned flags) override;
  Status unlink(Handle directory, const std::string& name) override;
  Status remove_directory(Handle directory, const std::string& name) override;
  Result<Range> find_data(Handle file, uint64_t offset) override;
  Result<size_t> read(Handle file, std::span<char> buffer, uint64_t offset) override;
  Result<size_t> write(Handle file, std::span<const char> bytes, uint64_t offset) override;
  Status truncate(Handle file, uint64_t size) override;
  void expect_neighbours(Handle file) override;
  void start_sync(Handle file, Range range) override;
  void drop_cache(Handle file) override;
  Status write_back(Handle file, Range range) override;
  Status sync(Handle handle) override;
  bool can_sync_all(Handle handle) override;
  Status sync_all(Handle handle) override;

 private:
  std::string mount_path_;
};

}  // namespace headpond::services
