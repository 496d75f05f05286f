#include "services/group/group.h"

#include <unistd.h>

#include <atomic>
#include <thread>
#include <utility>

#include "services/base/system.h"
#include "services/daemon/log.h"
#include "services/group/address_book.h"
#include "services/group/barriers.h"
#include "services/group/files.h"
#include "services/group/group.pb.h"
#include "services/group/places.h"

namespace headpond::services {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kFirstPause = 10ms, kLongestPause = 2s, kAbandonPause = 50ms;

// The user's file may be gone by the time that a daemon has to start again.
std::string kept_secret(const GroupPlan& plan, const std::string& home) {
  if (plan.secret_file.empty()) return "";
  const std::string copy = home + "/secret";
  if (access(copy.c_str(), F_OK) != 0) write_private_file(copy, read_secret(plan.secret_file));
  return read_secret(copy);
}

// With none named, the best that works. Sets `options.transport`.
std::unique_ptr<Transport> open_best(TransportOptions& options, const std::string& named) {
  std::vector<std::string> choices = named.empty() ? installed_transports() : std::vector{named};
  if (choices.empty()) choices = {"grpc"};
  for (size_t i = 0;; ++i) {
    options.transport = choices[i] == "margo" ? "margo:ofi+tcp" : choices[i];
    try {
      return open_transport(options);
    } catch (const Failure& failure) {
      if (i + 1 == choices.size()) throw;
      write_log(failure.what());
    }
  }
}

}  // namespace

struct Group::Parts {
  Parts(const GroupPlan& plan, const std::string& home)
      : plan(plan),
        formed_path(home + "/group-formed"),
        rendezvous(plan.directory.empty() ? meet_by_host_file(plan, home) : meet_in_directory(plan)),
        book(*rendezvous) {}

  bool adopt_roster();
  void watch_arrivals(const std::stop_token& stop);
  bool wait(const std::atomic<bool>& flag, Deadline deadline, const std::function<bool()>& abandon);

  const GroupPlan plan;
  const std::string formed_path;
  const std::unique_ptr<Rendezvous> rendezvous;
  AddressBook book;
  std::string transport_name;

  std::vector<Member> members;  // These two are set once, before the flag.
  std::map<std::string_view, size_t> indexes;
  std::atomic<bool> has_members = false;
  std::atomic<bool> is_formed = false;

  std::mutex mutex;
  std::condition_variable_any changed;
  std::map<std::string, std::string> published;

  std::unique_ptr<Transport> transport;
  std::vector<Service> services;
  std::optional<Barriers> barriers;
  std::jthread watcher;
};

bool Group::Parts::adopt_roster() {
  if (has_members) return true;
  members = rendezvous->roster();
  if (members.empty()) return false;
  for (size_t i = 0; i < members.size(); ++i) indexes[members[i].name] = i;
  const std::lock_guard lock(mutex);
  has_members = true;
  is_formed = rendezvous->sees_arrivals() || plan.guest || access(formed_path.c_str(), F_OK) == 0;
  changed.notify_all();
  return true;
}

void Group::Parts::watch_arrivals(const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  for (std::string last_failure; !stop.stop_requested();) {
    try {
      if (adopt_roster()) {
        if (is_formed) return;
        if (!barriers->pass(Barriers::kArrival, Deadline::max(), {}, [&] { return stop.stop_requested(); }))
          return;
        {
          const std::lock_guard lock(mutex);
          is_formed = true;
          changed.notify_all();
        }
        return write_private_file(formed_path, "");
      }
    } catch (const std::exception& error) {
      if (std::exchange(last_failure, error.what()) != error.what()) write_log(last_failure);
    }
    // Looking less often as time passes adds an eighth to the wait, and spares the shared file system.
    const auto waited =
        std::chrono::ceil<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
    std::unique_lock lock(mutex);
    changed.wait_for(lock, stop, std::clamp(waited / 8, kFirstPause, kLongestPause), [] { return false; });
  }
}

bool Group::Parts::wait(const std::atomic<bool>& flag, Deadline deadline,
                        const std::function<bool()>& abandon) {
  while (!flag) {
    if (std::chrono::steady_clock::now() >= deadline || (abandon && abandon())) return false;
    std::unique_lock lock(mutex);
    changed.wait_until(lock, std::min(deadline, deadline_in(kAbandonPause)), [&] { return flag.load(); });
  }
  return true;
}

