// The directories of a transfer, and the items in them.
#pragma once

#include "services/staging/context.h"

namespace headpond::services {

// Makes a transfer's directories durable: the first few one by one, and the rest with one call where it can.
class DirectorySyncer {
 public:
  DirectorySyncer(Store& store, Store::Handle top);

  // Whether Store::sync_all on the top directory covers this one.
  bool covers(Store::Handle directory) const;
  Status sync(Store::Handle directory, bool covered);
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
  };

  // Without `attributes` the copy is only the place where a single item goes, and keeps its own.
  DirectoryPair(TransferContext& context, DirectorySyncer& syncer, Side source_side, Side destination_side,
                std::optional<struct stat> attributes);
  ~DirectoryPair();

  TransferContext& context;
  const Side source;
  const Side destination;
  const bool syncs_in_bulk;

 private:
  DirectorySyncer& syncer_;
  const std::optional<struct stat> attributes_;
};

std::string join_path(const std::string& directory, const std::string& name);

struct Item {
  std::shared_ptr<DirectoryPair> directory;
  std::string source_name;
  std::string destination_name;

  TransferContext& context() const { return directory->context; }
  Store::Handle source_directory() const { return *directory->source.handle; }
  Store::Handle destination_directory() const { return *directory->destination.handle; }
  std::string source_path() const { return join_path(directory->source.path, source_name); }
  std::string destination_path() const { return join_path(directory->destination.path, destination_name); }
  std::string draft_name() const { return context().draft_name(destination_name); }

  template <typename Cause>
  void fail(const Cause& cause) const {
    context().fail(source_path(), destination_path(), cause);
  }

  // Calls `make` with the draft's name, and again after removing a draft that was in the way.
  Status make_draft(fs::Callback<Status(const std::string&)> make) const;
  void remove_draft() const;

  // Gives the draft the item's name, in place of a file, a link, or something of its own type. Counts the
  // item as done, or as failed and removes the draft.
  bool publish(mode_t type) const;
};

// Copies a symbolic link, FIFO, socket or device. Returns whether it did.
bool copy_special(const Item& item, const struct stat& attributes);

// Makes the item a hard link to `path`, which is relative to `top`.
void copy_as_link(const Item& item, mode_t type, Store::Handle top, const std::string& path);

}  // namespace headpond::services
