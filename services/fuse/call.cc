#include "services/fuse/call.h"

#include "fs/attributes.h"
#include "services/base/volume_access.h"

namespace headpond::services {

void HandOvers::expect(pid_t thread, fs::Node node) {
  const std::lock_guard lock(mutex_);
  if (expected_.size() >= kMaxExpected) expected_.erase(expected_.begin());
  expected_[thread] = node;
}

bool HandOvers::take(pid_t thread, fs::Node node) {
  const std::lock_guard lock(mutex_);
  const auto entry = expected_.extract(thread);
  return entry && entry.mapped() == node;
}

Call::Call(fuse_req_t fuse_request)
    : request(fuse_request),
      system(*static_cast<FileSystem*>(fuse_req_userdata(request))),
      session(session_of(system.volume)),
      who(own_credentials()) {
  // Only the kernel knows another user's groups and capabilities, and it has already applied them.
  if (system.kernel_checks_modes) who = {fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid, {}, true};
}

bool Call::from_owner() const { return fuse_req_ctx(request)->uid == own_credentials().uid; }

fs::Status Call::describe(fs::Node node, fuse_entry_param& entry) const {
  entry = {.ino = node == system.volume.root() ? FUSE_ROOT_ID : static_cast<fuse_ino_t>(node)};
  return fs::stat_in_passing(session, node, entry.attr);
}

void Call::reply(fs::Status status) const {
  // The kernel follows links and opens special files itself. These two mean that a name has changed under
  // it, and ESTALE makes it look again.
  fuse_reply_err(request, status == fs::kLeftVolume || status == fs::kSpecialFile ? ESTALE : status);
}

void Call::reply(fs::Result<fs::Node> node) const {
  fuse_entry_param entry{};
  const fs::Status status = node ? describe(*node, entry) : node.error();
  if (status != 0) return reply(status);
  fuse_reply_entry(request, &entry);
}

}  // namespace headpond::services
