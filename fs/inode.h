// An inode's life: its Node, its birth and death, and the checks and time stamps that many calls share.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include "fs/journal.h"
#include "fs/lock.h"
#include "fs/question.h"
#include "fs/transaction.h"

namespace headpond::fs {

// A Node is an InodeId above the generation in its shadow.
inline constexpr unsigned kGenerationBits = 28;
inline constexpr uint32_t kGenerationMask = (1U << kGenerationBits) - 1;
constexpr InodeId id_of(Node node) { return InodeId{raw(node) >> kGenerationBits}; }
constexpr Node make_node(InodeId id, uint32_t generation) {
  return Node{raw(id) << kGenerationBits | generation};
}

// Both halves of what a Node names. They may be read at any time, but mean something only while alive().
// That can change unless the caller has the shadow's lock, a description, or the lock of one of its names.
struct Handle {
  Handle() = default;
  Handle(const Volume& volume, Node of) : node(of) {
    // No inode has the number 0, so a made-up Node is simply never alive.
    const InodeId id = raw(offset_of(id_of(of))) < volume.size_bytes() ? id_of(of) : InodeId::kNone;
    inode = &volume.inode(id);
    shadow = &volume.shadow(id);
  }

  bool alive() const { return shadow->generation.get() == ((raw(node) & kGenerationMask) | 1); }
  InodeId id() const { return id_of(node); }
  bool is_directory() const { return S_ISDIR(inode->mode.get()); }

  Node node;
  Inode* inode;
  Shadow* shadow;
};

inline bool permits(const Credentials& who, const Inode& inode, int wanted) {
  const uint32_t mode = inode.mode.get();
  if (who.privileged) return (wanted & X_OK) == 0 || S_ISDIR(mode) || (mode & 0111) != 0;
  const unsigned shift = who.uid == inode.uid.get() ? 6 : who.in_group(inode.gid.get()) ? 3 : 0;
  return (wanted & ~(mode >> shift) & 7) == 0;
}

inline bool acts_as_owner(const Credentials& who, const Inode& inode) {
  return who.privileged || who.uid == inode.uid.get();
}

// Times are stored ahead of the change that they belong to, outside its transaction.
inline void touch_changed(Volume& volume, Inode& inode, Time now) {
  inode.changed.set(now);
  inode.changes.set(inode.changes.get() + 1);
  volume.media().flush(inode.changed);
}
inline void touch_modified(Volume& volume, Inode& inode, Time now) {
  inode.modified.set(now);
  touch_changed(volume, inode, now);
}

// Stores only when the clock has ticked, so that threads working in one directory share no written line.
inline void touch_directory(Volume& volume, Inode& inode, Time now) {
  if (inode.modified.get() != now || inode.changed.get() != now) touch_modified(volume, inode, now);
}

// As relatime. The caller has a description of the inode, or its lock.
void touch_accessed(const Volume& volume, Inode& inode);

// What a write by a user without privilege does to set-id bits. Requires the inode's lock.
void drop_set_id(Volume& volume, Inode& inode);

struct NewInode {
  mode_t mode;  // With the type.
  dev_t device = 0;
  std::string_view target;  // Of a symbolic link.
  bool nameless = false;
};

// Makes an inode that comes alive when the transaction commits, and takes its lock. `parent` lends its group.
Result<Handle> stage_birth(Transaction& transaction, const Credentials& who, const Handle& parent,
                           const NewInode& wanted, Time now);

// Clears the shadow of an inode that is not alive, apart from its locks and generation.
void reset_shadow(Shadow& shadow);

// Requires the lock of an inode that the transaction leaves with no name and no description. Call
// destroy_doomed after unlocking.
void stage_death(Transaction& transaction, const Handle& file);

// Frees what the slot's doomed inode has, if there is one. Takes no lock but segments'.
void destroy_doomed(Session& session);

// One piece of storage for `bytes`, at most 2 MiB. A hole if there is no room.
Extent allocate_blob(Transaction& transaction, uint64_t bytes);

// Gets back what dead threads and ended holders have. Requires that no lock is held.
void reclaim(Session& session);

// After ENOSPC, with no lock held: 0 if the pool was full and the cold tier has made room. In cooling.cc.
[[gnu::cold]] Status ask_for_room(Session& session, Asker& asker);

// Runs `attempt`, which returns a Status, until it gives something other than kBusy or kWanted. Drops the
// locks that it takes, and before it reports ENOSPC tries to make room.
template <typename Attempt>
Status until_done(Session& session, Attempt attempt) {
  const ChangeScope change(session);
  Asker asker(session);
  for (bool reclaimed = false;;) {
    LockScope locks(session);
    const Status status = attempt();
    locks.release();
    if (session.slot().doomed.get() != InodeId::kNone) destroy_doomed(session);
    if (status == 0) [[likely]] {
      return 0;
    }
    if (status == kWanted) {
      if (const Status error = asker.ask_wanted()) return error;
    } else if (status == kBusy) {
      if (session.obstacle() != nullptr) wait_until_free(session, *session.obstacle());
      session.obstacle() = nullptr;
    } else if (status == ENOSPC && !reclaimed) {
      reclaim(session);
      reclaimed = true;
    } else if (status == ENOSPC) {
      if (const Status error = ask_for_room(session, asker)) return error;
    } else {
      return status;
    }
  }
}

// Runs `work` on a living inode, under its lock.
template <typename Work>
Status with_inode(Session& session, Node node, Work work) {
  const Handle file(session.volume(), node);
  return until_done(session, [&] {
    lock(session, file.shadow->lock);
    return file.alive() ? work(file) : ENOENT;
  });
}

}  // namespace headpond::fs
