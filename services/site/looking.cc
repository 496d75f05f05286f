#include "services/site/looking.h"

#include <future>

#include "fs/pool.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/volume_access.h"
#include "services/sharing/stripes/shared_staging.h"
#include "services/staging/store.h"

namespace headpond::services {
namespace {

template <typename Look>
auto look_into(const Home& home, const std::string& mount, const Look& look) {
  std::string error;
  const std::unique_ptr<fs::Pool> pool = fs::Pool::resume(home.state_path(), error);
  if (!pool) throw Failure(error);
  const auto in_session = [&] {
    const OwnHolder holder(pool->volume());
    return look(*make_volume_store(pool->volume(), holder.get(), mount));
  };
  // A thread's session ends with the thread, and has to before the pool is closed.
  return std::async(std::launch::async, in_session).get();
}

}  // namespace

std::vector<bool> which_are_absent(const Home& home, const std::string& mount,
                                   const std::vector<Route>& routes) {
  return look_into(home, mount, [&](Store& store) {
    const Result<Store::Handle> root = store.open_path(".", false);
    if (!root) fail_with_errno("cannot look into the buffer", root.error());
    const Opened opened(store, *root);
    std::vector<bool> absent;
    absent.reserve(routes.size());
    struct stat found {};
    for (const Route& route : routes) absent.push_back(store.stat(*root, route.source, found) == ENOENT);
    return absent;
  });
}

std::vector<Route> through_links(const Home& home, const std::string& mount, std::vector<Route> routes) {
  look_into(home, mount, [&](Store& store) {
    for (Route& route : routes) {
      const std::string source = path_in_shared_tree(store, route.source);
      const bool would_rename = route.into && base_name(source) != base_name(route.source);
      if (!source.empty() && !would_rename) route.source = source;
    }
  });
  return routes;
}

bool has_shared_files(const Home& home, const std::string& mount) {
  return !look_into(home, mount, is_shared_tree_empty);
}

}  // namespace headpond::services
