// What is written down about a buffer, so that it outlasts the daemon.
#pragma once

#include "services/buffer/transfers.h"
#include "services/darshan/profiling.h"
#include "services/failover/plan.h"
#include "services/group/plan.h"
#include "services/monitor/types.h"
#include "services/persistent/use.h"
#include "services/replication/types.h"
#include "services/sharing/plan.h"
#include "services/spill/plan.h"

namespace headpond::services {

// The command writes it first. From then on only the daemon does.
struct Record {
  std::string pool;  // In the buffer's directory, and removed with it, unless the user named it.
  uint64_t size_bytes = 0;
  bool force_flush = false;

  std::string mount;
  int mount_mode = -1;  // Of the empty directory that was at the mount path, or -1 if nothing was.
  bool fuse = true;
  bool gate = true;  // Wanted. It also takes protection keys.

  uint64_t bandwidth = 0;  // Of all transfers together, in bytes a second. 0 is no limit.
  std::string job;         // Shared with the buffers on the job's other nodes. Empty if there are none.
  int64_t started_ns = 0;  // Since 1970.
  GroupPlan group;
  ReplicationPlan replication;

  bool ends_with_users = true;  // Stops by itself once its last user has gone.
  std::vector<Route> staged_in;
  uint64_t changes_after_stage_in = 0;
  std::vector<Route> stage_out;
  std::vector<Route> failed_stage_out;  // The buffer is kept for as long as there are any.
  std::string failure;

  FailoverPlan failover;
  MonitorPlan monitor;

  PersistentUse persistent;  // Has no name for a scratch buffer.
  std::vector<PersistentUse> beside;

  Profiling profiling;

  bool shared = false;  // It has a shared tree.
  SpillPlan spill;
};

}  // namespace headpond::services
