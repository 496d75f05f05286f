#include "services/sharing/lease_terms.h"

namespace headpond::services {
namespace {

constexpr size_t kIdAt = 1, kLeaseAt = kIdAt + sizeof(GlobalId), kSeatAt = kLeaseAt + 1;
constexpr size_t kNameAt = kSeatAt + sizeof(Seat);

}  // namespace

std::string Subject::key(char kind, Seat seat) const {
  std::string key(kNameAt, kind);
  std::memcpy(&key[kIdAt], &id, sizeof(id));
  key[kLeaseAt] = static_cast<char>(lease);
  std::memcpy(&key[kSeatAt], &seat, sizeof(seat));
  return key + name;
}

Subject Subject::of_key(std::string_view key, Seat& seat) {
  if (key.size() < kNameAt) throw Failure("the shared tree's lease log has a key that is too short");
  Subject subject{.lease = Lease(key[kLeaseAt]), .name = std::string(key.substr(kNameAt))};
  std::memcpy(static_cast<void*>(&subject.id), &key[kIdAt], sizeof(GlobalId));
  std::memcpy(&seat, &key[kSeatAt], sizeof(seat));
  return subject;
}

}  // namespace headpond::services
