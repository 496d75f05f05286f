// Entries, as they come and go with their leases.
#include "fs/entry.h"
#include "fs/leasing.h"

namespace headpond::fs {
namespace {

// A subdirectory counts among its parent's links while its entry is here.
Status lock_for_entry(Session& session, const Handle& directory, const Handle& file) {
  if (const Status busy = try_lock(session, file.shadow->lock)) return busy;
  if (!file.alive()) return ENOENT;
  return file.is_directory() ? try_lock(session, directory.shadow->lock) : 0;
}

void stage_count(Transaction& transaction, const Handle& directory, const Handle& file, int entries_added) {
  if (!file.is_directory()) {
    const bool counts_own = has_any(file, Shadow::kLost);
    if (counts_own && entries_added > 0) return transaction.add(file.inode->links, 1);
    return transaction.add(file.inode->elsewhere, -entries_added);
  }
  begin_change(directory.shadow->lock);
  transaction.add(directory.inode->links, entries_added);
  transaction.add(directory.inode->elsewhere, -entries_added);
}

}  // namespace

std::optional<NamedInode> read_name(Session& session, Node directory, std::string_view name) {
  const Volume& volume = session.volume();
  std::optional<NamedInode> found;
  until_done(session, [&] {
    LockedName locked;
    if (const Status error = locked.acquire(session, Handle(volume, directory), name)) return error;
    if (locked.exists())
      found = {global_id(volume, locked.target(volume).node), volume.at<Entry>(locked.entry()).type};
    return 0;
  });
  return found;
}

std::vector<std::string> list_names(Session& session, Node directory, size_t limit) {
  const Volume& volume = session.volume();
  std::vector<std::string> names;
  BucketView view;
  for (uint64_t hash = 0;
       names.size() < limit && view_bucket(session, Handle(volume, directory), hash, view) == 0;) {
    const size_t before = names.size();
    const UnlockedRead unlocked;  // Until the view's check is asked.
    for (const Offset entry : std::span(view.entries, view.count))
      names.emplace_back(volume.at<Entry>(entry).name());
    if (!view.check.valid()) {
      names.resize(before);
    } else if (view.last_hash == UINT64_MAX) {
      break;
    } else {
      hash = view.last_hash + 1;
    }
  }
  return names;
}

Status put_entry(Session& session, Node directory, std::string_view name, Node node) {
  const Handle parent(session.volume(), directory);
  const Handle file(session.volume(), node);
  return until_done(session, [&] {
    LockedName locked;
    if (const Status error = locked.acquire(session, parent, name)) return error;
    if (locked.exists()) return EEXIST;
    if (const Status error = lock_for_entry(session, parent, file)) return error;
    if (file.is_directory() && file.shadow->entry.get() != Offset::kNone) return EEXIST;
    if (const Status error = locked.make_room(session)) return error;
    Transaction transaction(session);
    begin_change(file.shadow->lock);
    if (const Result<Offset> entry = stage_name(transaction, locked, file); !entry) return entry.error();
    stage_count(transaction, parent, file, 1);
    transaction.commit();
    return 0;
  });
}

Node withdraw_entry(Session& session, Node directory, std::string_view name) {
  Volume& volume = session.volume();
  const Handle parent(volume, directory);
  Node withdrawn = Node::kNone;
  until_done(session, [&] {
    LockedName locked;
    if (const Status error = locked.acquire(session, parent, name); error != 0 || !locked.exists())
      return error;
    const Handle file = locked.target(volume);
    if (const Status error = lock_for_entry(session, parent, file)) return error;
    Transaction transaction(session);
    if (file.is_directory()) {
      if (const Status busy = try_lock(session, volume.header().tree_lock)) return busy;
      begin_change(volume.header().tree_lock);
      transaction.set(file.inode->device, raw(parent.id()));
    }
    begin_change(file.shadow->lock);
    transaction.set(volume.at<Entry>(locked.entry()).inode, InodeId::kNone);
    transaction.retire(locked.entry(), entry_class(name.size()));
    if (file.shadow->entry.get() == locked.entry()) transaction.set(file.shadow->entry, Offset::kNone);
    if (file.inode->keeping.get() == Inode::kByName) transaction.set(file.inode->keeping, Inode::kAlways);
    stage_count(transaction, parent, file, -1);
    locked.stage_remove(transaction);
    transaction.commit();
    withdrawn = file.node;
    return 0;
  });
  return withdrawn;
}

}  // namespace headpond::fs
