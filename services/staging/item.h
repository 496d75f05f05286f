// The directories of a transfer, and the items in them.
#pragma once

#include "services/staging/contents.h"
#include "services/staging/context.h"

namespace headpond::services {

// Makes a transfer's directories durable: the first few one by one, and the rest with one call where it can.
class DirectorySyncer {
 public:
  DirectorySyncer(Store& store, Store::Handle top);

  // Whether Store::sync_all on the top directory covers this one.
  bool covers(Store::Handle directory) const;
  Status sync(Store::Handle handle, bool covered);  // Also serves for a file that needed no copying.
  Status finish();

 private:
  static constexpr uint64_t kOneByOne = 8;

  Store& store_;
  Store::Handle top_;
  std::optional<dev_t> device_;
  std::atomic<uint64_t> count_ = 0;
};

// A directory of the source, with its copy. Items in it share it, and when the last lets go the copy gets
// its mode and times and is synced.
class DirectoryPair {
 public:
  struct Side {
    Opened handle;
    std::string path;
    bool is_new = false;  // This transfer made it.
  };

  // Without `attributes` the copy is only the place where single items go: it keeps its own, and is not
  // synced.
  DirectoryPair(const TransferContext& context, DirectorySyncer& top_syncer, Side source_side,
                Side destination_side, std::optional<struct stat> attributes);
  ~DirectoryPair();

  const TransferContext& context;
  const Side source;
  const Side destination;
  const bool syncs_in_bulk;
  DirectorySyncer& syncer;

 private:
  const std::optional<struct stat> attributes_;
};

std::string join_path(const std::string& directory, const std::string& name);
std::string directory_of(const std::string& path);
Status open_side(Store& store, const std::string& path, bool make, DirectoryPair::Side& side);

struct Item {
  std::shared_ptr<DirectoryPair> directory;
  std::string source_name;
  std::string destination_name;
  std::atomic<bool>* delivered = nullptr;  // For an item that is a route by itself.

  const TransferContext& context() const { return directory->context; }
  Store::Handle source_directory() const { return *directory->source.handle; }
  Store::Handle destination_directory() const { return *directory->destination.handle; }
  Place source() const { return {context().from, source_directory(), source_name}; }
  Place destination() const { return {context().to, destination_directory(), destination_name}; }
  std::string source_path() const { return join_path(directory->source.path, source_name); }
  std::string destination_path() const { return join_path(directory->destination.path, destination_name); }

  void fail(const std::string& cause) const;
  void fail(Status status) const;

  // The destination now has this version, by our doing or not.
  void deliver(const Store::Version& version, bool copied) const;
};

}  // namespace headpond::services
