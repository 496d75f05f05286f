// What this node knows of the seats: which there are, where they are served, and which are lost.
//
// The first buffer of the member with index i has seat i + 1, and each later one the seat that is the number
// of members higher. These are the member's column.
#pragma once

#include <atomic>
#include <map>
#include <shared_mutex>

#include "services/sharing/lease_log.h"
#include "services/sharing/seats.h"
#include "services/sharing/seats/seats.pb.h"

namespace headpond::services {

// Any thread may use it. It has an entry only for a seat of which there is news, or that this node has met.
class Places {
 public:
  explicit Places(LeaseLog& log);

  uint32_t members() const { return members_; }  // 0 until it is known.
  void set_members(uint32_t count);
  uint32_t column_of(Seat seat) const { return (fs::raw(seat) - 1) % members_; }

  // Rises whenever a seat is added, lost or moved.
  uint64_t version() const { return version_; }

  seats::Place get(Seat seat) const;
  bool is_lost(Seat seat) const;

  // Returns whether that raised the version.
  bool merge(const seats::Place& more);
  bool merge(const seats::News& news);
  void lose(Seat seat);
  // Notes the first token that a seat shows, and returns whether this is that one.
  bool recognize(Seat seat, uint64_t token);

  seats::News news() const;  // All that differs from a job's start.

  std::vector<seats::Place> column(uint32_t index) const;  // Those with an entry, in order.
  Seat newest(uint32_t index) const;                       // That is not lost, and no spare's. Or kNone.
  std::vector<Seat> living() const;                        // In order.

 private:
  bool is_news(const seats::Place& place) const;

  LeaseLog& log_;
  std::atomic<uint32_t> members_ = 0;
  std::atomic<uint64_t> version_ = 0;
  mutable std::shared_mutex mutex_;
  std::map<uint32_t, seats::Place> places_;
};

}  // namespace headpond::services
