#include "services/failover/bulletin.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <future>

#include "services/base/system.h"
#include "services/daemon/log.h"
#include "services/replication/replication.h"

namespace headpond::services {
namespace failover {
namespace {

template <typename List, typename Key, typename Age>
bool merge_lists(List& list, const List& more, Key key, Age age) {
  bool changed = false;
  for (const auto& item : more) {
    const auto known =
        std::find_if(list.begin(), list.end(), [&](auto& one) { return key(one) == key(item); });
    if (known != list.end() && age(*known) >= age(item)) continue;
    (known != list.end() ? *known : *list.Add()) = item;
    changed = true;
  }
  return changed;
}

}  // namespace

const Takeover* find_takeover(const News& news, uint64_t volume) {
  for (const Takeover& takeover : news.takeovers()) {
    if (takeover.volume() == volume) return &takeover;
  }
  return nullptr;
}

Losses losses_in(const News& news) {
  Losses losses;
  for (const NodeLoss& loss : news.losses()) losses[loss.node()] = {loss.epoch(), loss.returned()};
  return losses;
}

bool is_lost(const News& news, const std::string& node) {
  return std::any_of(news.losses().begin(), news.losses().end(),
                     [&](const NodeLoss& loss) { return loss.node() == node && !loss.returned(); });
}

bool merge(News& news, const News& more) {
  const bool losses = merge_lists(
      *news.mutable_losses(), more.losses(), [](const NodeLoss& loss) { return loss.node(); },
      [](const NodeLoss& loss) { return std::pair(loss.epoch(), loss.returned()); });
  // Only the host knows how long a takeover took, and it may learn that after the stand-in has spoken.
  News both = more;
  bool amended = false;
  for (Takeover& known : *news.mutable_takeovers()) {
    for (Takeover& told : *both.mutable_takeovers()) {
      if (told.volume() != known.volume()) continue;
      amended = amended || (told.recovered() && !known.recovered());
      told.set_recovered(told.recovered() || known.recovered());
      known.set_recovered(told.recovered());
      if (told.epoch() != known.epoch()) continue;
      amended = amended || told.microseconds() > known.microseconds();
      told.set_microseconds(std::max(told.microseconds(), known.microseconds()));
      known.set_microseconds(told.microseconds());
    }
  }
  const bool takeovers = merge_lists(
      *news.mutable_takeovers(), both.takeovers(), [](const Takeover& one) { return one.volume(); },
      [](const Takeover& one) { return std::tuple(one.epoch(), one.phase(), one.started_ns()); });
  return losses || takeovers || amended;
}

}  // namespace failover

using namespace failover;

namespace {

constexpr size_t kCallsAtOnce = 16;
constexpr std::chrono::milliseconds kRetryPause{500};
constexpr std::chrono::seconds kRetryTime{60};

std::string path_in(const Home& home) { return home.path() + "/losses"; }

News news_of_loss(const std::string& node, uint64_t epoch, bool returned) {
  News news;
  NodeLoss& loss = *news.add_losses();
  loss.set_node(node);
  loss.set_epoch(epoch);
  loss.set_returned(returned);
  return news;
}

}  // namespace

Bulletin::Bulletin(const BufferParts& parts, std::function<void()> fence)
    : parts_(parts),
      fence_(std::move(fence)),
      volume_(parts.record().replication.volume),
      epoch_(parts.record().replication.epoch),
      is_stand_in_(!parts.record().failover.host.empty()),
      teller_([this](const std::stop_token& stop) { keep_telling(stop); }) {
  if (News stored; stored.ParseFromString(read_file(path_in(parts.home)).value_or(""))) absorb(stored);
  exchange_ = serve(kExchange, [this](const Message&, Message& reply) { reply.set_volume(volume_); });
}

Bulletin::~Bulletin() { ending_ = true; }

News Bulletin::news() const {
  const std::lock_guard lock(mutex_);
  return news_;
}

bool Bulletin::absorb(const News& more) {
  const std::lock_guard lock(mutex_);
  if (!merge(news_, more)) return false;
  apply();
  const std::string path = path_in(parts_.home);
  const std::string draft = path + ".new";
  if (!(std::ofstream(draft) << news_.SerializeAsString()).flush() ||
      rename(draft.c_str(), path.c_str()) != 0)
    write_log("cannot write the losses down");
  return true;
}

// Requires the mutex.
void Bulletin::apply() {
  for (const Takeover& takeover : news_.takeovers()) {
    if (takeover.volume() == volume_ && takeover.epoch() > epoch_) fence_();
    if (takeover.phase() == Takeover::REACHABLE && takeover.volume() != volume_)
      parts_.group.learn({takeover.node(), takeover.address(), takeover.started_ns()});
  }
  parts_.replication.note_losses(losses_in(news_));
  // A spare is no member, so only the holders of its replicas know of it.
  for (const HeldReplica& replica : parts_.replication.held()) {
    if (!parts_.group.index_of(replica.primary)) tell({replica.primary});
  }
}

void Bulletin::note(const News& more) {
  if (!absorb(more) || is_stand_in_ || parts_.replication.is_fenced()) return;
  // The loss was that of an earlier buffer on this node.
  const News known = news();
  const auto is_earlier = [&](const Takeover& one) {
    return one.origin() == parts_.group.name() && one.volume() != volume_;
  };
  if (std::any_of(known.takeovers().begin(), known.takeovers().end(), is_earlier)) note_returned();
}

void Bulletin::note(const Takeover& takeover) {
  News more;
  *more.add_takeovers() = takeover;
  absorb(more);
}

void Bulletin::note_lost(const std::string& node) {
  const News known = news();
  if (!is_lost(known, node)) absorb(news_of_loss(node, losses_in(known)[node].epoch + 1, false));
}

void Bulletin::note_returned() {
  const News known = news();
  const std::string& node = parts_.group.name();
  if (is_lost(known, node) && absorb(news_of_loss(node, losses_in(known)[node].epoch, true)))
    tell_everybody();
}

void Bulletin::tell(const std::vector<std::string>& nodes) {
  const std::lock_guard lock(untold_mutex_);
  for (const std::string& node : nodes) {
    if (node != parts_.group.name()) untold_[node] = deadline_in(kRetryTime);
  }
  untold_changed_.notify_all();
}

void Bulletin::tell_everybody() {
  std::vector<std::string> nodes;
  for (const Member& member : parts_.group.members()) nodes.push_back(member.name);
  const News known = news();
  for (const Takeover& takeover : known.takeovers()) {
    if (takeover.phase() == Takeover::REACHABLE) nodes.push_back(takeover.node());
  }
  tell(nodes);
}

void Bulletin::keep_telling(const std::stop_token& stop) {
  std::map<std::string, Deadline> silent;
  while (!stop.stop_requested()) {
    std::unique_lock lock(untold_mutex_);
    const auto has_work = [&] { return !untold_.empty(); };
    silent.empty() ? untold_changed_.wait(lock, stop, has_work)
                   : untold_changed_.wait_for(lock, stop, kRetryPause, has_work);
    std::map<std::string, Deadline> round = std::exchange(untold_, {});
    lock.unlock();
    round.merge(std::exchange(silent, {}));

    std::mutex round_mutex;
    const auto work = [&] {
      for (std::unique_lock turn(round_mutex); !round.empty() && !stop.stop_requested();) {
        auto next = round.extract(round.begin());
        turn.unlock();
        const bool is_done = try_call(next.key()) || deadline_in({}) > next.mapped();
        turn.lock();
        if (!is_done) silent.insert(std::move(next));
      }
    };
    std::vector<std::jthread> workers(std::min(round.size(), kCallsAtOnce));
    for (std::jthread& worker : workers) worker = std::jthread(work);
  }
}

Message Bulletin::call(const std::string& node, Method method, Message request,
                       std::chrono::seconds patience) {
  *request.mutable_news() = news();
  auto reply = parts_.group.call<Message>(
      node, method, request,
      {.deadline = deadline_in(patience), .abandon = [this] { return ending_.load(); }});
  note(reply.news());
  return reply;
}

std::optional<Message> Bulletin::try_call(const std::string& node, Method method, Message request) {
  try {
    return call(node, method, std::move(request), kShortCall);
  } catch (const Failure&) {
    return std::nullopt;
  }
}

Service Bulletin::serve(Method method, Answer answer) {
  return parts_.group.serve<Message>(method, [this, answer = std::move(answer)](const Message& request,
                                                                                Incoming& incoming) {
    News before = news();
    note(request.news());
    // A stand-in tells only its host of itself.
    for (const Takeover& takeover : request.news().takeovers()) {
      const bool is_own = takeover.host() == parts_.group.name() && takeover.node() == incoming.caller().name;
      if (is_own && merge(before, request.news())) tell_everybody();
    }
    Message reply;
    answer(request, reply);
    *reply.mutable_news() = news();
    return reply;
  });
}

}  // namespace headpond::services
