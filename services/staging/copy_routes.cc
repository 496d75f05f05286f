#include "services/staging/copy_routes.h"

#include <dirent.h>
#include <fcntl.h>

#include <set>

#include "services/base/system.h"
#include "services/staging/copiers.h"
#include "services/staging/scan.h"

namespace headpond::services {
namespace {

// Goes through a tree, depth first, making its directories and handing all else to the copiers.
class Walk {
 public:
  Walk(const TransferContext& context, DirectorySyncer& syncer, Copiers& copiers)
      : context_(context), syncer_(syncer), copiers_(copiers) {}

  void run(std::shared_ptr<DirectoryPair> top) {
    stack_.push_back({std::move(top), "."});
    while (!stack_.empty() && !context_.tally.cancelled) step();
  }

 private:
  struct Level {
    std::shared_ptr<DirectoryPair> directory;
    std::string path;  // From the top.
    std::vector<Store::Entry> entries;
    size_t next = 0;
  };

  Status list(Level& level) const {
    if (!context_.entries_of) return context_.from.list(*level.directory->source.handle, level.entries);
    level.entries = level.entries.empty() ? context_.entries_of(level.path) : std::vector<Store::Entry>();
    return 0;
  }

  void step() {
    Level& level = stack_.back();
    if (level.next == level.entries.size()) {
      const DirectoryPair& directory = *level.directory;
      const Status status = list(level);
      const bool has_gone = status == ENOENT && context_.only_closed;
      if (status != 0 && !has_gone) context_.fail(directory.source.path, directory.destination.path, status);
      level.next = 0;
      if (status != 0 || level.entries.empty()) stack_.pop_back();
      return;
    }
    const Store::Entry& entry = level.entries[level.next++];
    if (entry.name == "." || entry.name == ".." || is_hidden_name(entry.name)) return;
    Item item{level.directory, entry.name, entry.name};
    std::string path = join_path(level.path, entry.name);
    struct stat attributes {};
    Status status = 0;
    if (entry.type == DT_DIR || entry.type == DT_UNKNOWN) {
      if (context_.from.is_off_limits(item.source_path())) return;
      status = context_.from.stat(item.source_directory(), item.source_name, attributes);
    }
    const bool is_directory = status != 0 || S_ISDIR(attributes.st_mode);
    if (!context_.selects(path, is_directory)) return;
    if (!is_directory) return copiers_.add(std::move(item));
    if (context_.to.is_off_limits(item.destination_path())) return item.fail(kInsideMount);
    if (status == 0) status = enter(item, attributes, std::move(path));
    if (status != 0) item.fail(status);
  }

  Status enter(const Item& item, const struct stat& attributes, std::string path) {
    const auto source =
        context_.from.open(item.source_directory(), item.source_name, O_RDONLY | O_DIRECTORY, 0);
    if (!source) return source.error();
    DirectoryPair::Side source_side{{context_.from, *source}, item.source_path()};
    const Status made = make_directory(item);
    if (made != 0 && made != EEXIST) return made;
    const auto copy =
        context_.to.open(item.destination_directory(), item.destination_name, O_RDONLY | O_DIRECTORY, 0);
    if (!copy) return copy.error();
    DirectoryPair::Side copy_side{{context_.to, *copy}, item.destination_path(), made == 0};
    stack_.push_back({std::make_shared<DirectoryPair>(context_, syncer_, std::move(source_side),
                                                      std::move(copy_side), attributes),
                      std::move(path)});
    return 0;
  }

  // Its owner can write to it until it is finished, whatever its mode will be. EEXIST if it was there.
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
    return EEXIST;
  }

  const TransferContext& context_;
  DirectorySyncer& syncer_;
  Copiers& copiers_;
  std::vector<Level> stack_;
};

// The directory at the destination that a tree becomes, or that single files go into.
class Top {
 public:
  Top(const TransferContext& context, const std::string& path) : context_(context) {
    status_ = open_side(context.to, path, false, side_);
    if (status_ == ENOENT) {
      status_ = open_side(context.to, path, true, side_);
      side_.is_new = true;
    }
  }

  Status status() const { return status_; }
  bool is_new() const { return side_.is_new; }
  Store::Handle handle() const { return *side_.handle; }

  // The pair has handles of its own.
  Status make_pair(DirectorySyncer& syncer, const std::string& source, std::optional<struct stat> attributes,
                   std::shared_ptr<DirectoryPair>& pair) const {
    DirectoryPair::Side from;
    DirectoryPair::Side to;
    Status status = open_side(context_.from, source, false, from);
    if (status == 0) status = open_side(context_.to, side_.path, false, to);
    if (status != 0) return status;
    to.is_new = side_.is_new;
    pair = std::make_shared<DirectoryPair>(context_, syncer, std::move(from), std::move(to), attributes);
    return 0;
  }

