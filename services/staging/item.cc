#include "services/staging/item.h"

#include <cstdio>

namespace headpond::services {

DirectorySyncer::DirectorySyncer(Store& store, Store::Handle top) : store_(store), top_(top) {
  struct stat found {};
  if (store.can_sync_all(top) && store.stat(top, "", found) == 0) device_ = found.st_dev;
}

bool DirectorySyncer::covers(Store::Handle directory) const {
  struct stat found {};
  return device_ && store_.stat(directory, "", found) == 0 && found.st_dev == *device_;
}

Status DirectorySyncer::sync(Store::Handle directory, bool covered) {
  return covered && ++count_ > kOneByOne ? 0 : store_.sync(directory);
}

Status DirectorySyncer::finish() { return count_ > kOneByOne ? store_.sync_all(top_) : 0; }

DirectoryPair::DirectoryPair(TransferContext& transfer_context, DirectorySyncer& syncer, Side source_side,
                             Side destination_side, std::optional<struct stat> attributes)
    : context(transfer_context),
      source(std::move(source_side)),
      destination(std::move(destination_side)),
      syncs_in_bulk(syncer.covers(*destination.handle)),
      syncer_(syncer),
      attributes_(attributes) {}

DirectoryPair::~DirectoryPair() {
  Status status = attributes_ ? copy_metadata(context, *source.handle, *attributes_, *destination.handle) : 0;
  // Another user's directory, which we may only put things in.
  if (status == EPERM || status == EBADF) status = 0;
  if (status == 0) status = syncer_.sync(*destination.handle, syncs_in_bulk);
  if (status != 0) {
    context.fail(source.path, destination.path, status);
  } else if (attributes_) {
    ++context.directories;
  }
}

std::string join_path(const std::string& directory, const std::string& name) {
  if (directory == ".") return name;
  return directory.ends_with('/') ? directory + name : directory + "/" + name;
}

Status Item::make_draft(fs::Callback<Status(const std::string&)> make) const {
  const std::string draft = draft_name();
  const Status status = make(draft);
  if (status != EEXIST) return status;
  remove_draft();
  return make(draft);
}

void Item::remove_draft() const { context().to.unlink(destination_directory(), draft_name()); }

bool Item::publish(mode_t type) const {
  Store& to = context().to;
  const std::string draft = draft_name();
  Status status = to.rename(destination_directory(), draft, destination_name, RENAME_NOREPLACE);
  if (status == EEXIST || status == EINVAL || status == ENOSYS) {  // The last two: the flag is unknown there.
    struct stat found {};
    const bool taken = to.stat(destination_directory(), destination_name, found) == 0;
    const mode_t found_type = found.st_mode & S_IFMT;
    if (taken && found_type != S_IFREG && found_type != S_IFLNK && found_type != type) {
      remove_draft();
      fail(found_type == S_IFDIR ? "a directory is in the way" : "a special file is in the way");
      return false;
    }
    status = to.rename(destination_directory(), draft, destination_name, 0);
    // A rename between two names of one file leaves both.
    if (taken && found.st_nlink > 1) remove_draft();
  }
  if (status != 0) {
    remove_draft();
    fail(status);
    return false;
  }
  ++context().files;
  return true;
}

bool copy_special(const Item& item, const struct stat& attributes) {
  Store& to = item.context().to;
  const Store::Handle directory = item.destination_directory();
  const mode_t type = attributes.st_mode & S_IFMT;
  std::string target;
  Status status =
      type == S_IFLNK ? item.context().from.read_link(item.source_directory(), item.source_name, target) : 0;
  const auto make = [&](const std::string& draft) {
    return type == S_IFLNK ? to.make_symlink(directory, draft, target)
                           : to.make_node(directory, draft, type | 0600, attributes.st_rdev);
  };
  if (status == 0) status = item.make_draft(make);
  if (status == 0) status = copy_metadata(to, attributes, directory, item.draft_name());
  if (status == 0) return item.publish(type);
  item.remove_draft();
  item.fail(status);
  return false;
}

void copy_as_link(const Item& item, mode_t type, Store::Handle top, const std::string& path) {
  const auto make = [&](const std::string& draft) {
    return item.context().to.link(top, path, item.destination_directory(), draft);
  };
  if (const Status status = item.make_draft(make)) {
    item.fail(status);
  } else {
    item.publish(type);
  }
}

}  // namespace headpond::services
