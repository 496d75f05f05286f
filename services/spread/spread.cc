#include "services/spread/spread.h"

#include <fmt/core.h>

#include <charconv>
#include <thread>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/spread/errands.h"
#include "services/spread/exporter.h"
#include "services/spread/muster.h"
#include "services/spread/paths.h"
#include "services/spread/remote_store.h"
#include "services/spread/scatter.h"
#include "services/staging/copy_routes.h"
#include "services/staging/scan.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Work for a node that has fallen silent is given up. Longer than it may wait for a tree that hangs.
constexpr auto kErrandLease = 2min;
constexpr auto kBroadcastLease = 5min;
constexpr auto kSweepPeriod = 10s;
constexpr size_t kMaxTaskBytes = 768 << 10;

wire::Task task_for(wire::Task::Kind kind, const TransferOptions& options, std::span<const Route> routes) {
  wire::Task task;
  task.set_kind(kind);
  task.set_verify(options.verify);
  task.set_bandwidth(options.bandwidth);
  task.mutable_include()->Assign(options.include.begin(), options.include.end());
  task.mutable_exclude()->Assign(options.exclude.begin(), options.exclude.end());
  for (const Route& route : routes) {
    wire::Way& way = *task.add_ways();
    way.set_source(route.source);
    way.set_destination(route.destination);
    way.set_into(route.into);
  }
  if (task.ByteSizeLong() > kMaxTaskBytes) {
    throw Failure(
        fmt::format("the paths and patterns are over the limit of {} for other nodes\nSplit the manifest.",
                    format_size(kMaxTaskBytes)));
  }
  return task;
}

// Throws a Failure for what a peer may not ask.
Order order_in(const wire::Task& task) {
  const bool drains = task.kind() == wire::Task::DRAIN;
  Order order{.options = {.verify = task.verify(),
                          .bandwidth = task.bandwidth(),
                          .include = {task.include().begin(), task.include().end()},
                          .exclude = {task.exclude().begin(), task.exclude().end()}}};
  if (!wire::Task::Kind_IsValid(task.kind()) || task.ways().empty()) throw Failure("the task is malformed");
  for (const wire::Way& way : task.ways()) {
    if (!(task.kind() == wire::Task::SHARE ? is_host_path : is_buffer_path)(way.source()) ||
        !(drains ? is_host_path : is_buffer_path)(way.destination())) {
      throw Failure("the task names a path that is not in the buffer, or is malformed");
    }
    (drains ? order.stage_out : order.stage_in).push_back({way.source(), way.destination(), way.into()});
  }
  if (task.kind() == wire::Task::COPY) {
    order.options.reach = Reach::kCopy;
    order.options.from_node = task.node();
  }
  return order;
}

bool is_missing(Store& volume, const std::string& path) {
  DirectoryPair::Side root;
  struct stat found {};
  return open_side(volume, ".", false, root) == 0 && volume.stat(*root.handle, path, found) == ENOENT;
}

class GroupSpread final : public Spread {
 public:
  GroupSpread(Group& group, Means means, std::function<void()> expect_allocation)
      : group_(group), means_(std::move(means)), expect_allocation_(std::move(expect_allocation)) {
    serve();
  }

  void run(const Order& order, const TransferContext& context, bool in_background) override {
    const TransferOptions& options = order.options;
    if (options.reach == Reach::kAtStart) return muster_.stage_in(context, order.stage_in);
    if (options.reach == Reach::kCopy) return copy(order, context);
    links_.await_arrivals(context.tally.cancelled);
    links_.require_members({}, context.tally.cancelled);
    if (options.reach == Reach::kScatter) return scatter(order, context);
    if (options.reach == Reach::kAllNodes) return drain(order, context, in_background);
    tell_failures(links_, broadcasts_.send(context, order.stage_in, other_nodes(links_)), context.tally);
  }

  bool ends_here(const Order& order) const override {
    const Reach reach = order.options.reach;
    return reach == Reach::kCopy ? find_node(order.options.to_node) == group_.name()
                                 : reach == Reach::kHere || reach == Reach::kAtStart;
  }

  void close() override {
    const std::lock_guard lock(closing_);
    is_closed_ = true;
    sweeper_ = {};
    services_.clear();
    errands_.forget_older_than(Clock::time_point::max());
    broadcasts_.forget_older_than(Clock::time_point::max());
  }

