// What the job's own processes do about a lost buffer, in a job that has replicas. Never for root.
#pragma once

#include "services/site/notes.h"

namespace headpond::services {

inline constexpr int kExitBufferLost = 75;

// Before a step. Revives this node's buffer, or clears its remains away and returns kExitBufferLost.
int examine_job_buffer(const Slot& slot);

// Brings the files of the buffer that was lost into the new one. Needs the notes' lock.
void recover_job_buffer(const Slot& slot, Control& control, const Notes& notes);

// Tells the daemon what a stand-in should stage out and, with `is_ending`, to wait for the other nodes.
void leave_plan(const Slot& slot, Control& control, const std::vector<Route>& plan, bool is_ending);

// With a shared tree, before the drain: until every node has come to it, or is silent and then declared lost.
void await_other_nodes(const Slot& slot, Control& control, const std::vector<Route>& plan);

// Only says what goes wrong.
void declare_lost_nodes(Control& control, const std::vector<std::string>& nodes);

// A stand-in that was not staged out: a pool, which is kept with the slot.
struct KeptStandIn {
  std::string name;
  Record record;  // Its `stage_out` is what is owed, if the source is there.
};

// Ends the stand-ins that are still running, and writes them down.
void keep_stand_ins(const Slot& slot, const Notes& notes);
std::vector<KeptStandIn> kept_stand_ins(const Slot& slot);
void remove_stand_in(const Slot& slot, const KeptStandIn& stand_in);

void kill_daemons(const Home& home);

}  // namespace headpond::services
