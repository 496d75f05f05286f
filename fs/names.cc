#include "fs/names.h"

#include "fs/entry.h"
#include "fs/os.h"

namespace headpond::fs {
namespace {

// Locks the last component of a path at which something is to be made.
Status lock_absent(Session& session, const Leaf& leaf, bool for_directory, LockedName& name) {
  if (leaf.kind != Leaf::kName) return EEXIST;
  if (const Status error = lock_leaf(session, leaf, name, Need::kWriteIfAbsent)) return error;
  if (name.exists()) return EEXIST;
  return leaf.slash && !for_directory ? ENOENT : 0;
}

Result<Node> create(Session& session, const Credentials& who, Path& path, const NewInode& wanted) {
  Leaf leaf;
  if (const Status error = walk_to_leaf(session, who, path, leaf)) return Error{error};
  Node made = Node::kNone;
  const Status status = until_done(session, [&] {
    LockedName name;
    if (const Status error = lock_absent(session, leaf, S_ISDIR(wanted.mode), name)) return error;
    if (const Status error = prepare_create(session, who, name, wanted.mode)) return error;
    Transaction transaction(session);
    const Result<Handle> file = stage_create(transaction, who, name, wanted);
    if (!file) return file.error();
    made = file->node;
    transaction.commit({Operation::kCreate, made, leaf.directory.node, leaf.name});
    return 0;
  });
  if (status != 0) return Error{status};
  return made;
}

Status remove(Session& session, const Credentials& who, const Leaf& leaf, bool directory) {
  Volume& volume = session.volume();
  LockedName name;
  if (const Status error = lock_leaf(session, leaf, name, Need::kWriteIfPresent)) return error;
  if (!name.exists()) return ENOENT;
  if (is_reserved(session, leaf.directory.node, leaf.name)) return EBUSY;
  const Handle victim = name.target(volume);
  if (leaf.slash && !directory) return victim.is_directory() ? EISDIR : ENOTDIR;
  if (const Status busy = try_lock(session, victim.shadow->lock)) return busy;
  if (const Status wanted = need_to_unname(session, victim)) return wanted;
  if (const Status error = may_remove(session.volume(), who, leaf.directory, victim, directory)) return error;
  if (directory) {
    if (const Status error = hold_empty(session, victim)) return error;
    if (const Status wanted = need_all_names(session, victim)) return wanted;
    if (const Status busy = try_lock(session, leaf.directory.shadow->lock)) return busy;
  }

  const Time now = os::now();
  Transaction transaction(session);
  stage_unlink(transaction, name, victim, now);
  name.stage_remove(transaction);
  if (directory) transaction.add(leaf.directory.inode->links, -1);
  touch_directory(volume, *leaf.directory.inode, now);
  transaction.commit({Operation::kRemove, victim.node, leaf.directory.node, leaf.name});
  return 0;
}

Status add_link(Session& session, const Credentials& who, const Handle& file, const Leaf& leaf) {
  LockedName name;
  if (const Status error = lock_absent(session, leaf, false, name)) return error;
  if (const Status error = may_add(session.volume(), who, leaf.directory)) return error;
  if (const Status busy = try_lock(session, file.shadow->lock)) return busy;
  if (!file.alive()) return ENOENT;
  if (is_shared(file) != is_shared(leaf.directory)) return EXDEV;
  if (file.is_directory()) return EPERM;
  if (const Status wanted = need_attribute_changes(session, file)) return wanted;
  const uint32_t links = file.inode->links.get();
  if (links == 0 && (file.shadow->flags.get() & Shadow::kLinkable) == 0) return ENOENT;
  if (links == UINT32_MAX) return EMLINK;
  if (const Status error = name.make_room(session)) return error;

  Transaction transaction(session);
  if (const Result<Offset> entry = stage_name(transaction, name, file); !entry) return entry.error();
  transaction.set(file.inode->links, links + 1);
  transaction.set(file.shadow->flags, file.shadow->flags.get() & ~Shadow::kLinkable);
  const Time now = os::now();
  touch_changed(session.volume(), *file.inode, now);
  touch_directory(session.volume(), *leaf.directory.inode, now);
  transaction.commit({Operation::kLink, file.node, leaf.directory.node, leaf.name});
  return 0;
}

}  // namespace

Result<Node> make_node(Session& session, const Credentials& who, Path& path, mode_t mode, dev_t device) {
  const mode_t type = (mode & S_IFMT) == 0 ? S_IFREG : mode & S_IFMT;
  const bool is_device = S_ISCHR(type) || S_ISBLK(type);
  if (!S_ISREG(type) && !S_ISDIR(type) && !S_ISFIFO(type) && !S_ISSOCK(type) && !is_device)
    return Error{EINVAL};
  return create(session, who, path,
                {type | (mode & (S_ISDIR(type) ? 01777 : 07777)), is_device ? device : 0});
}

Result<Node> make_symlink(Session& session, const Credentials& who, Path& path, std::string_view target) {
  if (target.empty()) return Error{ENOENT};
  if (target.size() >= kMaxPathBytes) return Error{ENAMETOOLONG};
  return create(session, who, path, {.mode = S_IFLNK | 0777, .target = target});
}

Status link(Session& session, const Credentials& who, Node target, Path& path) {
  Leaf leaf;
  if (const Status error = walk_to_leaf(session, who, path, leaf)) return error;
  const Handle file(session.volume(), target);
  return until_done(session, [&] { return add_link(session, who, file, leaf); });
}

Status unlink(Session& session, const Credentials& who, Path& path) {
  Leaf leaf;
  if (const Status error = walk_to_leaf(session, who, path, leaf)) return error;
  if (leaf.kind != Leaf::kName) return EISDIR;
  return until_done(session, [&] { return remove(session, who, leaf, false); });
}

Status remove_directory(Session& session, const Credentials& who, Path& path) {
  Leaf leaf;
  if (const Status error = walk_to_leaf(session, who, path, leaf)) return error;
  if (leaf.kind != Leaf::kName)
    return leaf.kind == Leaf::kDot ? EINVAL : leaf.kind == Leaf::kDotDot ? ENOTEMPTY : EBUSY;
  return until_done(session, [&] { return remove(session, who, leaf, true); });
}

}  // namespace headpond::fs
