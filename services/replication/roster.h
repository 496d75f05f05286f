// Who is in this volume's chain, and whose word a sync waits for. docs/replication.md says why that is safe.
#pragma once

#include <chrono>
#include <set>

#include "services/replication/placement.h"
#include "services/replication/types.h"

namespace headpond::services {

// Every change is stored before it counts, and throws if it cannot be. For one thread at a time.
class Roster {
 public:
  struct Seat {
    ChainMember member;
    // Syncs wait for it. It may have a replica that a takeover would use, which no other member has.
    bool counted = false;
    bool operator==(const Seat&) const = default;
  };

  Roster(const ReplicationPlan& plan, std::string path);

  const std::vector<Seat>& seats() const { return state_.seats; }
  const std::set<std::string>& former() const { return state_.former; }
  const Losses& losses() const { return state_.losses; }
  const std::string& note() const { return state_.note; }
  bool is_fenced() const { return state_.fenced; }
  bool is_finished() const { return state_.finished; }
  // It has lost a member, and has not been at its full length since.
  bool is_reduced() const { return state_.reduced; }
  uint64_t version() const { return version_; }  // Of what members are told: the seats' members and the note.

  bool is_counted(const std::string& node) const;
  bool may_acknowledge() const;

  // Returns whether a member was unseated.
  bool note_losses(const Losses& losses);
  // Seats newcomers until the chain has its length, or no node is left.
  void mend(const Placement& placement, const std::string& primary);
  // Gives the seat of a newcomer that fails to another node, if there is one.
  void pass_over(const std::string& node, const Placement& placement, const std::string& primary);
  void note_left(const std::string& node);
  void set_counted(const std::string& node, bool counted);

  void set_note(const std::string& note);
  void fence();
  void finish();

 private:
  struct State {
    std::vector<Seat> seats;
    std::set<std::string> former;
    Losses losses;
    std::string note;
    bool reduced = false;
    bool fenced = false;
    bool finished = false;
    bool operator==(const State&) const = default;
  };

  void change(const std::function<void(State&)>& edit);
  static void unseat(State& state, const std::string& node);
  std::optional<std::string> newcomer(const Placement& placement, const std::string& primary) const;

  const ReplicationPlan& plan_;
  const std::string path_;
  State state_;
  uint64_t version_ = 1;
  std::map<std::string, std::chrono::steady_clock::time_point> shunned_until_;
};

}  // namespace headpond::services
