#include "services/spread/scatter.h"

#include <dirent.h>

#include <algorithm>
#include <queue>
#include <set>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/spread/facts.h"
#include "services/spread/paths.h"
#include "services/staging/copy_routes.h"
#include "services/staging/scan.h"

namespace headpond::services {
namespace {

constexpr size_t kFullPageBytes = 512 << 10;

// A file with all its names, another item, or an empty directory.
struct Lot {
  uint64_t bytes;
  size_t route;
  std::vector<std::string> paths;
};

void add_lots(const TransferContext& context, const ResolvedRoute& route, size_t index,
              std::vector<Lot>& lots) {
  std::map<std::pair<dev_t, ino_t>, size_t> linked;
  std::optional<std::string> bare;  // The directory just entered, until something turns up in it.
  scan(context, route, [&](const ScannedItem& item) {
    const struct stat& attributes = item.version.attributes;
    if (bare && !is_within(item.path, *bare)) lots.push_back({0, index, {*bare}});
    bare.reset();
    if (S_ISDIR(attributes.st_mode)) {
      bare = item.path;
      return;
    }
    const std::pair key(attributes.st_dev, attributes.st_ino);
    const size_t at =
        attributes.st_nlink > 1 ? linked.try_emplace(key, lots.size()).first->second : lots.size();
    if (at == lots.size())
      lots.push_back(
          {S_ISREG(attributes.st_mode) ? static_cast<uint64_t>(attributes.st_size) : 0, index, {}});
    lots[at].paths.push_back(item.path);
  });
  if (bare) lots.push_back({0, index, {*bare}});
}

// The names to copy in each directory of one route.
using Listings = std::map<std::string, std::set<std::string>>;

void stage_tree(TransferContext context, const Route& route, const Listings& listings) {
  context.entries_of = [&](const std::string& path) {
    std::vector<Store::Entry> entries;
    if (const auto found = listings.find(path); found != listings.end()) {
      for (const std::string& name : found->second) entries.push_back({name, DT_UNKNOWN});
    }
    return entries;
  };
  copy_routes(context, {route});
}

}  // namespace

Deal::Deal(const TransferContext& context, std::vector<Route> routes, uint32_t nodes)
    : routes_(std::move(routes)), shares_(nodes) {
  EmptyStore elsewhere;
  const TransferContext looking = context.between(context.from, elsewhere);
  std::vector<Lot> lots;
  for (size_t index = 0; index < routes_.size() && !context.tally.cancelled; ++index) {
    const std::optional<ResolvedRoute> route = resolve_route(looking, routes_[index]);
    if (!route) continue;
    add_lots(looking, *route, index, lots);
    if (!route->is_tree()) continue;
    for (std::vector<Card>& share : shares_) share.push_back({index, ""});  // Every node gets the top.
  }
  for (Lot& lot : lots) std::ranges::sort(lot.paths);
  std::ranges::sort(lots, [](const Lot& a, const Lot& b) {
    return std::tie(b.bytes, a.route, a.paths) < std::tie(a.bytes, b.route, b.paths);
  });
  using Load = std::tuple<uint64_t, uint64_t, uint32_t>;  // Bytes, lots, node.
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (uint32_t node = 0; node < nodes; ++node) loads.emplace(0, 0, node);
  for (Lot& lot : lots) {
    const auto [bytes, count, node] = loads.top();
    loads.pop();
    context.tally.total_bytes += lot.bytes;
    loads.emplace(bytes + std::max<uint64_t>(lot.bytes, 1), count + 1, node);
    for (std::string& path : lot.paths) shares_[node].push_back({lot.route, std::move(path)});
  }
  for (std::vector<Card>& share : shares_) std::ranges::stable_sort(share, {}, &Card::route);
}

wire::Share Deal::page(uint32_t node, uint64_t first) const {
  if (node >= shares_.size()) throw Failure("there is no such node");
  const std::vector<Card>& cards = shares_[node];
  wire::Share share;
  for (size_t at = first, bytes = 0; at < cards.size() && bytes < kFullPageBytes; ++at) {
    wire::Share::Item& item = *share.add_items();
    item.set_path(cards[at].path);
    if (at == 0 || cards[at - 1].route != cards[at].route) {
      const Route& route = routes_[cards[at].route];
      item.mutable_way()->set_source(route.source);
      item.mutable_way()->set_destination(route.destination);
      item.mutable_way()->set_into(route.into);
    }
    bytes += item.ByteSizeLong() + 4;
  }
  return share;
}

void stage_share(const TransferContext& context, const std::function<wire::Share(uint64_t)>& fetch) {
  std::vector<std::pair<Route, Listings>> ways;
  for (uint64_t first = 0; !context.tally.cancelled;) {
    const wire::Share share = fetch(first);
    if (share.items().empty()) break;
    first += share.items_size();
    for (const wire::Share::Item& item : share.items()) {
      const wire::Way& way = item.way();
      if (item.has_way() ? !is_host_path(way.source()) || !is_buffer_path(way.destination()) : ways.empty())
        throw Failure("the share is malformed");
      if (item.has_way()) ways.emplace_back(Route{way.source(), way.destination(), way.into()}, Listings());
      if (!item.path().empty() && !is_buffer_path(item.path())) throw Failure("the share is malformed");
      for (std::string path = item.path(); !path.empty() && path != "."; path = directory_of(path)) {
        if (!ways.back().second[directory_of(path)].insert(base_name(path)).second) break;
      }
    }
  }
  // Single files, and trees of which only the top falls to this node, go side by side.
  TransferContext bare = context;
  bare.entries_of = [](const std::string&) { return std::vector<Store::Entry>(); };
  std::vector<Route> singles;
  for (const auto& [route, listings] : ways) {
    if (listings.empty()) {
      singles.push_back(route);
    } else {
      copy_routes(bare, std::exchange(singles, {}));
      stage_tree(context, route, listings);
    }
  }
  copy_routes(bare, singles);
}

}  // namespace headpond::services
