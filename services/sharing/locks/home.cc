#include "services/sharing/locks/home.h"

#include <algorithm>
#include <cstring>

#include "services/base/volume_access.h"

namespace headpond::services::locks {
namespace {

constexpr LockRange kEverything;

// A key of the log, after this letter. It has no value.
constexpr std::string_view kUserPrefix = "n";
struct [[gnu::packed]] User {
  uint64_t number, life;
  Seat seat;
};

std::string key_of(GlobalId id, Seat seat) {
  const User user{id.number, id.life, seat};
  return std::string(kUserPrefix).append(reinterpret_cast<const char*>(&user), sizeof user);
}

}  // namespace

void Home::Share::add(const LockRange& range) {
  if (std::ranges::any_of(ranges, [&](const LockRange& own) { return own.covers(range); })) return;
  std::erase_if(ranges, [&](const LockRange& own) { return range.covers(own); });
  ranges.push_back(range);
  if (ranges.size() > kMaxRanges) ranges = {kEverything};
}

Home::Home(fs::Volume& volume, LeaseLog& log, Seats& seats, Leases& leases, Hints& hints)
    : log_(log), seats_(seats), leases_(leases), hints_(hints) {
  restore(volume);
  services_ = {seats.serve<Request>(kRequest,
                                    [this](const Request& request, Seat caller, Incoming& incoming) {
                                      return decide(request, caller, incoming.deadline());
                                    }),
               seats.serve<File>(kReleased, [this](const File& file, Seat caller, Incoming& incoming) {
                 on_released(read(file), caller, incoming.deadline());
                 return Nothing();
               })};
}

void Home::restore(fs::Volume& volume) {
  std::vector<User> users;
  log_.for_each(kUserPrefix, [&](std::string_view key, std::string_view /*value*/) {
    key.remove_prefix(kUserPrefix.size());
    if (key.size() == sizeof(User)) std::memcpy(&users.emplace_back(), key.data(), sizeof(User));
  });
  for (const User& user : users) {
    const GlobalId id{user.number, user.life};
    const Seat seat = user.seat;
    const fs::Node node = leases_.find(id);
    if (node == fs::Node::kNone) {
      log_.write({{key_of(id, seat), std::nullopt}});
      continue;
    }
    fs::drop_lock_leases(session_of(volume), node);  // A stand-in's fresh state would say that it has all.
    std::map<Seat, Share>& shares = files_.get(id)->of;
    shares[seat] = {{kEverything}, UINT64_MAX, true};
    shares.try_emplace(id.home(), Share{{kEverything}});
  }
}

void Home::forget(GlobalId id) {
  const std::shared_ptr<Shares> shares = files_.take(id);
  if (!shares) return;
  const std::lock_guard lock(shares->mutex);
  for (const auto& [seat, share] : shares->of) {
    if (share.logged) log_.write({{key_of(id, seat), std::nullopt}});
  }
}

Verdict Home::decide(const Request& request, Seat caller, Deadline deadline) {
  const GlobalId id = read(request.file());
  const LockRange wanted = read(request.range());
  if (id.home() != seats_.own() || leases_.find(id) == fs::Node::kNone)
    throw Failure("a lock was asked for on a file that its home does not have");
  const std::shared_ptr<Shares> shares = files_.get(id);
  const std::unique_lock lock(shares->mutex, deadline);
  if (!lock) throw Failure("a node that may have a lock on the file is silent");
  shares->of.try_emplace(id.home(), Share{{kEverything}});

  Verdict verdict;
  if (!request.waits() || shares->queue.arrive(caller, wanted, Queue::Clock::now())) {
    const bool is_first = shares->of.size() == 1;
    recall(*shares, request, caller, deadline, verdict);
    if (!verdict.has_obstacle()) {
      // The first node to ask may well stay the only one. Later grants are exact, so that none bounces.
      const bool gets_all = is_first && shares->of[id.home()].ranges.empty();
      write(gets_all ? kEverything : wanted, *verdict.mutable_granted());
      grant(*shares, request, caller, read(verdict.granted()));
      shares->queue.leave(caller, wanted);
    }
  }
  invite(*shares, id);
  return verdict;
}

void Home::recall(Shares& shares, const Request& request, Seat caller, Deadline deadline, Verdict& verdict) {
  const LockRange wanted = read(request.range());
  const auto conflicts = [&](const LockRange& range) { return range.conflicts_with(wanted); };
  std::vector<Seat> holders;
  for (const auto& [seat, share] : shares.of) {
    if (seat != caller && std::ranges::any_of(share.ranges, conflicts)) holders.push_back(seat);
  }
  if (holders.empty()) return;

  std::mutex mutex;
  Seats::for_each(holders, [&](Seat seat) {
    Share& share = shares.of.at(seat);
    Recall recall;
    *recall.mutable_file() = request.file();
    *recall.mutable_range() = request.range();
    recall.set_waits(request.waits());
    recall.set_last_request(share.last_request);
    Kept kept;
    try {
      kept = seats_.call<Kept>(seat, kRecall, recall, {.deadline = deadline});
    } catch (const SeatLost&) {
      kept.Clear();  // Its locks have gone with it.
    }
    const std::lock_guard lock(mutex);
    share.last_request = 0;
    share.ranges.clear();
    for (const Range& range : kept.ranges()) share.add(read(range));
    if (!kept.has_obstacle()) return shares.queue.unblock(seat);
    if (request.waits()) shares.queue.block(seat, read(kept.obstacle().range()));
    if (!verdict.has_obstacle() || kept.obstacle().range().first() < verdict.obstacle().range().first())
      *verdict.mutable_obstacle() = kept.obstacle();
  });
}

void Home::grant(Shares& shares, const Request& request, Seat caller, const LockRange& range) {
  const GlobalId id = read(request.file());
  Share& share = shares.of[caller];
  if (!share.logged && caller != id.home()) {
    log_.write({{key_of(id, caller), ""}});
    log_.sync();
    share.logged = true;
  }
  share.add(range);
  share.last_request = std::max(share.last_request, request.number());
}

void Home::on_released(GlobalId id, Seat holder, Deadline deadline) {
  const std::shared_ptr<Shares> shares = files_.find(id);
  if (!shares) return;
  if (const std::unique_lock lock(shares->mutex, deadline); lock) {
    shares->queue.unblock(holder);
    invite(*shares, id);
  }
}

void Home::invite(Shares& shares, GlobalId id) {
  for (const Seat seat : shares.queue.invite(Queue::Clock::now())) hints_.send(seat, kInvite, id);
}

}  // namespace headpond::services::locks
