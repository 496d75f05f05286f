#include "services/staging/transfer.h"

#include <dirent.h>
#include <fcntl.h>

#include "services/base/system.h"
#include "services/staging/copiers.h"

namespace headpond::services {
namespace {

constexpr const char* kInsideMount = "that is the buffer's own mount";

// Goes through a tree, depth first, making its directories and handing all else to the copiers.
class Walk {
 public:
  Walk(TransferContext& context, DirectorySyncer& syncer, Copiers& copiers)
      : context_(context), syncer_(syncer), copiers_(copiers) {}

  void run(std::shared_ptr<DirectoryPair> top) {
    stack_.push_back({std::move(top), {}});
    while (!stack_.empty() && !context_.cancelled) step();
  }

 private:
  struct Level {
    std::shared_ptr<DirectoryPair> directory;
    std::vector<Store::Entry> entries;
    size_t next = 0;
  };

  void step() {
    Level& level = stack_.back();
    if (level.next == level.entries.size()) {
      const DirectoryPair& directory = *level.directory;
      const Status status = context_.from.list(*directory.source.handle, level.entries);
      if (status != 0) context_.fail(directory.source.path, directory.destination.path, status);
      level.next = 0;
      if (status != 0 || level.entries.empty()) stack_.pop_back();
      return;
    }
    const Store::Entry& entry = level.entries[level.next++];
    if (entry.name == "." || entry.name == "..") return;
    Item item{level.directory, entry.name, entry.name};
    if (entry.type != DT_DIR && entry.type != DT_UNKNOWN) return copiers_.add(std::move(item));
    if (context_.from.is_off_limits(item.source_path())) return;

    struct stat attributes {};
    Status status = context_.from.stat(item.source_directory(), item.source_name, attributes);
    if (status == 0 && !S_ISDIR(attributes.st_mode)) return copiers_.add(std::move(item));
    if (context_.to.is_off_limits(item.destination_path())) return item.fail(kInsideMount);
    if (status == 0) status = enter(item, attributes);
    if (status != 0) item.fail(status);
  }

  Status enter(const Item& item, const struct stat& attributes) {
    const auto source =
        context_.from.open(item.source_directory(), item.source_name, O_RDONLY | O_DIRECTORY, 0);
    if (!source) return source.error();
    DirectoryPair::Side source_side{{context_.from, *source}, item.source_path()};
    if (const Status status = make_directory(item)) return status;
    const auto copy =
        context_.to.open(item.destination_directory(), item.destination_name, O_RDONLY | O_DIRECTORY, 0);
    if (!copy) return copy.error();
    DirectoryPair::Side copy_side{{context_.to, *copy}, item.destination_path()};
    stack_.push_back({std::make_shared<DirectoryPair>(context_, syncer_, std::move(source_side),
                                                      std::move(copy_side), attributes),
                      {}});
    return 0;
  }

  // Its owner can write to it until it is finished, whatever its mode will be.
  Status make_directory(const Item& item) {
    Store& to = context_.to;
    Status status = to.make_node(item.destination_directory(), item.destination_name, S_IFDIR | S_IRWXU, 0);
    if (status != EEXIST) return status;
    struct stat found {};
    status = to.stat(item.destination_directory(), item.destination_name, found);
    if (status != 0 || !S_ISDIR(found.st_mode)) return status != 0 ? status : ENOTDIR;
    if ((found.st_mode & S_IRWXU) != S_IRWXU) {
      to.set_mode(item.destination_directory(), item.destination_name, (found.st_mode & ALLPERMS) | S_IRWXU);
    }
    return 0;
  }

  TransferContext& context_;
  DirectorySyncer& syncer_;
  Copiers& copiers_;
  std::vector<Level> stack_;
};

Status open_side(Store& store, const std::string& path, bool make, DirectoryPair::Side& side) {
  const Result<Store::Handle> handle = store.open_path(path, make);
  if (handle) side = {{store, *handle}, path};
  return handle.error();
}

std::string directory_of(const std::string& path) {
  const std::string parent = parent_path(path);
  return parent.empty() ? "." : parent;
}

// Opens the source if it is a directory, and otherwise the directory that it is in.
Status open_source(Store& from, const std::string& path, DirectoryPair::Side& side, struct stat& attributes) {
  Status status = open_side(from, path, false, side);
  if (status == 0) return from.stat(*side.handle, "", attributes);
  if (status == ENOTDIR) status = open_side(from, directory_of(path), false, side);
  return status != 0 ? status : from.stat(*side.handle, base_name(path), attributes);
}

}  // namespace

bool Transfer::run() {
  try {
    copy();
  } catch (const std::exception& error) {
    context_.fail(route_.source, route_.destination, error.what());
  }
  if (context_.cancelled) context_.fail(route_.source, route_.destination, "the transfer was cancelled");
  return context_.totals().failed == 0;
}

void Transfer::copy() {
  const auto fail = [&](const auto& cause) { context_.fail(route_.source, route_.destination, cause); };
  std::string source = route_.source;
  std::string destination = route_.destination;
  Status status = context_.from.resolve(source);
  if (status == 0) status = context_.to.resolve(destination);
  if (context_.from.is_off_limits(source) || context_.to.is_off_limits(destination))
    return fail(kInsideMount);

  DirectoryPair::Side source_side;
  struct stat attributes {};
  if (status == 0) status = open_source(context_.from, source, source_side, attributes);
  const bool is_tree = S_ISDIR(attributes.st_mode);
  const std::string top_path = is_tree ? destination : directory_of(destination);
  DirectoryPair::Side top;  // Outlasts the pair, which has a handle of its own.
  DirectoryPair::Side destination_side;
  if (status == 0) status = open_side(context_.to, top_path, true, top);
  if (status == 0) status = open_side(context_.to, top_path, false, destination_side);
  if (status != 0) return fail(status);
  if (!is_tree && destination == top_path) return fail("a directory is in the way");
  if (is_tree) context_.to.set_mode(*top.handle, "", (attributes.st_mode & ALLPERMS) | S_IRWXU);

  DirectorySyncer syncer(context_.to, *top.handle);
  {
    HardLinks links(*top.handle, top_path);
    Copiers copiers(links);
    auto pair =
        std::make_shared<DirectoryPair>(context_, syncer, std::move(source_side), std::move(destination_side),
                                        is_tree ? std::optional(attributes) : std::nullopt);
    if (is_tree) {
      Walk(context_, syncer, copiers).run(std::move(pair));
    } else {
      copiers.add({std::move(pair), base_name(source), base_name(destination)});
    }
  }
  status = syncer.finish();
  // The top directory may be new, and its name is in the one above.
  DirectoryPair::Side above;
  if (status == 0 && open_side(context_.to, directory_of(top_path), false, above) == 0) {
    status = context_.to.sync(*above.handle);
  }
  if (status != 0) fail(status);
}

}  // namespace headpond::services
