#include "services/staging/item.h"

#include "services/base/system.h"

namespace headpond::services {

DirectorySyncer::DirectorySyncer(Store& store, Store::Handle top) : store_(store), top_(top) {
  struct stat found {};
  if (store.can_sync_all(top) && store.stat(top, "", found) == 0) device_ = found.st_dev;
}

bool DirectorySyncer::covers(Store::Handle directory) const {
  struct stat found {};
  return device_ && store_.stat(directory, "", found) == 0 && found.st_dev == *device_;
}

Status DirectorySyncer::sync(Store::Handle handle, bool covered) {
  return covered && ++count_ > kOneByOne ? 0 : store_.sync(handle);
}

Status DirectorySyncer::finish() { return count_ > kOneByOne ? store_.sync_all(top_) : 0; }

DirectoryPair::DirectoryPair(const TransferContext& transfer_context, DirectorySyncer& top_syncer,
                             Side source_side, Side destination_side, std::optional<struct stat> attributes)
    : context(transfer_context),
      source(std::move(source_side)),
      destination(std::move(destination_side)),
      syncs_in_bulk(top_syncer.covers(*destination.handle)),
      syncer(top_syncer),
      attributes_(attributes) {}

DirectoryPair::~DirectoryPair() {
  if (!attributes_) return;
  Status status = copy_metadata(context, *source.handle, *attributes_, *destination.handle);
  // Another user's directory, which we may only put things in.
  if (status == EPERM || status == EBADF) status = 0;
  if (status == 0) status = syncer.sync(*destination.handle, syncs_in_bulk);
  if (status != 0) {
    context.fail(source.path, destination.path, status);
  } else {
    ++context.tally.directories;
  }
}

std::string join_path(const std::string& directory, const std::string& name) {
  if (directory == ".") return name;
  return directory.ends_with('/') ? directory + name : directory + "/" + name;
}

std::string directory_of(const std::string& path) {
  const std::string parent = parent_path(path);
  return parent.empty() ? "." : parent;
}

Status open_side(Store& store, const std::string& path, bool make, DirectoryPair::Side& side) {
  const Result<Store::Handle> handle = store.open_path(path, make);
  if (handle) side = {{store, *handle}, path};
  return handle.error();
}

void Item::fail(const std::string& cause) const { context().fail(source_path(), destination_path(), cause); }

void Item::fail(Status status) const {
  struct stat found {};
  if (context().only_closed && context().from.stat(source_directory(), source_name, found) == ENOENT) return;
  context().fail(source_path(), destination_path(), status);
}

void Item::deliver(const Store::Version& version, bool copied) const {
  ++(copied ? context().tally.files : context().tally.skipped);
  if (copied) context().ledger.note(destination_path(), version);
  if (delivered != nullptr) *delivered = true;
  if (context().on_delivery) context().on_delivery(source_path(), version);
}

}  // namespace headpond::services
