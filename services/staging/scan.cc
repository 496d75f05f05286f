#include "services/staging/scan.h"

#include <fcntl.h>

#include "services/base/system.h"
#include "services/staging/draft.h"
#include "services/staging/unchanged.h"

namespace headpond::services {
namespace {

Status stat_path(Store& store, const std::string& path, struct stat& attributes) {
  DirectoryPair::Side side;
  Status status = open_side(store, path, false, side);
  if (status == 0) return store.stat(*side.handle, "", attributes);
  if (status == ENOTDIR) status = open_side(store, directory_of(path), false, side);
  return status != 0 ? status : store.stat(*side.handle, base_name(path), attributes);
}

std::string below(const std::string& top, const std::string& path) {
  return path.empty() ? top : join_path(top, path);
}

struct Level {
  Opened directory;
  std::string path;
  std::vector<Store::Entry> entries;
  size_t next = 0;
};

void scan_tree(const TransferContext& context, const Route& route, Opened top,
               fs::Callback<void(const ScannedItem&)> visit) {
  Store& from = context.from;
  const auto check = [&](const std::string& path, Status status) {
    if (status != 0 && !(status == ENOENT && context.only_closed)) {
      context.fail(join_path(route.source, path), join_path(route.destination, path), status);
    }
    return status == 0;
  };
  std::vector<Level> stack;
  stack.push_back({std::move(top), "."});
  while (!stack.empty() && !context.tally.cancelled) {
    Level& level = stack.back();
    if (level.next == level.entries.size()) {
      level.next = 0;
      if (!check(level.path, from.list(*level.directory, level.entries)) || level.entries.empty())
        stack.pop_back();
      continue;
    }
    const std::string& name = level.entries[level.next++].name;
    const std::string path = join_path(level.path, name);
    if (name == "." || name == ".." || is_hidden_name(name) || from.is_off_limits(below(route.source, path)))
      continue;
    Store::Version version;
    if (!check(path, from.version(*level.directory, name, context.only_closed, version))) continue;
    const bool is_directory = S_ISDIR(version.attributes.st_mode);
    if (!context.selects(path, is_directory)) continue;
    visit({{from, *level.directory, name}, path, version});
    if (!is_directory) continue;
    const Result<Store::Handle> inner = from.open(*level.directory, name, O_RDONLY | O_DIRECTORY, 0);
    if (check(path, inner.error())) stack.push_back({{from, *inner}, path});
  }
}

}  // namespace

std::optional<ResolvedRoute> resolve_route(const TransferContext& context, const Route& route) {
  ResolvedRoute resolved{route};
  Status status = context.from.resolve(resolved.source);
  const bool inside = context.from.is_off_limits(resolved.source);
  if (status == 0 && !inside) status = stat_path(context.from, resolved.source, resolved.attributes);
  if (route.into && !resolved.is_tree())
    resolved.destination = join_path(route.destination, base_name(route.source));
  if (status == 0) status = context.to.resolve(resolved.destination);
  if (inside || context.to.is_off_limits(resolved.destination)) {
    context.fail(route.source, route.destination, kInsideMount);
  } else if (status != 0) {
    if (status != ENOENT || !context.only_closed) context.fail(route.source, route.destination, status);
  } else if (!resolved.is_tree() && directory_of(resolved.destination) == resolved.destination) {
    context.fail(route.source, route.destination, "a directory is in the way");
  } else {
    return resolved;
  }
  return std::nullopt;
}

void scan(const TransferContext& context, const ResolvedRoute& route,
          fs::Callback<void(const ScannedItem&)> visit) {
  DirectoryPair::Side top;
  Status status =
      open_side(context.from, route.is_tree() ? route.source : directory_of(route.source), false, top);
  if (status == 0 && route.is_tree()) return scan_tree(context, route, std::move(top.handle), visit);
  const std::string name = base_name(route.source);
  Store::Version version;
  if (status == 0) status = context.from.version(*top.handle, name, context.only_closed, version);
  if (status != 0) return context.fail(route.source, route.destination, status);
  if (context.selects(name, false)) visit({{context.from, *top.handle, name}, "", version});
}

uint64_t measure(const TransferContext& context, const std::vector<Route>& routes) {
  uint64_t bytes = 0;
  for (const Route& route : routes) {
    if (context.tally.cancelled) break;
    const std::optional<ResolvedRoute> resolved = resolve_route(context, route);
    if (!resolved) continue;
    scan(context, *resolved, [&](const ScannedItem& item) {
      if (S_ISREG(item.version.attributes.st_mode)) bytes += item.version.attributes.st_size;
    });
  }
  return context.tally.cancelled ? 0 : bytes;
}

void rehearse(const TransferContext& context, const std::vector<Route>& routes,
              fs::Callback<void(const Route&)> would_copy) {
  DirectoryPair::Side directory;
  const auto is_there = [&](const ScannedItem& item, const std::string& path) {
    if (const std::string parent = directory_of(path); parent != directory.path) {
      directory = {{}, parent};
      open_side(context.to, parent, false, directory);
    }
    struct stat found {};
    return directory.handle && is_unchanged(context, item.place, item.version,
                                            {context.to, *directory.handle, base_name(path)}, path, found);
  };
  for (const Route& route : routes) {
    const std::optional<ResolvedRoute> resolved = resolve_route(context, route);
    if (!resolved) continue;
    if (resolved->is_tree()) ++context.tally.directories;
    scan(context, *resolved, [&](const ScannedItem& item) {
      const struct stat& attributes = item.version.attributes;
      const Route one{below(resolved->source, item.path), below(resolved->destination, item.path)};
      if (S_ISDIR(attributes.st_mode)) {
        ++context.tally.directories;
      } else if (S_ISREG(attributes.st_mode) && is_there(item, one.destination)) {
        ++context.tally.skipped;
      } else {
        ++context.tally.files;
        if (S_ISREG(attributes.st_mode)) context.tally.bytes += attributes.st_size;
        would_copy(one);
      }
    });
  }
}

}  // namespace headpond::services
