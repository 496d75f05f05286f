#include "services/sharing/stripes/shared_staging.h"

#include <fmt/core.h>

#include <algorithm>

#include "fs/attributes.h"
#include "fs/shared_contents.h"
#include "services/base/text.h"
#include "services/base/volume_access.h"
#include "services/sharing/sharing.h"
#include "services/sharing/stripes/dealer.h"
#include "services/sharing/stripes/once.h"
#include "services/sharing/stripes/workshop.h"
#include "services/staging/copy_routes.h"
#include "services/staging/item.h"

namespace headpond::services {
namespace stripes {

std::string Parts::label(Seat seat) const { return "node " + shell_quote(seats.name_of(seat)); }

std::string Parts::describe(Seat seat, const Failure& failure) const {
  if (seats.is_lost(seat)) return label(seat) + ", which has been lost, or whose buffer was stopped";
  const auto* call = dynamic_cast<const CallFailure*>(&failure);
  if (call == nullptr || !call->is_silence() || seats.is_stopping())
    return fmt::format("{}: {}", label(seat), failure.what());
  return fmt::format("{}, which does not answer; try again when it does, or after `headpond lost {}`",
                     label(seat), shell_quote(seats.name_of(seat)));
}

namespace {

// A transfer's context, with what it takes in the shared tree.
struct TreeContext {
  TreeContext(const Parts& parts, TransferContext given)
      : context(std::move(given)), dealer(parts, &context.to == &parts.store) {
    context.stripes = &dealer;
    if (context.job == nullptr) return;
    job = *context.job;
    job.node = "shared";  // So any node may replace what another has delivered of the tree.
    context.job = &job;
  }

  TransferContext context;
  Dealer dealer;
  JobNode job{};
};

class TreeStaging final : public SharedStaging {
 public:
  explicit TreeStaging(const Means& means) : parts_{means, means.sharing.seats(), means.sharing.contents()} {}
  ~TreeStaging() override { halt(); }

  std::vector<Route> copy(const TransferContext& context, const std::vector<Route>& routes,
                          Reach reach) override {
    if (routes.empty()) return {};
    const TreeContext tree(parts_, context);
    const bool inward = &context.to == &parts_.store;
    const auto attempt = [&](const std::vector<Route>& some, fs::Callback<void()> step) {
      try {
        step();
        return true;
      } catch (const Failure& failure) {
        if (!context.tally.cancelled) context.fail(some[0].source, some[0].destination, failure.what());
        return false;
      }
    };
    const auto copy_all = [&](const std::vector<Route>& some, uint64_t ticket) {
      const auto settle = [&] { settling_.settle(ticket, false, context.tally.cancelled); };
      return inward || attempt(some, settle) ? copy_routes(tree.context, some) : some;
    };
    if (!attempt(routes, [&] { wait_for_seat(context.tally.cancelled); })) return routes;
    const bool is_common = (reach == Reach::kAtStart || reach == Reach::kAtEnd) && !parts_.job_key.empty();
    return is_common ? once_.run(context, inward, routes, copy_all) : copy_all(routes, 0);
  }

  void look(const TransferContext& context, fs::Callback<void(const TransferContext&)> pass) override {
    wait_for_seat(context.tally.cancelled);
    settling_.settle(0, true, context.tally.cancelled);
    pass(TreeContext(parts_, context).context);
  }

  // The count of changes in a node's copy also rises when it caches bytes, and misses other nodes' writes.
  Status amend(fs::Node node, bool find_writer, Store::Version& version) override {
    const fs::Handle file(parts_.volume, node);
    if (!fs::is_known(file)) return 0;
    version.has_writer = find_writer && settling_.is_written(version.attributes.st_ino);
    if (version.has_writer) return 0;
    Status status = parts_.contents.publish(node, parts_.deadline());
    // The home's version comes with the lease that this takes.
    if (status == 0) status = fs::stat(session_of(parts_.volume), node, version.attributes);
    version.changes = fs::copy_state(parts_.volume, file).version.get();
    return status;
  }

  void close() override { halt(); }

 private:
  void wait_for_seat(const std::atomic<bool>& cancelled) const {
    for (const Deadline deadline = parts_.deadline(); parts_.seats.own() == Seat::kNone;) {
      try {
        parts_.seats.wait_for_own(deadline_in(kAnswerPeriod));
      } catch (const Failure&) {
        if (cancelled || parts_.seats.is_stopping() || deadline_in({}) > deadline) throw;
      }
    }
  }

  void halt() {
    const std::lock_guard lock(closing_);
    once_.close();
    settling_.close();
    workshop_.close();
  }

  const Parts parts_;
  Workshop workshop_{parts_};
  Settling settling_{parts_};
  Once once_{parts_, settling_};
  std::mutex closing_;
};

}  // namespace
}  // namespace stripes

std::unique_ptr<SharedStaging> SharedStaging::open(const Means& means) {
  return std::make_unique<stripes::TreeStaging>(means);
}

// The path need not exist, so its nearest ancestor that does is what counts.
std::string path_in_shared_tree(Store& store, const std::string& path) {
  for (std::string above = path; above != "." && !is_in_shared_tree(above); above = directory_of(above)) {
    std::string resolved = above;
    if (store.resolve(resolved) == 0 && resolved != above)
      return is_in_shared_tree(resolved) ? resolved + path.substr(above.size()) : "";
  }
  return is_in_shared_tree(path) ? path : "";
}

bool is_shared_tree_empty(Store& store) {
  DirectoryPair::Side root;
  std::vector<Store::Entry> entries;
  return open_side(store, std::string(fs::kSharedRootName), false, root) == 0 &&
         store.list(*root.handle, entries) == 0 && std::ranges::all_of(entries, [](const auto& entry) {
           return entry.name == "." || entry.name == "..";
         });
}

}  // namespace headpond::services