 private:
  void serve() {
    services_.push_back(
        group_.serve<wire::Query>(kQueryMethod, [this](const auto& query, Incoming& incoming) {
          return answer_query(means_.volume, query, [&](Store::Memory memory) {
            ReadSpans spans;
            for (const std::span<char> run : memory) spans.emplace_back(run.data(), run.size());
            incoming.push(0, spans);
            return 0;
          });
        }));
    serve_as_member<wire::Parcel>(kParcelMethod, [this](const auto& parcel, Incoming& incoming) {
      return broadcasts_.receive(parcel, incoming);
    });
    serve_as_member<wire::Errand>(kErrandMethod,
                                  [this](const auto& errand, Incoming&) { return errands_.receive(errand); });
    serve_as_member<wire::Enrolment>(
        kEnrolmentMethod, [this](const auto& enrolment, Incoming&) { return muster_.receive(enrolment); });
    serve_as_member<wire::ShareQuery>(kShareMethod, [this](const auto& query, Incoming&) {
      std::unique_lock lock(deals_mutex_);
      const auto found = deals_.find(query.token());
      const std::shared_ptr<const Deal> deal = found == deals_.end() ? nullptr : found->second.lock();
      lock.unlock();
      if (!deal) throw Failure("the transfer has ended on the node that started it");
      return deal->page(query.node(), query.first());
    });
    sweeper_ = std::jthread([this](const std::stop_token& stop) { sweep(stop); });
  }

  template <typename Request, typename Function>
  void serve_as_member(Method method, Function handler) {
    services_.push_back(
        group_.serve<Request>(method, [this, handler](const Request& request, Incoming& incoming) {
          links_.require_members(Links::kPatience / 2, is_closed_);
          return handler(request, incoming);
        }));
  }

  void sweep(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    while (!std::condition_variable_any().wait_for(lock, stop, kSweepPeriod,
                                                   [&] { return stop.stop_requested(); })) {
      errands_.forget_older_than(Clock::now() - kErrandLease);
      broadcasts_.forget_older_than(Clock::now() - kBroadcastLease);
    }
  }

  // By a name or, failing that, a number. Empty if there is none.
  std::string find_node(const std::string& text) const {
    if (text.empty()) return group_.name();
    if (text == group_.name() || group_.index_of(text) || group_.find(text)) return text;
    size_t index = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
    const bool is_number = error == std::errc() && end == text.data() + text.size();
    return is_number && index < group_.members().size() ? group_.members()[index].name : "";
  }

  std::string require_node(const std::string& text, const std::atomic<bool>& cancelled) {
    const std::string known = find_node(text);
    if (known.empty() || (known != group_.name() && group_.index_of(known))) links_.await_arrivals(cancelled);
    std::string name = find_node(text);
    if (!name.empty()) return name;
    const std::vector<Member>& members = group_.members();
    if (members.empty()) throw Failure("the job has no node " + shell_quote(text));
    throw Failure(fmt::format("the job has no node {}\nGive a name, as {}, or a number from 0 to {}.",
                              shell_quote(text), shell_quote(members.back().name), members.size() - 1));
  }

  void copy(const Order& order, const TransferContext& context) {
    Tally& tally = context.tally;
    const std::string from = require_node(order.options.from_node, tally.cancelled);
    const std::string to = require_node(order.options.to_node, tally.cancelled);
    if (to == group_.name()) return fetch(from, order.stage_in, context);
    links_.require_members(Links::kPatienceWithGroup, tally.cancelled);
    const std::optional<size_t> rank = group_.index_of(to);
    if (!rank) throw Failure(shell_quote(to) + " is not one of the job's nodes\nRun the command on it.");
    wire::Task task = task_for(wire::Task::COPY, order.options, order.stage_in);
    task.set_node(from);
    tell_failures(links_, errands_.run(make_token(), task, {static_cast<uint32_t>(*rank)}, tally), tally);
  }

  void fetch(const std::string& node, const std::vector<Route>& routes, const TransferContext& inward) {
    const std::unique_ptr<Store> remote =
        make_remote_store(node, [&](const auto& query, Store::Memory memory) {
          return links_.call<wire::Answer>(
              node, kQueryMethod, query,
              {.deadline = deadline_in(Links::kPatience), .writable = {memory.begin(), memory.end()}});
        });
    const bool is_local = node == group_.name();
    TransferContext context = inward.between(is_local ? means_.volume : *remote, means_.volume);
    context.direction = "copy";
    context.source_node = node + ":";
    context.destination_node = group_.name() + ":";
    expect_allocation_();
    for (const Route& route : routes) {
      const std::optional<ResolvedRoute> resolved = is_local ? resolve_route(context, route) : std::nullopt;
      if (resolved && (resolved->source == "." || is_within(resolved->destination, resolved->source))) {
        context.fail(route.source, route.destination, "it cannot be copied into itself");
      } else if (resolved || !is_local) {
        copy_routes(context, {route});
      }
    }
  }

  Nodes all_nodes() const {
    Nodes nodes = other_nodes(links_);
    nodes.push_back(links_.rank());
    return nodes;
  }

