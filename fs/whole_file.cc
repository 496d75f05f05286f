#include "fs/whole_file.h"

#include "fs/cooling.h"
#include "fs/entry.h"
#include "fs/extents.h"
#include "fs/os.h"
#include "fs/shared_contents.h"

namespace headpond::fs {
namespace {

static_assert(kMaxWholeFileBytes == level_bytes(1));

// Requires the file's lock.
Status copy_out(Session& session, const Credentials& who, const Handle& file, std::span<char> buffer,
                uint64_t& size) {
  const Volume& volume = session.volume();
  if (const Status wanted = need_attributes(session, file)) return wanted;
  if (!permits(who, *file.inode, R_OK)) return EACCES;
  if (!S_ISREG(file.inode->mode.get())) return file.is_directory() ? EISDIR : kSpecialFile;
  size = file.inode->size.get();
  const uint64_t end = std::min(size, buffer.size());
  if (end > kMaxWholeFileBytes) return EFBIG;
  if (const Status wanted = involves_others(session, file) ? need_bytes(session, file, 0, end) : 0)
    return wanted;
  for (uint64_t at = 0; at < end;) {
    const Span span = find_span(volume, *file.inode, at);
    const uint64_t length = std::min(span.end, end) - at;
    if (span.extent.kind() == Extent::kSpilled) {
      const View view = find_view(volume, span.storage_at(at));
      if (view.bytes == nullptr) return want_spilled(session, SpillVerb::kShow, file, at, end);
      const UnlockedRead unlocked;  // Until the view is asked.
      std::memcpy(&buffer[at], view.bytes, std::min(length, view.length));
      if (view.valid()) at += std::min(length, view.length);
      continue;
    }
    if (can_spill(volume) && span.extent.is_run()) note_read(volume, span.extent);
    span.extent.has_bytes() ? std::memcpy(&buffer[at], volume.data(span.storage_at(at)), length)
                            : std::memset(&buffer[at], 0, length);
    at += length;
  }
  touch_accessed(volume, *file.inode);
  count(session.slot().reads);
  count(session.slot().bytes_read, end);
  return 0;
}

// A hole if there is no room.
Extent store_piece(Transaction& transaction, std::string_view bytes, uint64_t& allocated) {
  const Extent piece = allocate_blob(transaction, bytes.size());
  if (piece.is_zero()) return piece;
  Volume& volume = transaction.volume();
  volume.media().copy(volume.data(piece.offset()), bytes.data(), bytes.size());
  allocated += bytes_of(piece.storage());
  return piece;
}

// One piece if that wastes less than a block, and otherwise a node of blocks.
Extent store_contents(Transaction& transaction, std::string_view bytes, uint64_t& allocated) {
  if (bytes.size() <= kBlockBytes || bytes.size() > kMaxWholeFileBytes - kBlockBytes)
    return store_piece(transaction, bytes, allocated);
  Volume& volume = transaction.volume();
  const Offset offset = transaction.allocate(Class::kTreeNode);
  if (offset == Offset::kNone) return kHoleExtent;
  TreeNode& node = volume.at<TreeNode>(offset);
  for (Shared<Extent>& child : node.children) {
    child.set(kHoleExtent);
    if (bytes.empty()) continue;
    const Offset block = transaction.allocate(run_class(0));
    if (block == Offset::kNone) return kHoleExtent;
    const size_t length = std::min(bytes.size(), kBlockBytes);
    volume.media().copy(volume.data(block), bytes.data(), length);
    bytes.remove_prefix(length);
    child.set({Extent::kLocal, 0, block});
    allocated += kBlockBytes;
  }
  volume.media().flush(node);
  return {Extent::kTree, 1, offset};
}

// The inode gets its link only with its name: one that has links and bytes but no name would count as lost.
Result<Handle> stage_file(Transaction& transaction, const Credentials& who, const Handle& directory,
                          mode_t mode, std::string_view bytes, Time now) {
  const Result<Handle> file =
      stage_birth(transaction, who, directory, {.mode = S_IFREG | mode, .nameless = !bytes.empty()}, now);
  if (!file || bytes.empty()) return file;
  uint64_t allocated = 0;
  const Extent root = store_contents(transaction, bytes, allocated);
  if (root.is_zero()) return Error{ENOSPC};
  Inode& inode = *file->inode;
  inode.data.set(root);
  inode.allocated.set(allocated);
  inode.size.set(bytes.size());
  transaction.volume().media().flush(inode);
  transaction.set(inode.links, 1);
  return file;
}

Status put_at(Session& session, const Credentials& who, const Leaf& leaf, mode_t mode,
              std::string_view bytes) {
  LockedName name;
  if (const Status error = lock_leaf(session, leaf, name, Need::kWrite)) return error;
  Handle old{};
  if (name.exists()) {
    old = name.target(session.volume());
    if (const Status busy = try_lock(session, old.shadow->lock)) return busy;
    if (const Status wanted = need_to_unname(session, old)) return wanted;
    if (const Status error = may_remove(session.volume(), who, leaf.directory, old, false)) return error;
  } else if (const Status error = prepare_create(session, who, name, S_IFREG)) {
    return error;
  }

  const Time now = os::now();
  Transaction transaction(session);
  const Result<Handle> file = stage_file(transaction, who, leaf.directory, mode, bytes, now);
  if (!file) return file.error();
  if (const Result<Offset> entry = stage_name(transaction, name, *file); !entry) return entry.error();
  if (name.exists()) stage_unlink(transaction, name, old, now);
  touch_directory(session.volume(), *leaf.directory.inode, now);
  transaction.commit({.operation = Operation::kCreate,
                      .node = file->node,
                      .directory = leaf.directory.node,
                      .name = leaf.name,
                      .length = bytes.size()});
  count(session.slot().bytes_written, bytes.size());
  return 0;
}

}  // namespace

Result<uint64_t> get_file(Session& session, const Credentials& who, Path& path, std::span<char> buffer) {
  uint64_t size = 0;
  // A file that is gone by the time that we have its lock may have been replaced.
  for (Node gone = Node::kNone;;) {
    const Result<Node> node = resolve(session, who, path, Follow::kYes);
    if (!node || *node == gone) return Error{node ? ENOENT : node.error()};
    const Status status = with_inode(
        session, *node, [&](const Handle& file) { return copy_out(session, who, file, buffer, size); });
    if (status == 0) return size;
    if (status != ENOENT) return Error{status};
    gone = *node;
  }
}

Status put_file(Session& session, const Credentials& who, Path& path, mode_t mode, std::string_view bytes) {
  if (bytes.size() > kMaxWholeFileBytes) return EFBIG;
  Leaf leaf;
  if (const Status error = walk_to_leaf(session, who, path, leaf)) return error;
  if (leaf.kind != Leaf::kName || leaf.slash) return EISDIR;
  return until_done(session, [&] { return put_at(session, who, leaf, mode & 07777, bytes); });
}

}  // namespace headpond::fs
