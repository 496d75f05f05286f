// The lives and attributes of shared inodes.
#include "fs/leasing.h"

#include <dirent.h>

#include "fs/backing.h"
#include "fs/entry.h"
#include "fs/os.h"
#include "fs/xattr_list.h"

namespace headpond::fs {
namespace {

// So that a buffer which starts afresh never takes another's inode for its own.
uint64_t salt_of(const Volume& volume) {
  uint64_t salt;
  std::memcpy(&salt, volume.superblock().uuid, sizeof(salt));
  return salt;
}

uint32_t flags_without_rights(const Handle& file) {
  return kLacksAllAttributes | (file.is_directory() ? kLacksAllNames : 0);
}

// Requires that it is not known yet.
Status clear_annex(Volume& volume, const Handle& file) {
  Annex& annex = annex_of(volume, file);
  if (!back_range(volume, volume.offset_of(&annex), sizeof(annex))) return ENOSPC;
  annex = {};
  return 0;
}

// For an inode that has just been staged.
void stage_copy(Transaction& transaction, const Handle& file, GlobalId id, Inode::Keeping keeping) {
  Inode& inode = *file.inode;
  inode.global_number.set(id.number);
  inode.global_life.set(id.life);
  inode.elsewhere.set(file.is_directory() ? 0 : 1);
  transaction.volume().media().flush(inode);
  transaction.set(inode.keeping, keeping);
  file.shadow->flags.set(Shadow::kShared | flags_without_rights(file) |
                         (keeping == Inode::kForOthers ? Shadow::kKnown : 0));
}

Status make_shared_root(Session& session, Node& made) {
  Volume& volume = session.volume();
  LockedName name;
  if (const Status error = name.acquire(session, Handle(volume, volume.root()), kSharedRootName))
    return error;
  if (name.exists()) {
    made = name.target(volume).node;
    return global_number(volume, id_of(made)) == kSharedRootNumber ? 0 : EEXIST;
  }
  const Credentials owner{.uid = geteuid(), .gid = getegid(), .privileged = true};
  if (const Status error = prepare_create(session, owner, name, S_IFDIR)) return error;
  Transaction transaction(session);
  const Result<Handle> root = stage_create(transaction, owner, name, {S_IFDIR | 0755});
  if (!root) return root.error();
  if (const Status error = clear_annex(volume, *root)) return error;
  root->inode->changed.set(0);  // So that its home's times count.
  stage_copy(transaction, *root, kSharedRootId, Inode::kForOthers);
  Shared<uint64_t>& features = volume.superblock().added_features;
  transaction.set(features, features.get() | kSharedFeature);
  transaction.commit();
  made = root->node;
  return 0;
}

// Calls that change names look at the directory's flags under a bucket's lock.
void wait_for_name_changes(Session& session, const Handle& directory) {
  BucketView view;
  for (uint64_t hash = 0; view_bucket(session, directory, hash, view) == 0;) {
    if (view.lock->held()) wait_until_free(session, *view.lock);
    if (!view.check.valid()) continue;
    if (view.last_hash == UINT64_MAX) return;
    hash = view.last_hash + 1;
  }
}

bool has_entry_here(const Volume& volume, const Handle& file) {
  const Offset entry = file.shadow->entry.get();
  if (entry != Offset::kNone && volume.at<Entry>(entry).inode.get() != InodeId::kNone) return true;
  return !file.is_directory() && int64_t{file.inode->links.get()} > file.inode->elsewhere.get();
}

std::string_view xattrs_of(const Volume& volume, const Inode& inode) {
  const Extent list = inode.xattrs.get();
  size_t bytes = 0;
  for_each_xattr(volume.pool_base(), list, [&](std::string_view name, std::string_view value) {
    bytes += sizeof(XattrHeader) + name.size() + value.size();
  });
  return {&volume.at<char>(list.offset()), bytes};
}

std::string_view target_of(const Volume& volume, const Inode& inode) {
  if (!S_ISLNK(inode.mode.get())) return {};
  return {&volume.at<char>(inode.data.get().offset()), inode.size.get()};
}

Status stage_blob(Transaction& transaction, Shared<Extent>& link, std::string_view bytes) {
  const Extent blob = bytes.empty() ? kHoleExtent : allocate_blob(transaction, bytes.size());
  if (!bytes.empty()) {
    if (blob.is_zero()) return ENOSPC;
    char* start = &transaction.volume().at<char>(blob.offset());
    const uint64_t end_mark = std::min(sizeof(XattrHeader), bytes_of(blob.storage()) - bytes.size());
    std::fill_n(std::ranges::copy(bytes, start).out, end_mark, 0);
    transaction.volume().media().flush(start, bytes.size() + end_mark);
  }
  if (!link.get().is_zero()) transaction.retire(link.get());
  transaction.set(link, blob);
  return 0;
}

void put_times(Volume& volume, const Handle& file, Times times) {
  if (file.is_directory() && times.changed < file.inode->changed.get()) return;
  file.inode->modified.set(times.modified);
  touch_changed(volume, *file.inode, times.changed);
}

void stage_place(Transaction& transaction, const Handle& file, const LeasedAttributes& attributes) {
  Inode& inode = *file.inode;
  // An entry that is here is under lease, so its directory is right.
  const bool moves = attributes.parent != Node::kNone && file.shadow->entry.get() == Offset::kNone;
  if (moves) transaction.set(file.shadow->parent, attributes.parent);
  if (file.is_directory()) {
    if (moves) transaction.set(inode.device, raw(id_of(attributes.parent)));
    if (attributes.links == 0) transaction.set(inode.links, 0);
    return;
  }
  transaction.add(inode.elsewhere, int64_t{attributes.links} - inode.links.get());
  transaction.set(inode.links, attributes.links);
  transaction.set(inode.device, attributes.device);
}

bool is_live_inode(const Volume& volume, InodeId id) {
  const uint64_t offset = raw(offset_of(id));
  return raw(id) < raw(inode_at(Offset{volume.size_bytes()})) &&
         (volume.backing(offset / kChunkBytes).get() & kShadowsBacked) != 0 &&
         volume.shadow(id).generation.get() % 2 == 1;
}

Node living_node(const Volume& volume, InodeId id) {
  return is_live_inode(volume, id) ? make_node(id, volume.shadow(id).generation.get()) : Node::kNone;
}

}  // namespace

Result<Node> open_shared_tree(Session& session) {
  Node root = Node::kNone;
  if (const Status error = until_done(session, [&] { return make_shared_root(session, root); }))
    return Error{error};
  sharing_of(session.volume()).root.set(root);
  return root;
}

Status revive_shared(Volume& volume, Node node) {
  const Handle file(volume, node);
  const uint64_t number = file.inode->global_number.get();
  if (number == 0) return 0;
  const bool known = file.inode->keeping.get() == Inode::kForOthers;
  file.shadow->flags.set(Shadow::kShared | (known ? Shadow::kKnown : 0) |
                         (known || number != Inode::kMadeHere ? flags_without_rights(file) : 0));
  return known ? clear_annex(volume, file) : 0;
}

void revive_parent(Volume& volume, Node node) {
  const Handle file(volume, node);
  if (is_shared(file) && file.is_directory())
    file.shadow->parent.set(living_node(volume, InodeId{file.inode->device.get()}));
}

GlobalId global_id(const Volume& volume, Node node) {
  const Inode& inode = *Handle(volume, node).inode;
  const UnlockedRead unlocked;
  const bool made_here = inode.global_number.get() == Inode::kMadeHere;
  return {global_number(volume, id_of(node)),
          made_here ? inode.generation.get() ^ salt_of(volume) : inode.global_life.get()};
}

Node find_own(const Volume& volume, GlobalId id) {
  const Node node = living_node(volume, InodeId{id.number & (kSharedRootNumber - 1)});
  if (node == Node::kNone) return node;
  const Handle file(volume, node);
  return is_shared(file) && global_id(volume, node) == id && file.alive() ? node : Node::kNone;
}

std::vector<Node> list_kept(const Volume& volume) {
  std::vector<Node> nodes;
  constexpr uint64_t kInodesPerBlock = kBlockBytes / sizeof(Inode);
  for (uint32_t block = 0; block < volume.size_bytes() / kBlockBytes; ++block) {
    if ((volume.backing(block / kBlocksPerChunk).get() & kBacked) == 0 ||
        volume.block_class(block).get() != Class::kInode) {
      continue;
    }
    for (uint64_t index = 0; index < kInodesPerBlock; ++index) {
      const Node node = living_node(volume, InodeId{block * kInodesPerBlock + index});
      if (node == Node::kNone) continue;
      const Handle file(volume, node);
      if (is_known(file) || unlocked_get(file.inode->global_number) > Inode::kMadeHere) nodes.push_back(node);
    }
  }
  return nodes;
}

Result<Node> make_copy(Session& session, GlobalId id, uint8_t type) {
  Node made = Node::kNone;
  const Status status = until_done(session, [&] {
    Inode no_parent{};
    Handle parent{};
    parent.inode = &no_parent;
    Transaction transaction(session);
    const NewInode wanted{.mode = static_cast<mode_t>(DTTOIF(type)), .target = type == DT_LNK ? "?" : ""};
    const Result<Handle> file = stage_birth(transaction, {}, parent, wanted, 0);
    if (!file) return file.error();
    stage_copy(transaction, *file, id, Inode::kAlways);
    transaction.commit();
    made = file->node;
    return 0;
  });
  if (status != 0) return Error{status};
  return made;
}

Status make_known(Session& session, Node node) {
  return with_inode(session, node, [&](const Handle& file) {
    if (is_known(file)) return 0;
    if (const Status error = clear_annex(session.volume(), file)) return error;
    Transaction transaction(session);
    transaction.set(file.inode->keeping, Inode::kForOthers);
    transaction.set(file.shadow->flags, file.shadow->flags.get() | Shadow::kKnown);
    transaction.commit();
    return 0;
  });
}

Status set_rights(Session& session, Node node, uint32_t mask, uint32_t flags) {
  Volume& volume = session.volume();
  uint32_t added = 0;
  const Status status = with_inode(session, node, [&](const Handle& file) {
    const uint32_t before = file.shadow->flags.get();
    added = flags & mask & ~before;
    if ((added & Shadow::kLacksAttributes) != 0 && file.is_directory()) {
      if (const Status busy = try_lock(session, volume.header().tree_lock)) return busy;
      begin_change(volume.header().tree_lock);
    }
    file.shadow->flags.set((before & ~mask) | (flags & mask));
    if (added != 0) sharing_of(volume).recalls.fetch_add(1);
    return 0;
  });
  if (status == 0 && (added & Shadow::kLacksNameChanges) != 0)
    wait_for_name_changes(session, Handle(volume, node));
  return status;
}

Status mark_lost(Session& session, Node node) {
  if (const Status error = make_known(session, node)) return error;
  return with_inode(session, node, [&](const Handle& file) {
    Transaction transaction(session);
    if (!file.is_directory() && has_entry_here(session.volume(), file)) {
      transaction.add(file.inode->links, -int64_t{file.inode->elsewhere.get()});
      transaction.set(file.inode->elsewhere, 0);
    }
    transaction.set(file.shadow->flags, file.shadow->flags.get() | Shadow::kLost);
    transaction.commit();
    return 0;
  });
}

Result<bool> watch_if_open(Session& session, Node node) {
  bool is_open = false;
  const Status status = with_inode(session, node, [&](const Handle& file) {
    is_open = file.shadow->opens.get() != 0;
    const uint32_t others = file.shadow->flags.get() & ~Shadow::kWatched;
    file.shadow->flags.set(others | (is_open ? Shadow::kWatched : 0));
    return 0;
  });
  if (status != 0) return Error{status};
  return is_open;
}

bool may_have_ended(Session& session, Node node) {
  return with_inode(session, node, [&](const Handle& file) {
           const bool nameless = file.inode->links.get() == 0 || has_any(file, Shadow::kWatched);
           return nameless && is_known(file) && file.shadow->opens.get() == 0 ? 0 : EBUSY;
         }) == 0;
}

bool is_in_use(Session& session, Node node) {
  return with_inode(session, node, [&](const Handle& file) {
           return file.shadow->opens.get() != 0 || has_entry_here(session.volume(), file) ? EBUSY : 0;
         }) == EBUSY;
}

Status discard(Session& session, Node node, bool even_if_known) {
  const Volume& volume = session.volume();
  return with_inode(session, node, [&](const Handle& file) {
    if (file.shadow->opens.get() != 0 || has_entry_here(volume, file) || (is_known(file) && !even_if_known))
      return EBUSY;
    if (file.is_directory()) {
      if (const Status error = hold_empty(session, file)) return error == ENOTEMPTY ? EBUSY : error;
    }
    begin_change(file.shadow->lock);
    Transaction transaction(session);
    if (const Offset name = file.shadow->entry.get(); name != Offset::kNone)
      transaction.retire(name, entry_class(volume.at<Entry>(name).length));
    transaction.set(file.inode->links, 0);
    stage_death(transaction, file);
    transaction.commit();
    return 0;
  });
}

Status read_attributes(Session& session, Node node, LeasedAttributes& attributes) {
  return with_inode(session, node, [&](const Handle& file) {
    const Inode& inode = *file.inode;
    attributes = {.mode = inode.mode.get(),
                  .links = inode.links.get(),
                  .uid = inode.uid.get(),
                  .gid = inode.gid.get(),
                  .device = inode.device.get(),
                  .accessed = inode.accessed.get(),
                  .born = inode.born.get(),
                  .times = {inode.modified.get(), inode.changed.get()},
                  .parent = file.shadow->parent.get(),
                  .target = std::string(target_of(session.volume(), inode)),
                  .xattrs = std::string(xattrs_of(session.volume(), inode))};
    return 0;
  });
}

Status put_attributes(Session& session, Node node, const LeasedAttributes& attributes) {
  Volume& volume = session.volume();
  return with_inode(session, node, [&](const Handle& file) {
    Inode& inode = *file.inode;
    if (((inode.mode.get() ^ attributes.mode) & S_IFMT) != 0 || attributes.xattrs.size() > kMaxXattrBytes ||
        attributes.target.size() >= kMaxPathBytes || attributes.target.empty() == S_ISLNK(attributes.mode)) {
      return EIO;
    }
    Transaction transaction(session);
    if (xattrs_of(volume, inode) != attributes.xattrs) {
      if (const Status error = stage_blob(transaction, inode.xattrs, attributes.xattrs)) return error;
    }
    if (target_of(volume, inode) != attributes.target) {
      if (const Status error = stage_blob(transaction, inode.data, attributes.target)) return error;
      transaction.set(inode.size, attributes.target.size());
    }
    begin_change(file.shadow->lock);
    transaction.set(inode.mode, attributes.mode & (S_IFMT | 07777));
    transaction.set(inode.uid, attributes.uid);
    transaction.set(inode.gid, attributes.gid);
    transaction.set(inode.accessed, attributes.accessed);
    transaction.set(inode.born, attributes.born);
    stage_place(transaction, file, attributes);
    put_times(volume, file, attributes.times);
    transaction.commit();
    return 0;
  });
}

Status put_summary(Session& session, Node directory, Times times, std::optional<uint32_t> subdirectories) {
  return with_inode(session, directory, [&](const Handle& file) {
    begin_change(file.shadow->lock);
    put_times(session.volume(), file, times);
    if (!subdirectories) return 0;
    Transaction transaction(session);
    const int64_t here = int64_t{file.inode->links.get()} - 2;
    transaction.set(file.inode->elsewhere,
                    static_cast<int32_t>(std::max<int64_t>(0, *subdirectories - here)));
    transaction.commit();
    return 0;
  });
}

}  // namespace headpond::fs
