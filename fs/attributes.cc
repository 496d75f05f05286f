#include "fs/attributes.h"

#include "fs/os.h"
#include "fs/shared_contents.h"
#include "fs/shared_names.h"

namespace headpond::fs {
namespace {

constexpr int64_t kSecond = os::kNanosecondsPerSecond;

timespec to_timespec(Time time) {
  const int64_t borrow = time % kSecond < 0 ? 1 : 0;
  return {time / kSecond - borrow, time % kSecond + borrow * kSecond};
}

Time to_time(timespec time) {
  constexpr int64_t kMaxSeconds = INT64_MAX / kSecond - 1;
  const int64_t seconds = std::clamp<int64_t>(time.tv_sec, -kMaxSeconds, kMaxSeconds);
  return seconds * kSecond + (seconds == time.tv_sec ? time.tv_nsec : 0);
}

bool is_valid(timespec time) {
  return time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT ||
         (time.tv_nsec >= 0 && time.tv_nsec < kSecond);
}

// In whole blocks, or programs would take a tiny file for a sparse one.
blkcnt_t blocks_of(uint64_t bytes) { return static_cast<blkcnt_t>(round_up(bytes, kBlockBytes) / 512); }

bool keeps_set_group(const Credentials& who, gid_t gid) { return who.privileged || who.in_group(gid); }

// Before a change that could stop someone from searching a directory.
Status forget_walks(Session& session) {
  Lock& tree_lock = session.volume().header().tree_lock;
  const Status busy = try_lock(session, tree_lock);
  if (busy == 0) begin_change(tree_lock);
  return busy;
}

// `stage` checks and stages a change of attributes.
template <typename Stage>
Status change(Session& session, Node node, Stage stage) {
  if (session.volume().read_only()) return EROFS;
  return with_inode(session, node, [&](const Handle& file) {
    if (const Status wanted = need_attribute_changes(session, file)) return wanted;
    Transaction transaction(session);
    if (const Status error = stage(transaction, *file.inode)) return error;
    touch_changed(session.volume(), *file.inode, os::now());
    transaction.commit({Operation::kAttributes, node});
    return 0;
  });
}

[[gnu::always_inline]] inline Status stat_as_stored(const Volume& volume, const Handle& file,
                                                    struct stat& result, timespec* birth) {
  const UnlockedRead unlocked;  // Until alive() is asked.
  const Inode& inode = *file.inode;
  result = {};
  result.st_dev = volume.device();
  result.st_ino = raw(file.id());
  result.st_mode = inode.mode.get();
  result.st_nlink = inode.links.get();
  result.st_uid = inode.uid.get();
  result.st_gid = inode.gid.get();
  result.st_rdev = inode.device.get();
  result.st_size = static_cast<off_t>(S_ISDIR(result.st_mode) ? kBlockBytes : inode.size.get());
  result.st_blksize = kBlockBytes;
  result.st_blocks = blocks_of(inode.allocated.get());
  result.st_atim = to_timespec(inode.accessed.get());
  result.st_mtim = to_timespec(inode.modified.get());
  result.st_ctim = to_timespec(inode.changed.get());
  if (birth != nullptr) *birth = to_timespec(inode.born.get());
  return file.alive() ? 0 : ENOENT;
}

Status need_summary(Session& session, const Handle& file) {
  return has_any(file, Shadow::kLacksSummary) && !session.sees_own_copy() &&
                 unlocked_get(file.inode->links) != 0
             ? want_lease(session, Lease::kSummary, file.node, Need::kRead)
             : 0;
}

[[gnu::noinline]] Status stat_shared(Session& session, const Handle& file, struct stat& result,
                                     timespec* birth, bool in_passing) {
  const Volume& volume = session.volume();
  return read_leased(session, [&] {
    if (const Status wanted = need_attributes(session, file)) return wanted;
    if (const Status wanted = in_passing ? 0 : need_summary(session, file)) return wanted;
    for (;;) {
      const ReadCheck check(session, file.shadow->lock);
      const UnlockedRead unlocked;  // Until `check` is asked.
      if (const Status gone = stat_as_stored(volume, file, result, birth)) return gone;
      result.st_ino = global_number(volume, file.id());
      result.st_blocks = blocks_of(shared_allocated_bytes(volume, file));
      if (S_ISDIR(result.st_mode)) {
        result.st_rdev = 0;
        if (result.st_nlink != 0)
          result.st_nlink =
              std::max<int64_t>(2, int64_t{file.inode->elsewhere.get()} + file.inode->links.get());
      }
      if (check.valid()) return file.alive() ? 0 : ENOENT;
    }
  });
}

Status access_as_stored(const Volume& volume, const Credentials& who, const Handle& file, int wanted) {
  const UnlockedRead unlocked;  // Until alive() is asked.
  const bool permitted = permits(who, *file.inode, wanted);
  const mode_t mode = file.inode->mode.get();
  const bool is_stored = S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
  if (!file.alive()) return ENOENT;
  if ((wanted & W_OK) != 0 && is_stored && volume.read_only()) return EROFS;
  return permitted ? 0 : EACCES;
}

}  // namespace

Status stat(Session& session, Node node, struct stat& result, timespec* birth) {
  const Handle file(session.volume(), node);
  if (is_shared(file)) [[unlikely]] {
    return stat_shared(session, file, result, birth, false);
  }
  return stat_as_stored(session.volume(), file, result, birth);
}

Status stat_in_passing(Session& session, Node node, struct stat& result) {
  const Handle file(session.volume(), node);
  return is_shared(file) ? stat_shared(session, file, result, nullptr, true) : stat(session, node, result);
}

Status access(Session& session, const Credentials& who, Node node, int wanted) {
  const Handle file(session.volume(), node);
  if (!is_shared(file)) return access_as_stored(session.volume(), who, file, wanted);
  return read_leased(session, [&] {
    const Status lacking = need_attributes(session, file);
    return lacking != 0 ? lacking : access_as_stored(session.volume(), who, file, wanted);
  });
}

Status set_mode(Session& session, const Credentials& who, Node node, mode_t mode) {
  return change(session, node, [&](Transaction& transaction, Inode& inode) {
    if (S_ISLNK(inode.mode.get())) return EOPNOTSUPP;
    if (!acts_as_owner(who, inode)) return EPERM;
    const mode_t allowed = keeps_set_group(who, inode.gid.get()) ? 07777 : 07777 & ~S_ISGID;
    transaction.set(inode.mode, (inode.mode.get() & S_IFMT) | (mode & allowed));
    return S_ISDIR(inode.mode.get()) && (inode.mode.get() & ~mode & 0111) != 0 ? forget_walks(session) : 0;
  });
}

Status set_owner(Session& session, const Credentials& who, Node node, uid_t uid, gid_t gid) {
  return change(session, node, [&](Transaction& transaction, Inode& inode) {
    const bool sets_uid = uid != static_cast<uid_t>(-1);
    const bool sets_gid = gid != static_cast<gid_t>(-1);
    const uint32_t old_mode = inode.mode.get();
    uint32_t mode = old_mode;
    if (!S_ISDIR(mode)) {
      mode &= ~S_ISUID;
      if ((mode & S_IXGRP) != 0 || !keeps_set_group(who, inode.gid.get())) mode &= ~S_ISGID;
    }
    if (!who.privileged) {
      if ((sets_uid || sets_gid || mode != old_mode) && who.uid != inode.uid.get()) return EPERM;
      if (sets_uid && uid != who.uid) return EPERM;
      if (sets_gid && gid != inode.gid.get() && !who.in_group(gid)) return EPERM;
    }
    if (sets_uid) transaction.set(inode.uid, uid);
    if (sets_gid) transaction.set(inode.gid, gid);
    if (mode != old_mode) transaction.set(inode.mode, mode);
    return S_ISDIR(mode) && sets_uid && uid != inode.uid.get() ? forget_walks(session) : 0;
  });
}

Status set_times(Session& session, const Credentials& who, Node node, timespec accessed, timespec modified) {
  if (!is_valid(accessed) || !is_valid(modified)) return EINVAL;
  if (accessed.tv_nsec == UTIME_OMIT && modified.tv_nsec == UTIME_OMIT) return 0;
  return change(session, node, [&](Transaction& transaction, Inode& inode) {
    if (!acts_as_owner(who, inode)) {
      if (accessed.tv_nsec != UTIME_NOW || modified.tv_nsec != UTIME_NOW) return EPERM;
      if (!permits(who, inode, W_OK)) return EACCES;
    }
    // Or what other nodes have already done in a directory would move its time again.
    if (const Status wanted = need_summary(session, Handle(session.volume(), node))) return wanted;
    const Time now = os::now();
    const auto stage = [&](Shared<Time>& word, timespec time) {
      if (time.tv_nsec != UTIME_OMIT) transaction.set(word, time.tv_nsec == UTIME_NOW ? now : to_time(time));
    };
    stage(inode.accessed, accessed);
    stage(inode.modified, modified);
    if (modified.tv_nsec != UTIME_OMIT) forget_write_time(session.volume(), Handle(session.volume(), node));
    return 0;
  });
}

}  // namespace headpond::fs
