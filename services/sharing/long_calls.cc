#include "services/sharing/long_calls.h"

#include <random>

namespace headpond::services {
namespace {

constexpr size_t kPartBytes = kMaxBodyBytes - 4096;

}  // namespace

std::string LongCalls::gather(Seat seat, Method method, std::string_view body, Deadline deadline) {
  const CallOptions options{.deadline = deadline, .abandon = [this] { return seats_.is_stopping(); }};
  auto part = parse_message<leases::Part>(seats_.call_bytes(seat, method, body, options));
  std::string whole = std::move(*part.mutable_bytes());
  while (part.token() != 0) {
    part.clear_bytes();
    part.set_offset(whole.size());
    part = seats_.call<leases::Part>(seat, kNextPartMethod, part, options);
    whole += part.bytes();
  }
  return whole;
}

Service LongCalls::serve_parts() {
  return seats_.serve<leases::Part>(
      kNextPartMethod, [this](const leases::Part& wanted, Seat, Incoming&) { return next_part(wanted); });
}

leases::Part LongCalls::first_part(std::string whole) {
  leases::Part part;
  if (whole.size() <= kPartBytes) {
    part.set_bytes(std::move(whole));
    return part;
  }
  std::random_device random;
  part.set_token(uint64_t{random()} << 32 | random() | 1);
  part.set_bytes(whole.substr(0, kPartBytes));
  const std::lock_guard lock(mutex_);
  std::erase_if(rests_, [now = deadline_in({})](const auto& rest) { return rest.second.expiry < now; });
  rests_[part.token()] = {std::move(whole), deadline_in(seats_.patience())};
  return part;
}

leases::Part LongCalls::next_part(const leases::Part& wanted) {
  const std::lock_guard lock(mutex_);
  const auto rest = rests_.find(wanted.token());
  if (rest == rests_.end() || wanted.offset() >= rest->second.whole.size())
    throw Failure("the rest of a reply is no longer kept");
  leases::Part part;
  part.set_bytes(rest->second.whole.substr(wanted.offset(), kPartBytes));
  if (wanted.offset() + kPartBytes < rest->second.whole.size()) {
    part.set_token(wanted.token());
  } else {
    rests_.erase(rest);
  }
  return part;
}

}  // namespace headpond::services