  // A new directory's name is in the one above, which may be new too.
  Status sync(DirectorySyncer& syncer) const {
    Status status = syncer.finish();
    if (status == 0) status = context_.to.sync(handle());
    for (std::string path = side_.path; status == 0 && side_.is_new && path != directory_of(path);) {
      path = directory_of(path);
      DirectoryPair::Side above;
      if (open_side(context_.to, path, false, above) != 0) break;
      status = context_.to.sync(*above.handle);
      if (status == EROFS) return 0;
    }
    return status;
  }

 private:
  const TransferContext& context_;
  DirectoryPair::Side side_;
  Status status_;
};

Status copy_tree(const TransferContext& context, const ResolvedRoute& route) {
  const Top top(context, route.destination);
  if (top.status() != 0) return top.status();
  // Nobody chose the mode of the buffer's root, so it does not replace one that somebody did.
  std::optional<struct stat> attributes;
  if (route.source != "." || top.is_new()) attributes = route.attributes;
  if (attributes) context.to.set_mode(top.handle(), "", (route.attributes.st_mode & ALLPERMS) | S_IRWXU);
  DirectorySyncer syncer(context.to, top.handle());
  {
    HardLinks links(top.handle(), route.destination);
    Copiers copiers(links);
    std::shared_ptr<DirectoryPair> pair;
    if (const Status status = top.make_pair(syncer, route.source, attributes, pair)) return status;
    Walk(context, syncer, copiers).run(std::move(pair));
  }
  return top.sync(syncer);
}

// Routes of single files into one directory, as manifests have by the thousand. They are copied side by side.
class FileGroup {
 public:
  FileGroup(const TransferContext& context, std::vector<Route>& failed)
      : context_(context), failed_(failed) {}

  void add(const Route& route, const ResolvedRoute& resolved) {
    const std::string directory = directory_of(resolved.destination);
    if (directory != directory_ || names_.contains(base_name(resolved.destination))) copy();
    directory_ = directory;
    names_.insert(base_name(resolved.destination));
    members_.emplace_back(route, Route(resolved));
  }

  void copy() {
    if (members_.empty()) return;
    Status status = 0;
    try {
      status = copy_members();
    } catch (const std::system_error& error) {
      status = error.code().value();
    }
    for (const Member& member : members_) {
      if (status != 0) context_.fail(member.asked.source, member.asked.destination, status);
      if (status != 0 || !member.delivered) failed_.push_back(member.asked);
    }
    members_.clear();
    names_.clear();
  }

 private:
  struct Member {
    Member(const Route& as_asked, Route as_resolved) : asked(as_asked), resolved(std::move(as_resolved)) {}

    const Route& asked;
    Route resolved;
    std::atomic<bool> delivered = false;
  };

  Status copy_members() {
    const Top top(context_, directory_);
    if (top.status() != 0) return top.status();
    DirectorySyncer syncer(context_.to, top.handle());
    {
      HardLinks links(top.handle(), directory_);
      Copiers copiers(links);
      std::shared_ptr<DirectoryPair> pair;
      for (Member& member : members_) {
        const Route& route = member.resolved;
        const std::string source = directory_of(route.source);
        const Status status =
            pair && pair->source.path == source ? 0 : top.make_pair(syncer, source, {}, pair);
        if (status != 0) context_.fail(route.source, route.destination, status);
        if (status == 0)
          copiers.add({pair, base_name(route.source), base_name(route.destination), &member.delivered});
      }
    }
    return top.sync(syncer);
  }

  const TransferContext& context_;
  std::vector<Route>& failed_;
  std::string directory_;
  std::set<std::string> names_;
  std::deque<Member> members_;
};

bool copy_whole_tree(const TransferContext& context, const Route& route, const ResolvedRoute& resolved) {
  const uint64_t failed_before = context.tally.totals().failed;
  try {
    if (const Status status = copy_tree(context, resolved))
      context.fail(route.source, route.destination, status);
  } catch (const std::exception& error) {
    context.fail(route.source, route.destination, error.what());
  }
  return context.tally.totals().failed == failed_before && !context.tally.cancelled;
}

}  // namespace

std::vector<Route> copy_routes(const TransferContext& context, const std::vector<Route>& routes) {
  std::vector<Route> failed;
  FileGroup files(context, failed);
  for (const Route& route : routes) {
    const std::optional<ResolvedRoute> resolved =
        context.tally.cancelled ? std::nullopt : resolve_route(context, route);
    if (!resolved) {
      failed.push_back(route);
    } else if (resolved->is_tree()) {
      files.copy();
      if (!copy_whole_tree(context, route, *resolved)) failed.push_back(route);
    } else if (context.selects(base_name(resolved->source), false)) {
      files.add(route, *resolved);
    }
  }
  files.copy();
  return failed;
}

}  // namespace headpond::services
