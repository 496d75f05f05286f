#include "fs/shared_locks.h"

namespace headpond::fs {

bool LockLeases::cover(const Handle& file, const LockRange& wanted, Pass pass) const {
  if (recalls_.get() == 0 && file.inode->global_number.get() == Inode::kMadeHere) return true;
  if (pass == Pass{recalls_.get() + 1}) return true;
  for (unsigned index = 0; index < kKept; ++index) {
    const Right right = rights_[index].get();
    const LockRange kept{firsts_[index].get(), lasts_[index].get(), right == Right::kWrite};
    if (right != Right::kNone && kept.covers(wanted)) return true;
  }
  return false;
}

// The daemon may die between any two stores, so the right goes first and comes last.
Pass LockLeases::add(const LockRange& range) {
  const unsigned index = oldest_.get() % kKept;
  oldest_.set((index + 1) % kKept);
  rights_[index].set(Right::kNone);
  firsts_[index].set(range.first);
  lasts_[index].set(range.last);
  rights_[index].set(range.writes ? Right::kWrite : Right::kRead);
  return Pass{recalls_.get() + 1};
}

void LockLeases::drop_all() {
  recalls_.set(recalls_.get() + 1);
  for (Shared<Right>& right : rights_) right.set(Right::kNone);
}

void LockLeases::note_release(const Volume& volume, const Handle& file) {
  if (interest_.replace(kWaitedFor, kReleased)) notify(volume, file.node);
}

Pass add_lock_lease(Session& session, Node node, const LockRange& range) {
  const Handle file(session.volume(), node);
  const LockScope locked(session, file.shadow->lock);
  return file.alive() && is_known(file) ? LockLeases::of(session.volume(), file).add(range) : Pass::kNone;
}

void drop_lock_leases(Session& session, Node node) {
  const Handle file(session.volume(), node);
  const LockScope locked(session, file.shadow->lock);
  if (file.alive() && is_known(file)) LockLeases::of(session.volume(), file).drop_all();
}

}  // namespace headpond::fs
