// Adding and removing one name: the steps that create, link, unlink and rename are made of.
#pragma once

#include "fs/shared_names.h"

namespace headpond::fs {

// Locks a path's last component, which must be a name.
Status lock_leaf(Session& session, const Leaf& leaf, LockedName& name, Need need);

Status may_add(const Volume& volume, const Credentials& who, const Handle& directory);

// Requires the victim's lock. Also checks that it is a directory just if one is expected.
Status may_remove(const Volume& volume, const Credentials& who, const Handle& directory, const Handle& victim,
                  bool expect_directory);

// A fresh entry for the name, which the transaction publishes. It is not put in the index.
Result<Offset> stage_entry(Transaction& transaction, const LockedName& name, const Handle& file);

// Requires the file's lock. Adds the name, after its make_room. Link counts are left to the caller.
Result<Offset> stage_name(Transaction& transaction, LockedName& name, const Handle& file);

// Checks that an absent name may be made, and makes room for it. Call it before the transaction starts.
Status prepare_create(Session& session, const Credentials& who, LockedName& name, mode_t mode);

// Stages a new inode with that name. Its lock is held on return.
Result<Handle> stage_create(Transaction& transaction, const Credentials& who, LockedName& name,
                            const NewInode& wanted);

// Requires the victim's lock, and hold_empty for a directory. Drops the name's entry and the link that it
// stood for. The index, and the directory's own link count, are left to the caller.
void stage_unlink(Transaction& transaction, const LockedName& name, const Handle& victim, Time now);

}  // namespace headpond::fs