Group::Group(const GroupPlan& plan, const std::string& home) : parts_(std::make_unique<Parts>(plan, home)) {
  Parts& parts = *parts_;
  const Listen listen = parse_listen(plan.listen).value_or(Listen{});
  TransportOptions options{.name = plan.node,
                           .secret = kept_secret(plan, home),
                           .host = listen.host.empty() ? "" : own_address(listen.host),
                           .heard_from = [&parts](const Peer& peer) { parts.book.learn(peer); },
                           .log = write_log};
  if (listen.low_port != 0) {
    options.ports = ports_from(listen.low_port, listen.high_port, home + plan.node);
    if (plan.guest) options.ports.push_back(0);
  }
  parts.rendezvous->prepare(options);
  if (options.secret.empty()) throw Failure("a group with a host file needs --secret-file", kExitUsage);
  if (options.host.empty()) options.host = own_address("");
  if (const std::optional<std::string> earlier = read_file(home + "/address")) remove_traces_of(*earlier);
  parts.transport = open_best(options, plan.transport);
  write_private_file(home + "/address", address());
  parts.transport_name = options.transport;

  parts.services.push_back(serve_bytes(kGreet, [&parts](std::string_view, Incoming&) {
    return std::to_string(parts.transport->self().started_ns);
  }));
  parts.services.push_back(serve<wire::NodeState>(kReadState, [&parts](wire::NodeState state, Incoming&) {
    const std::lock_guard lock(parts.mutex);
    const auto found = parts.published.find(state.key());
    state.set_found(found != parts.published.end());
    if (state.found()) state.set_value(found->second);
    return state;
  }));
  parts.barriers.emplace(*this, *parts.rendezvous);
  parts.rendezvous->announce(*parts.transport);
  parts.adopt_roster();
  if (parts.is_formed && !parts.rendezvous->sees_arrivals() && !plan.guest)
    parts.barriers->release(Barriers::kArrival);
  if (!parts.is_formed)
    parts.watcher = std::jthread([&parts](const std::stop_token& stop) { parts.watch_arrivals(stop); });
}

Group::~Group() { parts_->watcher = {}; }

const std::string& Group::name() const { return parts_->plan.node; }
const std::string& Group::address() const { return parts_->transport->self().address; }

std::string Group::derive_key(std::string_view purpose) const {
  return in_hexadecimal(parts_->transport->derive_key(purpose));
}

GroupStatus Group::status() const {
  const GroupPlan& plan = parts_->plan;
  return {.node = name(),
          .address = address(),
          .transport = parts_->transport_name,
          .rendezvous = plan.directory.empty() ? plan.host_file : plan.directory,
          .members = static_cast<uint32_t>(members().size()),
          .is_formed = parts_->is_formed,
          .refusals = parts_->transport->refusals()};
}

const std::vector<Member>& Group::members() const {
  static const std::vector<Member> kNone;
  return parts_->has_members ? parts_->members : kNone;
}

std::optional<size_t> Group::index_of(const std::string& node) const {
  if (!parts_->has_members) return std::nullopt;
  const auto found = parts_->indexes.find(node);
  return found == parts_->indexes.end() ? std::nullopt : std::optional(found->second);
}

void Group::wait_for_all(Deadline deadline, const std::function<bool()>& abandon) {
  if (parts_->wait(parts_->is_formed, deadline, abandon)) return;
  std::string message = "not all of the job's nodes have joined its group";
  const char* lead = ": nothing has come from or through ";
  for (const std::string& node : parts_->barriers->awaited(Barriers::kArrival)) {
    message.append(std::exchange(lead, ", ")).append(node);
  }
  throw Failure(message + "\n" + parts_->rendezvous->describe_wait() + ".");
}

std::string Group::call_bytes(const std::string& node, Method method, std::string_view body,
                              const CallOptions& options) {
  return parts_->book.call(*parts_->transport, node, method, body, options);
}

Service Group::serve_bytes(Method method, Handler handler) {
  Transport* transport = parts_->transport.get();
  transport->serve(method, std::move(handler));
  return {transport, [method](Transport* serving) { serving->withdraw(method); }};
}

std::optional<Peer> Group::find(const std::string& node) const {
  return node == name() ? parts_->transport->self() : parts_->book.find(node);
}

void Group::learn(const Peer& peer) { parts_->book.learn(peer); }

void Group::publish(const std::string& key, const std::string& value) {
  const std::lock_guard lock(parts_->mutex);
  parts_->published[key] = value;
}

std::optional<std::string> Group::read(const std::string& node, const std::string& key, Deadline deadline) {
  wire::NodeState state;
  state.set_key(key);
  state = call<wire::NodeState>(node, kReadState, state, {.deadline = deadline});
  return state.found() ? std::optional(state.value()) : std::nullopt;
}

bool Group::barrier(const std::string& name, Deadline deadline,
                    const std::function<bool(const std::string& node)>& excused,
                    const std::function<bool()>& abandon) {
  return parts_->wait(parts_->has_members, deadline, abandon) &&
         parts_->barriers->pass("barrier " + name, deadline, excused, abandon);
}

void Group::leave() {
  parts_->watcher = {};
  if (!parts_->rendezvous->sees_arrivals() && !parts_->plan.guest) parts_->barriers->say_farewell();
  parts_->rendezvous->leave(parts_->barriers->excused_so_far());
  remove_traces_of(address());
}

}  // namespace headpond::services
