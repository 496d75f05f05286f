#include "services/sharing/seats/places.h"

#include <mutex>

#include "services/daemon/log.h"

namespace headpond::services {

using seats::News;
using seats::Place;

namespace {

constexpr std::string_view kPlaceKeys = "t";

}  // namespace

Places::Places(LeaseLog& log) : log_(log) {
  log.for_each(kPlaceKeys, [this](std::string_view, std::string_view value) {
    const auto place = parse_message<Place>(value);
    places_[place.seat()] = place;
  });
}

void Places::set_members(uint32_t count) {
  uint32_t unknown = 0;
  if (count != 0 && members_.compare_exchange_strong(unknown, count)) ++version_;
}

Place Places::get(Seat seat) const {
  const std::shared_lock lock(mutex_);
  if (const auto found = places_.find(fs::raw(seat)); found != places_.end()) return found->second;
  Place place;
  place.set_seat(fs::raw(seat));
  return place;
}

bool Places::is_lost(Seat seat) const {
  const std::shared_lock lock(mutex_);
  const auto found = places_.find(fs::raw(seat));
  return found != places_.end() && found->second.lost();
}

bool Places::is_news(const Place& place) const {
  return place.lost() || !place.node().empty() || place.seat() > members_;
}

bool Places::merge(const Place& more) {
  if (more.seat() == 0 || more.seat() > UINT16_MAX) return false;
  const std::unique_lock lock(mutex_);
  const auto [found, is_new] = places_.try_emplace(more.seat());
  Place& known = found->second;
  const bool is_met = known.token() == 0 && more.token() != 0;
  const bool is_lost = more.lost() && !known.lost();
  const bool has_moved = !more.node().empty() && std::pair(more.epoch(), more.started_ns()) >
                                                     std::pair(known.epoch(), known.started_ns());
  if (!is_new && !is_met && !is_lost && !has_moved) return false;

  Place merged = is_new || has_moved ? more : known;
  merged.set_token(known.token() != 0 ? known.token() : more.token());
  merged.set_lost(known.lost() || more.lost());
  merged.set_spare(known.spare() || more.spare());
  known = merged;
  try {
    log_.write({{std::string(kPlaceKeys) + std::to_string(known.seat()), known.SerializeAsString()}});
  } catch (const Failure& failure) {
    write_log(failure.what());  // The next daemon hears it from the others.
  }
  const bool is_change = is_lost || has_moved || (is_new && is_news(known));
  if (is_change) ++version_;
  return is_change;
}

bool Places::merge(const News& news) {
  set_members(news.members());
  bool has_changed = false;
  for (const Place& place : news.places()) has_changed = merge(place) || has_changed;
  return has_changed;
}

void Places::lose(Seat seat) {
  Place place;
  place.set_seat(fs::raw(seat));
  place.set_lost(true);
  merge(place);
}

bool Places::recognize(Seat seat, uint64_t token) {
  {
    const std::shared_lock lock(mutex_);
    const auto found = places_.find(fs::raw(seat));
    if (found != places_.end() && found->second.token() != 0) return found->second.token() == token;
  }
  Place place;
  place.set_seat(fs::raw(seat));
  place.set_token(token);
  merge(place);
  return get(seat).token() == token;
}

News Places::news() const {
  News news;
  news.set_members(members_);
  const std::shared_lock lock(mutex_);
  for (const auto& [seat, place] : places_) {
    if (is_news(place)) *news.add_places() = place;
  }
  return news;
}

std::vector<Place> Places::column(uint32_t index) const {
  std::vector<Place> found;
  const std::shared_lock lock(mutex_);
  const uint32_t last = places_.empty() ? 0 : places_.rbegin()->first;
  for (uint32_t seat = index + 1; members_ != 0 && seat <= last; seat += members_) {
    if (const auto place = places_.find(seat); place != places_.end()) found.push_back(place->second);
  }
  return found;
}

Seat Places::newest(uint32_t index) const {
  const auto first = static_cast<Seat>(index + 1);
  Seat newest = is_lost(first) ? Seat::kNone : first;
  for (const Place& place : column(index)) {
    if (!place.lost() && !place.spare()) newest = static_cast<Seat>(place.seat());
  }
  return newest;
}

std::vector<Seat> Places::living() const {
  std::vector<Seat> living;
  const uint32_t members = members_;
  for (uint32_t seat = 1; seat <= members; ++seat) {
    if (!is_lost(static_cast<Seat>(seat))) living.push_back(static_cast<Seat>(seat));
  }
  const std::shared_lock lock(mutex_);
  for (auto next = places_.upper_bound(members); next != places_.end(); ++next) {
    if (!next->second.lost()) living.push_back(static_cast<Seat>(next->first));
  }
  return living;
}

}  // namespace headpond::services
