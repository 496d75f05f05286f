#include "fs/rights.h"

#include <sys/stat.h>

namespace headpond::fs {

Rights::Rights(const Checkpoint& before, const Writer& writer) : before_(before), writer_(writer) {
  before.for_each_inode([this](const Inode& inode) {
    if (S_ISDIR(inode.mode.get()) && (inode.mode.get() & S_ISGID) != 0) inheritable_.insert(inode.gid.get());
  });
}

bool Rights::is_member(gid_t group) const {
  return std::ranges::find(writer_.groups, group) != writer_.groups.end();
}

const char* Rights::fault_of_new(const Inode& now) const {
  const uint32_t mode = now.mode.get();
  if (now.uid.get() != writer_.uid) return " is new, and belongs to another user";
  if (S_ISCHR(mode) || S_ISBLK(mode)) return " is a new device, which only root may make";
  if (is_member(now.gid.get())) return nullptr;
  if (!inheritable_.contains(now.gid.get()))
    return " is new, and belongs to a group that the writer is not in";
  const bool lends_group = !S_ISDIR(mode) && (mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
  return lends_group ? " is set-group-id, for a group that the writer is not in" : nullptr;
}

const char* Rights::fault_of_change(const Inode& before, const Inode& now) const {
  const uint32_t mode = now.mode.get();
  const uint32_t changed = mode ^ before.mode.get();
  const bool regrouped = now.gid.get() != before.gid.get();
  if (now.uid.get() != before.uid.get()) return " has changed its owner, which only root may do";
  if ((changed & S_IFMT) != 0 || now.device.get() != before.device.get()) return " has changed its type";
  if (now.uid.get() != writer_.uid) {
    // Whoever writes to a file takes its set-id bits away.
    const uint32_t droppable = S_ISREG(mode) ? (S_ISUID | S_ISGID) & ~mode : 0;
    return regrouped || (changed & ~droppable) != 0
               ? " belongs to another user, and its group or mode has changed"
               : nullptr;
  }
  // Any chmod by an owner outside the group clears set-group-id. Only a write's dropping of set-user-id does
  // not.
  const bool keeps_set_group = (mode & S_ISGID) != 0 && (changed & ~S_ISUID) != 0;
  return (regrouped || keeps_set_group) && !is_member(now.gid.get())
             ? " has been given to a group that the writer is not in"
             : nullptr;
}

const char* Rights::fault_of(InodeId id, const Inode& now) const {
  if (writer_.uid == 0) return nullptr;
  const Inode* before = before_.find(id);
  // Nobody can replace the root, so a new generation must not make it the writer's.
  const bool is_same = before != nullptr &&
                       (before->generation.get() == now.generation.get() || id == before_.superblock().root);
  return is_same ? fault_of_change(*before, now) : fault_of_new(now);
}

}  // namespace headpond::fs
