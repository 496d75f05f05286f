// Items as they travel between nodes.
#pragma once

#include "services/spread/spread.pb.h"
#include "services/staging/store.h"

namespace headpond::services {

void set_version(const Store::Version& version, wire::Facts& facts);
Store::Version version_in(const wire::Facts& facts);  // Makes sense of whatever a peer has sent.

Status read_attributes(Store& store, Store::Handle handle, wire::Facts& facts);
std::vector<Store::Attribute> attributes_in(const wire::Facts& facts);

// A store that has nothing and takes nothing: the base of those that stand for what a peer tells.
class EmptyStore : public Store {
 public:
  using Name = const std::string&;

  Status resolve(std::string&) override { return 0; }
  bool is_off_limits(Name) override { return false; }
  Result<Handle> open_path(Name, bool) override { return fs::Error{ENOENT}; }
  Result<Handle> open(Handle, Name, int, mode_t) override { return fs::Error{ENOENT}; }
  Status close(Handle) override { return 0; }
  Status stat(Handle, Name, struct stat&) override { return ENOENT; }
  Status version(Handle, Name, bool, Version&) override { return ENOENT; }
  Status set_owner(Handle, Name, uid_t, gid_t) override { return EROFS; }
  Status set_mode(Handle, Name, mode_t) override { return EROFS; }
  Status set_times(Handle, Name, timespec, timespec) override { return EROFS; }
  Status get_attributes(Handle, std::vector<Attribute>&) override { return 0; }
  Status get_attribute(Handle, Name, std::string&) override { return ENODATA; }
  Status set_attribute(Handle, const Attribute&) override { return EROFS; }
  Status list(Handle, std::vector<Entry>&) override { return ENOENT; }
  Status read_link(Handle, Name, std::string&) override { return ENOENT; }
  Status make_node(Handle, Name, mode_t, dev_t) override { return EROFS; }
  Status make_symlink(Handle, Name, Name) override { return EROFS; }
  Status link(Handle, Name, Handle, Name) override { return EROFS; }
  Status rename(Handle, Name, Name, unsigned) override { return EROFS; }
  Status unlink(Handle, Name) override { return EROFS; }
  Status remove_directory(Handle, Name) override { return EROFS; }
  Result<Range> find_data(Handle, uint64_t) override { return fs::Error{ENXIO}; }
  Result<size_t> read(Handle, std::span<char>, uint64_t) override { return 0; }
  Result<size_t> write(Handle, std::span<const char>, uint64_t) override { return fs::Error{EROFS}; }
  Status truncate(Handle, uint64_t) override { return EROFS; }
  void start_sync(Handle, Range) override {}
  void drop_cache(Handle) override {}
  Status write_back(Handle, Range) override { return 0; }
  Status sync(Handle) override { return 0; }
  bool can_sync_all(Handle) override { return false; }
  Status sync_all(Handle) override { return 0; }
};

}  // namespace headpond::services
