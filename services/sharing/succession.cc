#include "services/sharing/succession.h"

namespace headpond::services {
namespace {

constexpr std::string_view kKey = "e";

}  // namespace

void Succession::restore() {
  means_.log.for_each(kKey, [&](std::string_view, std::string_view value) {
    const auto stored = parse_message<leases::Heir>(value);
    means_.copies.set_root_home(Seat(stored.seat()), stored.is_finished());
  });
}

void Succession::note(Seat heir, bool is_finished) {
  leases::Heir stored;
  stored.set_seat(fs::raw(heir));
  stored.set_is_finished(is_finished);
  means_.log.write({{std::string(kKey), stored.SerializeAsString()}});
  means_.copies.set_root_home(heir, is_finished);
}

// A node takes one heir for each home that is lost, so of two claimants only one is taken by all.
void Succession::accept(Seat lost, Seat heir) {
  const std::lock_guard lock(accepting_);
  if (means_.copies.home_of(fs::kSharedRootId) != lost) return;
  borrower_.disown_root([&] { note(heir, false); });
}

// kNone if it is lost. Only a call shows that of a buffer that has been stopped.
Seat Succession::living_home(Deadline deadline) {
  const Seat home = means_.copies.home_of(fs::kSharedRootId);
  try {
    means_.seats.call_bytes(home, kPresenceMethod, "", {.deadline = deadline});
    return home;
  } catch (const SeatLost&) {
    return Seat::kNone;
  }
}

std::vector<Service> Succession::serve(const std::function<void(Deadline)>& take_seat) {
  const auto on = [&](Method method, auto work) {
    return means_.calls.serve<leases::Heir>(method, [=](const leases::Heir&, Seat caller, Deadline deadline) {
      leases::Heir reply;
      reply.set_error(status_of([&] {
        take_seat(deadline);
        work(caller, deadline, reply);
      }));
      return reply;
    });
  };
  return {means_.seats.serve_bytes(kPresenceMethod, [](std::string_view, Seat, Incoming&) { return ""; }),
          on(kInheritMethod, [this](Seat, Deadline deadline,
                                    leases::Heir& reply) { reply.set_seat(fs::raw(inherit(deadline))); }),
          on(kClaimMethod, [this](Seat claimant, Deadline deadline, leases::Heir& reply) {
            const Seat before = means_.copies.home_of(fs::kSharedRootId);
            if (before != claimant && living_home(deadline) == Seat::kNone) accept(before, claimant);
            reply.set_seat(fs::raw(means_.copies.home_of(fs::kSharedRootId)));
            if (reply.seat() == fs::raw(claimant))
              means_.copies.read_names(means_.copies.find(fs::kSharedRootId), *reply.mutable_names());
            means_.log.sync();
          })};
}

// Asks in the order of seats, so the lowest one settles who it is.
Seat Succession::inherit(Deadline deadline) {
  const std::unique_lock lock(inheriting_, deadline);
  require(lock ? 0 : EAGAIN);
  const Seat own = means_.seats.own();
  if (means_.copies.is_own(fs::kSharedRootId)) return own;
  std::map<Seat, NameList> names;
  for (const Seat seat : means_.seats.living()) {
    try {
      const auto reply = means_.calls.call<leases::Heir>(seat, kClaimMethod, leases::Heir(), deadline);
      require(reply.error());
      if (Seat(reply.seat()) != own) return Seat(reply.seat());
      if (seat != own) names[seat] = reply.names();
    } catch (const SeatLost&) {
      continue;
    }
  }
  lender_.inherit_root(names, [&] { note(own, true); });
  return own;
}

void Succession::find_heir(Deadline deadline) {
  const Seat lost = means_.copies.home_of(fs::kSharedRootId);
  if (living_home(deadline) != Seat::kNone) return;
  const std::vector<Seat> living = means_.seats.living();
  require(living.empty() ? EIO : 0);
  const auto reply = means_.calls.call<leases::Heir>(living[0], kInheritMethod, leases::Heir(), deadline);
  require(reply.error());
  if (Seat(reply.seat()) != lost) accept(lost, Seat(reply.seat()));
}

void Succession::finish(Deadline deadline) {
  const Seat own = means_.seats.own();
  if (means_.copies.home_of(fs::kSharedRootId) == own && !means_.copies.is_own(fs::kSharedRootId))
    require(inherit(deadline) == own ? 0 : EAGAIN);
}

}  // namespace headpond::services
