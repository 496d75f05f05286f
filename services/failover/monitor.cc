#include "services/failover/monitor.h"

#include <algorithm>

#include "services/replication/replication.h"

namespace headpond::services {

// A primary that has yet to appear may be opening a large pool.
constexpr int kTimeoutsOfGrace = 3;

Monitor::Monitor(const BufferParts& parts, Arbiter& arbiter, Bulletin& bulletin, Takeovers& takeovers,
                 std::function<void()> fence)
    : parts_(parts),
      arbiter_(arbiter),
      bulletin_(bulletin),
      takeovers_(takeovers),
      fence_(std::move(fence)),
      volume_(name_of_volume(parts.record().replication.volume)),
      epoch_(parts.record().replication.epoch),
      grace_(kTimeoutsOfGrace * parts.record().failover.zookeeper_timeout_seconds) {}

void Monitor::look(bool has_changed) {
  if (has_changed || !registered_) {
    const Standing own = arbiter_.hold(volume_, epoch_);
    registered_ = own.presence != Presence::kUnknown;
    if (own.epoch > epoch_) fence_();
    if (parts_.group.index_of(parts_.group.name())) arbiter_.hold(entry_of(parts_.group.name()), 0);
  }
  if (parts_.replication.is_fenced()) return;
  const std::vector<HeldReplica> held = parts_.replication.held();
  std::erase_if(watched_, [&](const auto& entry) {
    const bool is_gone = std::ranges::count(held, entry.first, &HeldReplica::volume) == 0;
    if (is_gone) arbiter_.forget(name_of_volume(entry.first));
    return is_gone;
  });
  // A takeover may throw, so all are marked first.
  for (auto& [volume, watched] : watched_) {
    if (has_changed) watched.standing.presence = Presence::kUnknown;
  }
  for (const HeldReplica& replica : held) look_at(replica, watched_[replica.volume]);
  look_at_members();
}

std::string Monitor::entry_of(const std::string& node) const {
  return "node-" + parts_.group.derive_key("zookeeper node " + node).substr(0, 16);
}

// A node whose own volume has ended is still in chains, though nobody has a replica of it to watch.
void Monitor::look_at_members() {
  for (const MemberStatus& member : parts_.replication.chain().members) {
    if (member.state != "silent" || member.cut == 0) continue;
    if (arbiter_.watch(entry_of(member.node), 0).presence != Presence::kAbsent) continue;
    bulletin_.note_lost(member.node);
    bulletin_.tell_everybody();
  }
}

void Monitor::look_at(const HeldReplica& replica, Watched& watched) {
  const uint64_t known = std::max({replica.epoch, replica.fence, watched.standing.epoch});
  if (watched.standing.presence == Presence::kPresent && watched.standing.epoch == known) return;
  const Standing now = arbiter_.watch(name_of_volume(replica.volume), known);
  if (now.epoch != watched.standing.epoch) watched = {};
  watched.standing = now;
  if (now.presence != Presence::kAbsent) watched.expected_by.reset();
  switch (now.presence) {
    case Presence::kUnknown: return;
    case Presence::kPresent: watched.was_present = true; return;
    case Presence::kEnded: return parts_.replication.drop(replica.volume, known);
    case Presence::kAbsent:
      if (!watched.expected_by) watched.expected_by = deadline_in(grace_);
      if (watched.was_present || deadline_in({}) > *watched.expected_by)
        takeovers_.replace(replica, now.epoch);
  }
}

}  // namespace headpond::services
