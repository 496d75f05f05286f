#include "fs/inode.h"

#include "fs/extents.h"
#include "fs/holder.h"
#include "fs/index.h"
#include "fs/os.h"
#include "fs/shared_contents.h"

namespace headpond::fs {
namespace {

constexpr Time kDay = 24 * 3600 * os::kNanosecondsPerSecond;

void inherit(const Credentials& who, const Inode& parent, Inode& inode, mode_t mode) {
  gid_t gid = who.gid;
  if ((parent.mode.get() & S_ISGID) != 0) {
    gid = parent.gid.get();
    if (S_ISDIR(mode)) {
      mode |= S_ISGID;
    } else if ((mode & S_IXGRP) != 0 && !who.privileged && !who.in_group(gid)) {
      mode &= ~S_ISGID;
    }
  }
  inode.mode.set(mode);
  inode.uid.set(who.uid);
  inode.gid.set(gid);
}

void retire_inode(Transaction& transaction, InodeId id) {
  const Inode& inode = transaction.volume().inode(id);
  if (!inode.xattrs.get().is_zero()) transaction.retire(inode.xattrs.get());
  if (!inode.data.get().is_zero()) transaction.retire(inode.data.get());
  transaction.retire(offset_of(id), Class::kInode);
}

}  // namespace

void touch_accessed(const Volume& volume, Inode& inode) {
  if (volume.read_only()) return;
  const Time now = os::now();
  const Time accessed = inode.accessed.get();
  if (accessed != now &&
      (accessed <= inode.modified.get() || accessed <= inode.changed.get() || accessed < now - kDay)) {
    inode.accessed.set(now);
  }
}

void drop_set_id(Volume& volume, Inode& inode) {
  const uint32_t mode = inode.mode.get();
  inode.mode.set(mode & ~((mode & S_IXGRP) != 0 ? S_ISUID | S_ISGID : S_ISUID));
  volume.media().flush(inode.mode);
}

Extent allocate_blob(Transaction& transaction, uint64_t bytes) {
  const Extent::Kind kind = bytes <= kMaxInlineBytes ? Extent::kInline : Extent::kLocal;
  unsigned level = 0;
  while (bytes_of(Extent(kind, level, Offset::kNone).storage()) < bytes) ++level;
  const Offset offset = transaction.allocate(Extent(kind, level, Offset::kNone).storage());
  return offset == Offset::kNone ? kHoleExtent : Extent(kind, level, offset);
}

void reset_shadow(Shadow& shadow) {
  shadow.index.set(0);
  shadow.opens.set(0);
  shadow.pins.set(0);
  shadow.file_locks.set(Line::kNone);
  shadow.writers.set(0);
  shadow.flags.set(0);
  shadow.entry.set(Offset::kNone);
  shadow.parent.set(Node::kNone);
}

Result<Handle> stage_birth(Transaction& transaction, const Credentials& who, const Handle& parent,
                           const NewInode& wanted, Time now) {
  Volume& volume = transaction.volume();
  const Offset offset = transaction.allocate(Class::kInode);
  if (offset == Offset::kNone) return Error{ENOSPC};
  Shadow& shadow = volume.shadow(inode_at(offset));
  // Whoever has this lock holds a stale Node, and lets go without waiting for anything.
  lock(transaction.session(), shadow.lock);
  const uint32_t generation = shadow.generation.get() + 1;
  reset_shadow(shadow);
  shadow.parent.set(parent.node);
  if (S_ISDIR(wanted.mode)) {
    if (const Status error = create_index(transaction, shadow)) return Error{error};
  }

  Extent data = kHoleExtent;
  if (!wanted.target.empty()) {
    data = allocate_blob(transaction, wanted.target.size());
    if (data.is_zero()) return Error{ENOSPC};
    volume.media().copy(&volume.at<char>(data.offset()), wanted.target.data(), wanted.target.size());
  }

  // A regular file with links and bytes but no name counts as lost, so it has no links while it is half made.
  Inode& inode = volume.at<Inode>(offset);
  inode.links.set(0);
  inode.size.set(wanted.target.size());
  inode.data.set(data);
  inherit(who, *parent.inode, inode, wanted.mode);
  inode.links.set(wanted.nameless ? 0 : S_ISDIR(wanted.mode) ? 2 : 1);
  for (Shared<Time>* time : {&inode.accessed, &inode.modified, &inode.changed, &inode.born}) time->set(now);
  inode.changes.set(0);
  inode.allocated.set(0);
  inode.xattrs.set(kHoleExtent);
  inode.device.set(wanted.device);
  inode.generation.set(volume.superblock().epoch.get() << 32 | generation);
  const bool is_shared = parent.shadow != nullptr && (parent.shadow->flags.get() & Shadow::kShared) != 0;
  if (is_shared) shadow.flags.set(Shadow::kShared);
  inode.global_number.set(is_shared ? Inode::kMadeHere : 0);
  inode.global_life.set(0);
  inode.elsewhere.set(0);
  inode.keeping.set(Inode::kByName);
  volume.media().flush(inode);

  transaction.set(shadow.generation, generation);
  return Handle(volume, make_node(inode_at(offset), generation));
}

void stage_death(Transaction& transaction, const Handle& file) {
  transaction.set(file.shadow->generation, (file.shadow->generation.get() + 1) & kGenerationMask);
  if (file.inode->keeping.get() != Inode::kByName) transaction.set(file.inode->keeping, Inode::kByName);
  if (file.inode->data.get().kind() == Extent::kTree || file.shadow->index.get() != 0) {
    transaction.set(transaction.session().slot().doomed, file.id());
  } else {
    retire_inode(transaction, file.id());
  }
}

void destroy_doomed(Session& session) {
  const InodeId id = session.slot().doomed.get();
  if (id == InodeId::kNone) return;
  destroy_extents(session, session.volume().inode(id));
  destroy_index(session, session.volume().shadow(id));
  Transaction transaction(session);
  retire_inode(transaction, id);
  transaction.set(session.slot().doomed, InodeId::kNone);
  transaction.commit();
}

void reclaim(Session& session) {
  session.repair_dead();
  reap_holders(session);
  drop_cached_bytes(session);
}

}  // namespace headpond::fs
