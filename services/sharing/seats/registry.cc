#include "services/sharing/seats/registry.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <utility>

#include "services/buffer/record.h"
#include "services/daemon/log.h"

namespace headpond::services {

using namespace std::chrono_literals;
using seats::News;
using seats::Place;

namespace {

constexpr Method kExchange = kSeatMethods;
constexpr std::string_view kOwnKey = "s";
constexpr size_t kWitnesses = 3, kFirstWave = 2, kLargestWave = 16;
constexpr std::chrono::milliseconds kFirstPause = 5ms, kLongestPause = 400ms;
constexpr auto kCallTime = 2s;
constexpr auto kWitnessTime = 2s;  // Until one witness will do.
constexpr auto kWalkTime = 2s;
constexpr auto kRetryTime = 60s;

Seat seat_of(const Place& place) { return static_cast<Seat>(place.seat()); }

}  // namespace

Registry::Registry(LeaseLog& log, const Record& record, Places& places, std::function<void()> on_news)
    : log_(log),
      places_(places),
      on_news_(std::move(on_news)),
      name_(record.group.node),
      origin_(record.failover.host.empty() ? name_ : record.replication.origin),
      host_(record.failover.host),
      has_replicas_(record.replication.replicas > 0) {
  seats::Own own;
  log.for_each(kOwnKey,
               [&](std::string_view, std::string_view value) { own = parse_message<seats::Own>(value); });
  // A stand-in whose replica is from before the first note must come to the same token.
  if (own.token() == 0 && has_replicas_) own.set_token(record.replication.volume);
  if (own.token() == 0) {
    std::random_device source;
    own.set_token(std::uniform_int_distribution<uint64_t>(1)(source));
  }
  const bool has_moved = !own.node().empty() && !name_.empty() && own.node() != name_;
  own.set_epoch(std::max(record.replication.epoch, own.epoch() + (has_moved ? 1 : 0)));
  if (!name_.empty()) own.set_node(name_);
  store_own(own);
  token_ = own.token();
  epoch_ = own.epoch();
  places_.set_members(own.members());
  own_ = static_cast<Seat>(own.seat());
}

Registry::~Registry() { stop(); }

void Registry::store_own(const seats::Own& own) {
  log_.write({{std::string(kOwnKey), own.SerializeAsString()}});
}

void Registry::join(Group* group) {
  if (group == nullptr) {
    is_alone_ = true;
    places_.set_members(1);
    Place first;
    first.set_seat(1);
    return own() == Seat::kNone ? settle(first) : on_news_();
  }
  service_ =
      group->serve<News>(kExchange, [this](const News& request, Incoming&) { return answer(request); });
  group_ = group;
  thread_ = std::jthread([this] { run(); });
}

void Registry::stop() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
    changed_.notify_all();
  }
  thread_ = {};
  service_.reset();
}

std::string Registry::why_unseated() const {
  const Lock lock(mutex_);
  return trouble_.empty() ? "not all of the job's nodes have joined its group" : trouble_;
}

bool Registry::is_replaced() const {
  if (own() == Seat::kNone) return false;
  const Place place = places_.get(own());
  return place.lost() || place.epoch() > epoch_;
}

std::string Registry::node_of(Seat seat) const {
  if (const Place place = places_.get(seat); !place.node().empty()) return place.node();
  if (group() == nullptr || seat == Seat::kNone || places_.members() == 0) return "";
  const std::vector<Member>& members = group()->members();
  return places_.column_of(seat) < members.size() ? members[places_.column_of(seat)].name : "";
}

std::string Registry::host_of(Seat seat) const {
  if (seat == own()) return host_.empty() ? name_ : host_;
  const Place place = places_.get(seat);
  return place.host().empty() ? node_of(seat) : place.host();
}

News Registry::news() const {
  News news = places_.news();
  news.set_outcome(outcome_);
  if (own() != Seat::kNone) *news.add_places() = places_.get(own());
  return news;
}

void Registry::absorb(const News& news) {
  const bool ends = news.outcome() != 0 && own() != Seat::kNone && outcome_ == 0 &&
                    std::any_of(news.places().begin(), news.places().end(), [&](const Place& place) {
                      return seat_of(place) == own() && place.token() == token_;
                    });
  if (ends) outcome_ = news.outcome();
  if (news.outcome() != 0 ? !ends : !places_.merge(news)) return;
  for (const Place& place : news.places()) {
    if (!place.address().empty() && place.node() != name_ &&
        places_.get(seat_of(place)).epoch() == place.epoch())
      group()->learn({place.node(), place.address(), place.started_ns()});
  }
  on_news_();
}

