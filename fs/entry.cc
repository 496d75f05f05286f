#include "fs/entry.h"

#include <dirent.h>

#include "fs/os.h"

namespace headpond::fs {

Status lock_leaf(Session& session, const Leaf& leaf, LockedName& name, Need need) {
  const Status error = name.acquire(session, leaf.directory, leaf.name);
  return error != 0 ? error : need_name(session, name, need);
}

Status may_add(const Volume& volume, const Credentials& who, const Handle& directory) {
  if (volume.read_only()) return EROFS;
  return permits(who, *directory.inode, W_OK | X_OK) ? 0 : EACCES;
}

Status may_remove(const Volume& volume, const Credentials& who, const Handle& directory, const Handle& victim,
                  bool expect_directory) {
  if (const Status error = may_add(volume, who, directory)) return error;
  if ((directory.inode->mode.get() & S_ISVTX) != 0 && !acts_as_owner(who, *directory.inode) &&
      !acts_as_owner(who, *victim.inode)) {
    return EPERM;
  }
  if (victim.is_directory() == expect_directory) return 0;
  return expect_directory ? ENOTDIR : EISDIR;
}

Result<Offset> stage_entry(Transaction& transaction, const LockedName& name, const Handle& file) {
  Volume& volume = transaction.volume();
  const Offset offset = transaction.allocate(entry_class(name.name().size()));
  if (offset == Offset::kNone) return Error{ENOSPC};
  Entry& entry = volume.at<Entry>(offset);
  entry.parent.set(name.directory().id());
  entry.length = name.name().size();
  entry.type = IFTODT(file.inode->mode.get());
  std::memcpy(entry.name_bytes(), name.name().data(), entry.length);
  volume.media().flush(&entry, Entry::kHeadBytes + entry.length);
  transaction.set(entry.inode, file.id());
  return offset;
}

Result<Offset> stage_name(Transaction& transaction, LockedName& name, const Handle& file) {
  const Result<Offset> entry = stage_entry(transaction, name, file);
  if (!entry) return entry;
  name.stage_set(transaction, *entry, file.id());
  if (file.shadow->entry.get() == Offset::kNone) {
    transaction.set(file.shadow->entry, *entry);
    transaction.set(file.shadow->parent, name.directory().node);
  }
  return entry;
}

Status prepare_create(Session& session, const Credentials& who, LockedName& name, mode_t mode) {
  if (const Status error = may_add(session.volume(), who, name.directory())) return error;
  if ((S_ISCHR(mode) || S_ISBLK(mode)) && !who.privileged) return EPERM;
  if (S_ISDIR(mode)) {
    if (const Status busy = try_lock(session, name.directory().shadow->lock)) return busy;
    if (name.directory().inode->links.get() == UINT32_MAX) return EMLINK;
  }
  return name.make_room(session);
}

Result<Handle> stage_create(Transaction& transaction, const Credentials& who, LockedName& name,
                            const NewInode& wanted) {
  const Handle& directory = name.directory();
  const Time now = os::now();
  const Result<Handle> file = stage_birth(transaction, who, directory, wanted, now);
  if (!file) return file;
  if (const Result<Offset> entry = stage_name(transaction, name, *file); !entry) return Error{entry.error()};
  if (S_ISDIR(wanted.mode)) transaction.add(directory.inode->links, 1);
  touch_directory(transaction.volume(), *directory.inode, now);
  return file;
}

void stage_unlink(Transaction& transaction, const LockedName& name, const Handle& victim, Time now) {
  Volume& volume = transaction.volume();
  const Offset entry = name.entry();
  const uint32_t links = victim.is_directory() ? 0 : victim.inode->links.get() - 1;
  begin_change(victim.shadow->lock);
  touch_changed(volume, *victim.inode, now);
  transaction.set(volume.at<Entry>(entry).inode, InodeId::kNone);
  transaction.set(victim.inode->links, links);
  if (links == 0 && victim.shadow->opens.get() != 0) {
    // The text of its last name is kept for path_of.
    transaction.set(victim.shadow->entry, entry);
    transaction.set(victim.shadow->parent, name.directory().node);
    return;
  }
  transaction.retire(entry, entry_class(name.name().size()));
  if (links == 0 && !is_known(victim)) return stage_death(transaction, victim);
  if (links == 0) notify(volume, victim.node);
  if (victim.shadow->entry.get() == entry) transaction.set(victim.shadow->entry, Offset::kNone);
}

}  // namespace headpond::fs
