#include "services/spread/muster.h"

#include <algorithm>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/spread/source_digest.h"
#include "services/staging/copy_routes.h"
#include "services/staging/item.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr uint32_t kLeader = 0;
constexpr auto kPatienceWithStragglers = 10s;  // Since the last node came.
constexpr auto kLongestPausePerNode =
    500us;  // So that the first node hears 2,000 questions a second at most.
constexpr int kMaxDigests = 65536;

// Of a route and all that go to the same place, a later one prevails, so none may be left for afterwards.
void keep_order(const std::vector<Route>& routes, std::vector<std::optional<uint64_t>>& digests) {
  std::set<std::string> above;  // Of the destinations so far.
  std::set<std::string> taken;
  for (size_t i = 0; i < routes.size(); ++i) {
    const Route& route = routes[i];
    bool overlaps = above.contains(route.destination) || taken.contains(route.destination);
    for (std::string path = route.destination; path != ".";) {
      path = directory_of(path);
      overlaps = overlaps || taken.contains(path);
      above.insert(path);
    }
    taken.insert(route.destination);
    if (overlaps) digests[i].reset();
  }
}

std::vector<uint64_t> sorted(const std::vector<std::optional<uint64_t>>& digests) {
  std::set<uint64_t> known;
  for (const std::optional<uint64_t>& digest : digests) {
    if (digest && known.size() < kMaxDigests) known.insert(*digest);
  }
  return {known.begin(), known.end()};
}

std::vector<Route> routes_where(const std::vector<Route>& routes,
                                const std::vector<std::optional<uint64_t>>& digests,
                                const std::vector<uint64_t>& among, bool is_among) {
  std::vector<Route> chosen;
  for (size_t i = 0; i < routes.size(); ++i) {
    if ((digests[i] && std::ranges::binary_search(among, *digests[i])) == is_among)
      chosen.push_back(routes[i]);
  }
  return chosen;
}

bool is_among_others(Links& links, const std::atomic<bool>& cancelled) {
  try {
    links.require_members(kPatienceWithStragglers, cancelled);
    return links.size() > 1;
  } catch (const Failure&) {
    return false;
  }
}

}  // namespace

void Muster::stage_in(const TransferContext& context, const std::vector<Route>& routes) {
  std::vector<std::optional<uint64_t>> digests(routes.size());
  Digests delivered;
  if (!has_taken_part_.exchange(true) && is_among_others(links_, context.tally.cancelled)) {
    digests = digest_sources(routes);
    keep_order(routes, digests);
    broadcasts_.expect_start();
    delivered = links_.rank() == kLeader ? lead(context, routes, digests)
                                         : follow(sorted(digests), context.tally.cancelled);
    broadcasts_.end_start();
  }
  copy_routes(context, routes_where(routes, digests, delivered, false));
}

Muster::Digests Muster::lead(const TransferContext& context, const std::vector<Route>& routes,
                             const std::vector<std::optional<uint64_t>>& digests) {
  Digests common = sorted(digests);
  std::unique_lock lock(mutex_);
  if (phase_ == Phase::kOver) return {};  // The others have given up waiting for this node.
  phase_ = Phase::kGathering;
  last_arrival_ = Clock::now();
  while (!common.empty() && arrived_.size() + 1 < links_.size() && !context.tally.cancelled &&
         Clock::now() < last_arrival_ + kPatienceWithStragglers) {
    changed_.wait_for(lock, 50ms);
  }
  Nodes nodes;
  for (const auto& [theirs, those] : enrolled_) {
    Digests both;
    std::ranges::set_intersection(common, theirs, std::back_inserter(both));
    if (both.empty()) continue;
    common = std::move(both);
    nodes.insert(nodes.end(), those.begin(), those.end());
  }
  std::ranges::sort(nodes);
  enrolled_.clear();
  served_ = {nodes.begin(), nodes.end()};
  phase_ = Phase::kSending;
  lock.unlock();

  // What fails here is tried again by each node that it concerns, which then says why.
  try {
    if (!nodes.empty()) broadcasts_.send(context, routes_where(routes, digests, common, true), nodes, common);
  } catch (const std::exception& error) {
    context.tally.fail(error.what());
  }
  context.tally.forget_failures();
  lock.lock();
  phase_ = Phase::kOver;
  return broadcasts_.wait_for_receipts({});
}

Muster::Digests Muster::follow(const Digests& digests, const std::atomic<bool>& cancelled) {
  wire::Enrolment enrolment;
  enrolment.set_node(links_.rank());
  enrolment.mutable_routes()->Assign(digests.begin(), digests.end());
  const auto longest_pause = std::max<Clock::duration>(50ms, links_.size() * kLongestPausePerNode);
  const Clock::time_point begun = Clock::now();
  for (Clock::duration pause = longest_pause / 8; !cancelled; pause = std::min(2 * pause, longest_pause)) {
    try {
      const CallOptions options{.deadline = deadline_in(Links::kPatience),
                                .abandon = [&] { return cancelled.load(); }};
      if (links_.call<wire::Verdict>(kLeader, kEnrolmentMethod, enrolment, options).is_final()) break;
      if (digests.empty()) break;
      enrolment.clear_routes();
    } catch (const Failure&) {
      if (Clock::now() > begun + kPatienceWithStragglers) break;  // Until then it may be yet to start.
    }
    if (!broadcasts_.wait_for_receipts(pause).empty()) break;
  }
  Digests receipts = broadcasts_.wait_for_receipts({});
  std::ranges::sort(receipts);
  return receipts;
}

wire::Verdict Muster::receive(const wire::Enrolment& enrolment) {
  const uint32_t node = enrolment.node();
  if (links_.rank() != kLeader || node == kLeader || node >= links_.size() ||
      enrolment.routes_size() > kMaxDigests || !std::ranges::is_sorted(enrolment.routes())) {
    throw Failure("the enrolment is malformed");
  }
  const std::lock_guard lock(mutex_);
  if (phase_ <= Phase::kGathering && arrived_.insert(node).second) {
    enrolled_[{enrolment.routes().begin(), enrolment.routes().end()}].push_back(node);
    last_arrival_ = Clock::now();
    changed_.notify_all();
  }
  if (phase_ == Phase::kAbsent && Clock::now() > last_arrival_ + kPatienceWithStragglers)
    phase_ = Phase::kOver;
  wire::Verdict verdict;
  verdict.set_is_final(phase_ == Phase::kOver || (phase_ == Phase::kSending && !served_.contains(node)));
  return verdict;
}

}  // namespace headpond::services
