#include <sys/file.h>

#include "services/fuse/call.h"

namespace headpond::services {
namespace {

fs::FileLock record_lock(const Call& call, const fuse_file_info* info, const struct flock& range) {
  return {
      .kind = fs::LockKind::kProcess,
      .type = range.l_type,
      .first = static_cast<uint64_t>(range.l_start),
      .last = range.l_len == 0 ? fs::kMaxFileBytes : static_cast<uint64_t>(range.l_start) + range.l_len - 1,
      .holder = call.system.holder,
      .owner = info->lock_owner,
      .pid = range.l_pid};
}

void take(const Call& call, fuse_ino_t id, OpenFile& file, const fs::FileLock& lock, bool may_wait) {
  call.system.closings.wait();
  fs::LockWait wait{};
  const fs::Status status = fs::set_lock(call.session, *file.use(), lock, may_wait ? &wait : nullptr);
  if (status == EAGAIN && may_wait)
    return call.system.lock_waiter.add({call.request, &file, call.node(id), lock, wait});
  call.reply(status);
}

void set_record_lock(fuse_req_t request, fuse_ino_t id, fuse_file_info* info, struct flock* range,
                     int may_wait) {
  const Call call(request);
  if (range->l_type != F_UNLCK) open_file_of(info).note_lock_owner(info->lock_owner);
  take(call, id, open_file_of(info), record_lock(call, info, *range), may_wait != 0);
}

void test_record_lock(fuse_req_t request, fuse_ino_t /*id*/, fuse_file_info* info, struct flock* range) {
  const Call call(request);
  call.system.closings.wait();
  const auto found = fs::test_lock(call.session, *open_file_of(info).use(), record_lock(call, info, *range));
  if (!found) return call.reply(found.error());
  struct flock reply {};
  reply.l_type = found->type;
  reply.l_start = static_cast<off_t>(found->first);
  reply.l_len = found->last == fs::kMaxFileBytes ? 0 : static_cast<off_t>(found->last - found->first + 1);
  reply.l_pid = found->pid;
  fuse_reply_lock(request, &reply);
}

void set_file_lock(fuse_req_t request, fuse_ino_t id, fuse_file_info* info, int operation) {
  const Call call(request);
  const short type = (operation & LOCK_EX) != 0 ? F_WRLCK : (operation & LOCK_SH) != 0 ? F_RDLCK : F_UNLCK;
  const fs::FileLock lock{
      .kind = fs::LockKind::kFlock, .type = type, .holder = call.system.holder, .pid = call.thread()};
  take(call, id, open_file_of(info), lock, (operation & LOCK_NB) == 0);
}

}  // namespace

void add_lock_operations(fuse_lowlevel_ops& operations) {
  operations.getlk = test_record_lock;
  operations.setlk = set_record_lock;
  operations.flock = set_file_lock;
}

}  // namespace headpond::services
