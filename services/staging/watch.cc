#include "services/staging/watch.h"

#include <cstdio>
#include <cstring>
#include <set>

#include "services/base/system.h"
#include "services/staging/copy_routes.h"
#include "services/staging/draft.h"
#include "services/staging/unchanged.h"

namespace headpond::services {

namespace {

// In place of a fingerprint: a directory is delivered once, and again with each file in it.
constexpr uint64_t kAnyDirectory = 1;

// Names that differ only in their numbers form a series.
std::string series_of(const std::string& name) {
  std::string series;
  for (const char letter : name) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !series.ends_with('/')) series += is_digit ? '/' : letter;
  }
  return series;
}

}  // namespace

bool Watch::pass(const TransferContext& given, bool hurried) {
  TransferContext context = given;
  context.only_closed = true;
  const std::optional<ResolvedRoute> route = resolve_route(context, route_);
  if (!route) return false;
  ++passes_;
  // Other nodes' writers are known only as of the pass's start, so a version must be from before that.
  const bool is_shared = context.stripes != nullptr;
  std::atomic<bool> is_unsettled = false;
  std::set<std::string> due;  // With the directories above them.
  scan(context, *route, [&](const ScannedItem& item) {
    const struct stat& attributes = item.version.attributes;
    File& file = files_[item.path];
    const bool known = file.last_pass != 0;
    const uint64_t before = file.seen;
    file = {fingerprint(item.version),   file.delivered,         passes_, in_nanoseconds(attributes.st_mtim),
            attributes.st_mode & S_IFMT, item.version.has_writer};
    if (file.type == S_IFDIR) file.seen = kAnyDirectory;
    if (file.is_safe() || file.has_writer || !(known || hurried)) return;
    if (is_shared && file.seen != before) {
      is_unsettled = true;
      return;
    }
    for (std::string path = item.path; due.insert(path).second && !path.empty();) path = parent_path(path);
  });
  std::erase_if(files_, [&](const auto& entry) { return entry.second.last_pass != passes_; });

  bool synced = true;
  if (!due.empty()) {
    TransferContext round = context;
    const size_t prefix = route->is_tree() ? join_path(route->source, "").size() : route->source.size();
    std::mutex mutex;
    std::vector<std::pair<std::string, uint64_t>> delivered;
    round.selects = [&](const std::string& path, bool) { return !route->is_tree() || due.contains(path); };
    if (is_shared) {
      round.is_settled = [&](const std::string& path, const Store::Version& version) {
        const auto found = files_.find(path.substr(std::min(prefix, path.size())));
        if (found != files_.end() && found->second.seen == fingerprint(version)) return true;
        is_unsettled = true;
        return false;
      };
    }
    round.on_delivery = [&](const std::string& path, const Store::Version& version) {
      const std::lock_guard lock(mutex);
      delivered.emplace_back(path.substr(std::min(prefix, path.size())), fingerprint(version));
    };
    // After a failure the new names may not be durable. The next pass finds the files unchanged.
    synced = copy_routes(round, {*route}).empty();
    for (const std::string& path : due) {
      if (files_.contains(path) && files_[path].type == S_IFDIR) delivered.emplace_back(path, kAnyDirectory);
    }
    for (const auto& [path, version] : delivered) {
      if (synced && files_.contains(path)) files_[path].delivered = version;
    }
  }
  if (keep_ != 0 && synced && route->is_tree()) remove_old_checkpoints(context, *route);
  return is_unsettled;
}

void Watch::remove_old_checkpoints(const TransferContext& context, const ResolvedRoute& route) {
  struct Checkpoint {
    std::string name;
    int64_t modified_ns = INT64_MIN;
    bool is_safe = true;
  };
  std::map<std::string, Checkpoint> by_name;
  for (const auto& [path, file] : files_) {
    const std::string name = path.substr(0, path.find('/'));
    Checkpoint& checkpoint = by_name.try_emplace(name, Checkpoint{name}).first->second;
    checkpoint.is_safe = checkpoint.is_safe && file.is_safe();
    if (file.type == S_IFREG) checkpoint.modified_ns = std::max(checkpoint.modified_ns, file.modified_ns);
  }
  // One that is still being written does not count, so that `keep` whole ones are always there.
  std::vector<Checkpoint> whole;
  for (const auto& [name, checkpoint] : by_name) {
    if (checkpoint.is_safe && checkpoint.modified_ns != INT64_MIN) whole.push_back(checkpoint);
  }
  std::ranges::sort(whole, [](const Checkpoint& a, const Checkpoint& b) {
    return a.modified_ns != b.modified_ns ? a.modified_ns > b.modified_ns
                                          : strverscmp(a.name.c_str(), b.name.c_str()) > 0;
  });
  // A log or an index beside the checkpoints is alone in its series. The program may add to it, so it stays.
  std::map<std::string, uint64_t> newer;
  for (const Checkpoint& checkpoint : whole) {
    if (newer[series_of(checkpoint.name)]++ >= keep_) remove_checkpoint(context, route, checkpoint.name);
  }
}

void Watch::remove_checkpoint(const TransferContext& context, const ResolvedRoute& route,
                              const std::string& name) {
  // Backwards, so that each directory comes after its contents.
  const auto first = files_.lower_bound(name + "/");
  for (auto entry = files_.lower_bound(name + char('/' + 1)); entry != first && !context.tally.cancelled;) {
    --entry;
    remove_file(context, route, entry->first, entry->second);
  }
  remove_file(context, route, name, files_.at(name));
}

void Watch::remove_file(const TransferContext& context, const ResolvedRoute& route, const std::string& path,
                        const File& file) {
  Store& from = context.from;
  const std::string name = base_name(path);
  const std::string copy_path = join_path(route.destination, path);
  DirectoryPair::Side source;
  DirectoryPair::Side destination;
  if (open_side(from, directory_of(join_path(route.source, path)), false, source) != 0) return;
  if (file.type == S_IFDIR) {
    from.remove_directory(*source.handle, name);  // Fails if anything had to stay.
    return;
  }
  Store::Version before;
  if (from.version(*source.handle, name, true, before) != 0 || before.has_writer ||
      fingerprint(before) != file.delivered) {
    return;  // The next pass sees why.
  }
  struct stat found {};
  const Place original{from, *source.handle, name};
  if (open_side(context.to, directory_of(copy_path), false, destination) != 0) {
    files_.at(path).delivered = 0;
    return;
  }
  const Place copy{context.to, *destination.handle, name};
  if (!is_unchanged(context, original, before, copy, copy_path, found) &&
      !have_same_contents(original, copy, context.tally.cancelled)) {
    files_.at(path).delivered = 0;  // The copy has gone since, so it is made again.
    return;
  }

  // A program may open it at any moment. Once it has lost its name none can, and we can look a last time.
  const std::string hidden = hidden_name("removing " + name);
  if (from.rename(*source.handle, name, hidden, 0) != 0) return;
  Store::Version after;
  const bool untouched = from.version(*source.handle, hidden, true, after) == 0 && !after.has_writer &&
                         after.identity == before.identity &&
                         (file.type != S_IFREG || after.changes == before.changes + 1);  // The rename's.
  // If the name has been taken meanwhile, the program has replaced the file itself.
  if (untouched || from.rename(*source.handle, hidden, name, RENAME_NOREPLACE) == EEXIST) {
    from.unlink(*source.handle, hidden);
  }
}

}  // namespace headpond::services