News Registry::answer(const News& request) {
  if (group() == nullptr || is_alone_) throw Failure("it is starting, or shares no tree with the others");
  if (outcome_ != 0) {
    // With the tokens, by which a buffer of this job tells itself from one of the next.
    News reply = news();
    for (const Place& place : request.places()) *reply.add_places() = places_.get(seat_of(place));
    return reply;
  }
  absorb(request);
  if (!request.has_claim() || places_.members() == 0) return news();
  const Lock lock(claims_);
  const Place& claim = request.claim();
  const std::vector<Place> earlier = places_.column(places_.column_of(seat_of(claim)));
  if (earlier.empty() && claim.token() != 0) places_.merge(claim);
  News reply = news();
  for (const Place& place : earlier) *reply.add_places() = place;
  return reply;
}

std::optional<News> Registry::exchange(Seat seat, const Place* claim) {
  const std::string node = node_of(seat);
  if (node.empty() || node == name_) return std::nullopt;
  News request = news();
  if (claim != nullptr) *request.mutable_claim() = *claim;
  try {
    const News reply = group()->call<News>(
        node, kExchange, request,
        {.deadline = deadline_in(kCallTime), .abandon = [this] { return is_stopping_.load(); }});
    absorb(reply);
    return reply.outcome() != 0 ? std::nullopt : std::optional(reply);
  } catch (const Failure&) {
    return std::nullopt;
  }
}

// They lie apart, so that the loss of a rack leaves one.
std::vector<Seat> Registry::witnesses(uint32_t column) const {
  const uint32_t members = places_.members();
  std::vector<Seat> found;
  for (uint32_t turn = 0; turn < members + kWitnesses && found.size() < kWitnesses; ++turn) {
    const uint32_t step = turn < kWitnesses ? 1 + turn * members / kWitnesses : turn - kWitnesses;
    const Seat seat = places_.newest((column + step) % members);
    if (seat != Seat::kNone && node_of(seat) != name_ && std::ranges::count(found, seat) == 0)
      found.push_back(seat);
  }
  return found;
}

// Returns whether `wanted` may be taken. It is raised past the seats of other buffers.
bool Registry::claim(Place& wanted, bool is_impatient) {
  const uint32_t column = places_.column_of(seat_of(wanted));
  const std::vector<Seat> asked = witnesses(column);
  Place question;  // A witness that is new must not note the token before the others have been heard.
  question.set_seat(wanted.seat());
  std::atomic<size_t> answers = 0;
  Seats::for_each(asked, [&](Seat witness) {
    if (exchange(witness, &question)) {
      ++answers;
    } else if (is_impatient) {
      tell_followers(places_.column_of(witness), 1, deadline_in(kWalkTime));
    }
  });
  for (const Place& place : places_.column(column)) {
    if (place.token() == token_ && !place.lost()) {
      wanted.set_seat(place.seat());
      break;
    }
    if (place.seat() >= wanted.seat()) wanted.set_seat(place.seat() + places_.members());
  }
  if (wanted.seat() > UINT16_MAX)
    throw Failure(fmt::format("too many buffers have been started as {} for it to share the tree", name_));
  if (answers < asked.size() && (answers == 0 || !is_impatient)) return false;
  // A later seat is told to everybody once it is taken, since until then nobody should wait for it.
  if (wanted.seat() > places_.members()) return true;
  Seats::for_each(asked, [&](Seat witness) {
    if (!exchange(witness, &wanted)) tell({witness});
  });
  return true;
}

void Registry::take_seat() {
  Place wanted;
  wanted.set_token(token_);
  Deadline impatient_from;
  for (auto pause = kFirstPause; !is_stopping_; pause = std::min(pause + pause / 4, kLongestPause)) {
    if (const auto members = static_cast<uint32_t>(group()->members().size()); members != 0) {
      places_.set_members(members);
      if (places_.members() != members) {
        is_alone_ = true;
        throw Failure(fmt::format("this pool's shared tree is that of {} nodes, and the group has {}",
                                  places_.members(), members));
      }
      if (own() != Seat::kNone) return;
      if (wanted.seat() == 0) {
        const std::optional<size_t> index = group()->index_of(origin_);
        wanted.set_spare(!index);
        wanted.set_seat(1 + (index ? *index : members + std::hash<std::string>()(origin_) % members));
        impatient_from = deadline_in(kWitnessTime);
        pause = kFirstPause;
      }
      if (claim(wanted, deadline_in({}) >= impatient_from)) return settle(wanted);
    }
    Lock lock(mutex_);
    changed_.wait_for(lock, pause, [this] { return is_stopping_.load(); });
  }
}

