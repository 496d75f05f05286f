// What all the parts that serve the bytes of shared files have in common.
#pragma once

#include <atomic>

#include "services/sharing/contents/range_map.h"
#include "services/sharing/leases.h"

namespace headpond::services::contents {

using fs::Node;
using fs::Status;

// A file as one of its versions has it. Versions rise, and only the home makes them.
struct Standing {
  uint64_t version = 0, size = 0, stored_bytes = 0;
};

struct Origin {
  Seat seat;
  uint64_t stamp;  // The version that published the bytes.
  bool operator==(const Origin&) const = default;
};

// A part of a file's map.
struct Window {
  Standing standing;
  ByteRange range{0, 0};  // In it, what has no piece is a hole.
  RangeMap<Origin> pieces;
};

// The first bytes of keys in the log. All but the first go on with a GlobalId. See docs/format.md.
enum class Key : char { kStarts = 'g', kCopy = 'h', kHome = 'i', kSequence = 'j', kEdit = 'k', kPages = 'l' };

using Numbers = std::vector<uint64_t>;
std::string key_of(Key kind, GlobalId id, uint64_t detail = 0);
std::string encode(std::span<const uint64_t> numbers);

class Context {
 public:
  Context(fs::Volume& its_volume, LeaseLog& its_log, Seats& its_seats, Leases& its_leases);

  // Higher than any that this seat has had, once the log has been synced.
  uint64_t next_number() { return ++last_number_; }

  // Visits the records of files that are still here, by rising detail, and erases the others. Throws if one
  // is too short.
  using Restore = std::function<void(Node node, GlobalId id, uint64_t detail, const Numbers& numbers)>;
  void restore(Key kind, size_t least_numbers, const Restore& visit);

  Deadline patience() const { return deadline_in(seats.patience()); }
  bool is_stopping() const { return stopping || seats.is_stopping(); }

  fs::Volume& volume;
  LeaseLog& log;
  Seats& seats;
  Leases& leases;
  std::atomic<bool> stopping = false;
  std::atomic<uint64_t> publications = 0, fetched_bytes = 0, served_bytes = 0, dropped_bytes = 0;

 private:
  std::atomic<uint64_t> last_number_;
};

}  // namespace headpond::services::contents
