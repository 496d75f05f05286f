// What both ends of a lease share.
#pragma once

#include "fs/leasing.h"
#include "services/base/volume_access.h"
#include "services/sharing/leases.h"
#include "services/sharing/leases.pb.h"

namespace headpond::services {

using fs::Lease;
using fs::Need;
using fs::Right;

inline constexpr Method kBorrowMethod = kLeaseMethods;
inline constexpr Method kRecallMethod = kLeaseMethods + 1;
inline constexpr Method kNextPartMethod = kLeaseMethods + 2;
inline constexpr Method kUnnamedMethod = kLeaseMethods + 3;
inline constexpr Method kClosedMethod = kLeaseMethods + 4;
inline constexpr Method kEndMethod = kLeaseMethods + 5;
inline constexpr Method kPresenceMethod = kLeaseMethods + 6;
inline constexpr Method kInheritMethod = kLeaseMethods + 7;
inline constexpr Method kClaimMethod = kLeaseMethods + 8;

// What is asked for went with a lost node. Programs get EIO.
inline constexpr fs::Status kGoneWithNode = EOWNERDEAD;

// Ends work on a lease. EAGAIN says that it is worth asking again.
struct LeaseRefusal {
  fs::Status error;
};
inline void require(fs::Status status) {
  if (status != 0) throw LeaseRefusal{status};
}

// Runs `work`, and gives what it throws as a number.
template <typename Work>
fs::Status status_of(Work work) {
  try {
    work();
    return 0;
  } catch (const LeaseRefusal& refusal) {
    return refusal.error;
  } catch (const SeatLost&) {
    return kGoneWithNode;
  } catch (const Failure&) {
    return EAGAIN;
  }
}

// What a lease is on.
struct Subject {
  GlobalId id;
  Lease lease = Lease::kAttributes;
  std::string name;

  auto operator<=>(const Subject&) const = default;

  // Whether taking one away may take from the other.
  bool overlaps(const Subject& other) const {
    const auto is_names = [](Lease one) { return one == Lease::kName || one == Lease::kNames; };
    if (id != other.id) return false;
    return lease == other.lease ? name == other.name : is_names(lease) && is_names(other.lease);
  }

  // A key of the log is one of these letters, the id, the lease, a seat, and the name.
  static constexpr char kLent = 'b', kHeld = 'c', kUser = 'd';
  std::string key(char kind, Seat seat = Seat::kNone) const;
  static Subject of_key(std::string_view key, Seat& seat);
};

inline GlobalId to_id(const leases::Id& id) { return {id.number(), id.life()}; }
inline void set_id(leases::Id& to, GlobalId id) {
  to.set_number(id.number);
  to.set_life(id.life);
}
inline fs::Times to_times(const leases::Times& times) { return {times.modified(), times.changed()}; }

}  // namespace headpond::services