void Registry::settle(const Place& place) {
  seats::Own own;
  own.set_token(token_);
  own.set_seat(place.seat());
  own.set_members(places_.members());
  own.set_epoch(epoch_);
  own.set_node(name_);
  store_own(own);
  places_.merge(place);
  // With replicas, an earlier buffer's seat is for its stand-in.
  for (const Place& earlier : places_.column(places_.column_of(seat_of(place)))) {
    if (!has_replicas_ && earlier.seat() < place.seat() && node_of(seat_of(earlier)) == name_ &&
        !place.spare())
      places_.lose(seat_of(earlier));
  }
  own_ = seat_of(place);
  on_news_();
}

void Registry::announce() {
  const Group& group = *this->group();
  Place place;
  place.set_seat(fs::raw(own()));
  place.set_token(token_);
  const bool is_at_home = epoch_ == 0 && group.index_of(name_) == places_.column_of(own());
  if (!is_at_home) {
    const Peer self = *group.find(name_);
    place.set_epoch(epoch_);
    place.set_node(name_);
    place.set_host(host_);
    place.set_address(self.address);
    place.set_started_ns(self.started_ns);
  }
  places_.merge(place);
  if (!is_at_home || place.seat() > places_.members()) tell(places_.living());
}

void Registry::run() {
  const bool was_seated = own() != Seat::kNone;
  try {
    take_seat();
    if (is_stopping_) return;
    announce();
  } catch (const Failure& failure) {
    write_log(failure.what());
    {
      const Lock lock(mutex_);
      trouble_ = failure.what();
    }
    return on_news_();
  }
  if (was_seated) miss(own());  // For the news from while no daemon ran.

  Lock lock(mutex_);
  while (!is_stopping_) {
    changed_.wait(lock, [this] { return is_stopping_ || !missed_.empty() || !untold_.empty(); });
    const std::vector<Seat> missed(missed_.begin(), missed_.end());
    missed_.clear();
    std::vector<Seat> untold;
    untold.reserve(untold_.size());
    for (const auto& [seat, end] : untold_) untold.push_back(seat);
    lock.unlock();
    std::jthread inquiry([&] {
      Seats::for_each(missed, [this](Seat seat) {
        // Asking the seat itself also finds a daemon that has started again.
        if (!places_.is_lost(seat) && !exchange(seat) && !places_.is_lost(seat))
          tell_followers(places_.column_of(seat), 1, deadline_in(kWalkTime));
      });
    });
    Seats::for_each(untold, [this](Seat seat) {
      const uint64_t version = places_.version();
      const bool is_told = seat == own() || (exchange(seat) && places_.version() == version);
      const Lock again(mutex_);
      if (is_told || deadline_in({}) > untold_[seat]) untold_.erase(seat);
    });
    inquiry.join();
    lock.lock();
    changed_.wait_for(lock, kLongestPause / 2, [this] { return is_stopping_.load(); });
  }
}

// Exchanges news with the members after that column, until some have answered. Returns how many have.
size_t Registry::tell_followers(uint32_t column, size_t wanted, Deadline deadline) {
  const uint32_t members = places_.members();
  std::atomic<size_t> answers = 0;
  uint32_t step = 1;
  for (size_t size = kFirstWave; answers < wanted && step < members && deadline_in({}) < deadline;
       size = std::min(2 * size, kLargestWave)) {
    std::vector<Seat> wave;
    while (step < members && wave.size() < size) {
      if (const Seat seat = places_.newest((column + step++) % members); seat != Seat::kNone)
        wave.push_back(seat);
    }
    Seats::for_each(wave, [&](Seat seat) { answers += exchange(seat) ? 1 : 0; });
  }
  return answers;
}

void Registry::tell(const std::vector<Seat>& seats) {
  const Lock lock(mutex_);
  for (const Seat seat : seats) untold_[seat] = deadline_in(kRetryTime);
  changed_.notify_all();
}

void Registry::miss(Seat seat) {
  const Lock lock(mutex_);
  if (missed_.insert(seat).second) changed_.notify_all();
}

void Registry::declare_lost(const std::vector<Seat>& seats) {
  const uint64_t version = places_.version();
  for (const Seat seat : seats) places_.lose(seat);
  if (places_.version() == version || group() == nullptr) return;
  on_news_();
  tell(seats);  // One that is alive fences itself.
  Seats::for_each(places_.living(), [this](Seat seat) {
    if (!exchange(seat)) tell({seat});
  });
}

void Registry::leave() {
  if (group() == nullptr || own() == Seat::kNone || outcome_ != 0 || is_replaced()) return;
  const auto tell = [this] {
    return tell_followers(places_.column_of(own()), kFirstWave, deadline_in(kWalkTime));
  };
  // A stand-in may have taken the seat unheard of, and would be lost with it.
  if (has_replicas_ && (tell() == 0 || is_replaced())) return;
  places_.lose(own());
  on_news_();
  tell();
}

}  // namespace headpond::services
