// What every FUSE operation starts from. The operations are in names.cc, attributes.cc, files.cc and
// locks.cc.
#pragma once

#include <fuse_lowlevel.h>

#include <mutex>
#include <unordered_map>

#include "fs/session.h"
#include "services/fuse/closings.h"
#include "services/fuse/lock_waiter.h"
#include "services/fuse/open_file.h"
#include "services/fuse/recent_lookups.h"

namespace headpond::services {

// A descriptor that the preload hands to the kernel is opened again by its hidden name. It was opened
// lawfully once, so the thread that has just looked up that name needs no permission, whatever the mode is
// now.
class HandOvers {
 public:
  void expect(pid_t thread, fs::Node node);
  bool take(pid_t thread, fs::Node node);

 private:
  static constexpr size_t kMaxExpected = 4096;

  std::mutex mutex_;
  std::unordered_map<pid_t, fs::Node> expected_;
};

struct FileSystem {
  FileSystem(fs::Volume& served, fs::Holder own, bool open_to_all)
      : volume(served),
        holder(own),
        kernel_checks_modes(open_to_all),
        recent_lookups(own),
        lock_waiter(served) {}

  fs::Volume& volume;
  const fs::Holder holder;
  const bool kernel_checks_modes;
  Closings closings;
  HandOvers hand_overs;
  RecentLookups recent_lookups;
  LockWaiter lock_waiter;
};

// One request. A node id is the fs::Node, which holds no reference, so the kernel's lookups need no counting.
struct Call {
  explicit Call(fuse_req_t fuse_request);

  fs::Node node(fuse_ino_t id) const { return id == FUSE_ROOT_ID ? system.volume.root() : fs::Node{id}; }
  pid_t thread() const { return fuse_req_ctx(request)->pid; }
  bool from_owner() const;  // The buffer's user, who can map the pool anyway.

  // Fills what the kernel wants to know of an inode, with no time for which it may keep it.
  fs::Status describe(fs::Node node, fuse_entry_param& entry) const;

  // The calling thread has done what it looked a name up for.
  void end_lookup() const { system.recent_lookups.release(session, thread()); }

  void reply(fs::Status status) const;
  void reply(fs::Result<fs::Node> node) const;

  fuse_req_t request;
  FileSystem& system;
  fs::Session& session;
  fs::Credentials who;
};

inline OpenFile& open_file_of(const fuse_file_info* info) { return *reinterpret_cast<OpenFile*>(info->fh); }

void add_name_operations(fuse_lowlevel_ops& operations);
void add_attribute_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);

}  // namespace headpond::services