  void scatter(const Order& order, const TransferContext& context) {
    if (order.stage_in.empty()) return;
    wire::Task task =
        task_for(wire::Task::SHARE, {.verify = order.options.verify, .bandwidth = order.options.bandwidth},
                 {order.stage_in.data(), 1});
    task.set_node(group_.name());
    const auto deal = std::make_shared<const Deal>(context, order.stage_in, links_.size());
    const uint64_t token = make_token();
    {
      const std::lock_guard lock(deals_mutex_);
      std::erase_if(deals_, [](const auto& entry) { return entry.second.expired(); });
      deals_[token] = deal;
    }
    tell_failures(links_, errands_.run(token, task, all_nodes(), context.tally), context.tally);
  }

  // Not every node need have every source.
  void drain(const Order& order, const TransferContext& context, bool in_background) {
    wire::Task task = task_for(wire::Task::DRAIN, order.options, order.stage_out);
    task.set_node(group_.name());
    task.set_is_owed(in_background);
    task.set_job(digest(fmt::format("{} {}", means_.job.node, means_.job.started_ns), 8));
    const wire::Report report = errands_.run(make_token(), task, all_nodes(), context.tally);
    tell_failures(links_, report, context.tally);
    for (size_t i = 0; i < order.stage_out.size() && !context.tally.cancelled && report.lost().empty(); ++i) {
      if (!std::ranges::binary_search(report.routes_found(), i))
        context.fail(order.stage_out[i].source, order.stage_out[i].destination, "no node has it");
    }
  }

  Errands::Outcome perform(uint64_t token, const wire::Task& task, const Errands::Progress& progress) {
    Order order = order_in(task);
    Errands::Outcome outcome;
    const std::vector<Route> asked = std::exchange(order.stage_out, {});
    for (size_t i = 0; i < asked.size(); ++i) {
      if (is_missing(means_.volume, asked[i].source)) continue;
      outcome.routes_found.push_back(i);
      order.stage_out.push_back(asked[i]);
    }
    if (order.stage_in.empty() && order.stage_out.empty()) return outcome;
    const auto work = [&](const TransferContext& context) {
      try {
        if (task.kind() == wire::Task::COPY) fetch(task.node(), order.stage_in, context);
        if (task.kind() == wire::Task::SHARE) take_share(token, task.node(), context);
        if (task.kind() == wire::Task::DRAIN) drain_here(task.job(), order, context);
      } catch (const std::exception& error) {
        context.tally.fail(std::string("cannot stage: ") + error.what());
      }
      outcome.totals = context.tally.totals();
      outcome.failures = context.tally.failures();
      if (context.tally.cancelled && !progress.cancelled)
        outcome.failures.emplace_back("its part was cancelled there, or its buffer is stopping");
    };
    // The node that asked has a transfer in the background already.
    const bool is_owed = task.is_owed() && task.node() != group_.name();
    means_.run(order, work, {progress.cancelled, progress.will_resume, progress.show, is_owed});
    return outcome;
  }

  void take_share(uint64_t token, const std::string& dealer, const TransferContext& context) {
    expect_allocation_();
    stage_share(context, [&](uint64_t first) {
      wire::ShareQuery query;
      query.set_token(token);
      query.set_node(links_.rank());
      query.set_first(first);
      return group_.call<wire::Share>(dealer, kShareMethod, query,
                                      {.deadline = deadline_in(4 * Links::kPatience)});
    });
  }

  void drain_here(const std::string& job, const Order& order, TransferContext context) const {
    JobNode own = means_.job;
    own.job = digest(job, 8);
    if (context.job == nullptr) context.job = &own;
    copy_routes(context, order.stage_out);
  }

  Group& group_;
  const Means means_;
  const std::function<void()> expect_allocation_;
  Links links_{group_};
  Tally unheard_;
  Throttle unlimited_{0};
  const TransferContext inward_{means_.host, means_.volume, unheard_,       means_.ledger,
                                unlimited_,  "in",          means_.identity};
  Broadcasts broadcasts_{links_, inward_, expect_allocation_};
  Muster muster_{links_, broadcasts_};
  std::mutex deals_mutex_;
  std::map<uint64_t, std::weak_ptr<const Deal>> deals_;
  Errands errands_{links_, std::bind_front(&GroupSpread::perform, this)};

  std::mutex closing_;
  std::atomic<bool> is_closed_ = false;
  std::jthread sweeper_;
  std::vector<Service> services_;
};

}  // namespace

std::unique_ptr<Spread> make_spread(Group& group, Spread::Means means,
                                    std::function<void()> expect_allocation) {
  return std::make_unique<GroupSpread>(group, std::move(means), std::move(expect_allocation));
}

}  // namespace headpond::services
