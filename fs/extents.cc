#include "fs/extents.h"

#include "fs/cooling.h"

namespace headpond::fs {
namespace {

// Puts a node at `link`, with child(n) as its children.
template <typename Child>
Status add_node(Session& session, Shared<Extent>& link, unsigned level, Child child) {
  Transaction transaction(session);
  const Offset offset = transaction.allocate(Class::kTreeNode);
  if (offset == Offset::kNone) return ENOSPC;
  TreeNode& node = session.volume().at<TreeNode>(offset);
  for (unsigned index = 0; index < kFanOut; ++index) node.children[index].set(child(index));
  session.volume().media().flush(node);
  transaction.set(link, Extent(Extent::kTree, level, offset));
  transaction.commit();
  return 0;
}

Status add_leaf(Session& session, Inode& inode, Shared<Extent>& link, unsigned level) {
  Transaction transaction(session);
  const Offset offset = transaction.allocate(run_class(level));
  if (offset == Offset::kNone) return ENOSPC;
  transaction.set(link, Extent(Extent::kUnwritten, level, offset));
  transaction.add(inode.allocated, level_bytes(level));
  transaction.commit();
  return 0;
}

// With no room in the pool it becomes a hole, so that other data can have its place in the spill file.
Status redeem(Session& session, Inode& inode, Shared<Extent>& link) {
  const Extent reserved = link.get();
  begin_change(session.volume().shadow(inode_at(session.volume().offset_of(&inode))).lock);
  Transaction transaction(session);
  const Offset run = transaction.allocate(reserved.storage());
  transaction.set(link,
                  run == Offset::kNone ? kHoleExtent : Extent(Extent::kUnwritten, reserved.level(), run));
  if (run == Offset::kNone) transaction.add(inode.allocated, -level_bytes(reserved.level()));
  transaction.retire(reserved);
  transaction.commit();
  return 0;
}

// The lowest level whose first extent reaches `offset`.
unsigned level_reaching(uint64_t offset) { return (std::bit_width(offset / kBlockBytes) + 2) / 3; }

class RangeFreer {
 public:
  RangeFreer(Session& session, Inode& inode, uint64_t first, uint64_t end, bool counted)
      : session_(session), inode_(inode), first_(first), end_(end), counted_(counted) {}

  void clear(Shared<Extent>& link, uint64_t start) {
    const Extent extent = link.get();
    if (extent.is_zero()) return;
    const uint64_t bytes = extent.kind() == Extent::kInline ? kBlockBytes : level_bytes(extent.level());
    if (start >= end_ || start + bytes <= first_) return;
    if (extent.kind() != Extent::kTree) {
      if (first_ <= start && start + bytes <= end_) return drop(link);
      if (split_leaf(session_, link) != 0) {
        return zero_range(session_.volume(), inode_, std::max(first_, start), std::min(end_, start + bytes));
      }
    }
    bool empty = true;
    for (Shared<Extent>& child : session_.volume().at<TreeNode>(link.get().offset()).children) {
      clear(child, start);
      empty = empty && child.get().is_zero();
      start += bytes / kFanOut;
    }
    if (empty) drop(link);
  }

 private:
  void drop(Shared<Extent>& link) {
    const Extent extent = link.get();
    Transaction transaction(session_);
    transaction.set(link, kHoleExtent);
    if (counted_ && extent.kind() != Extent::kTree)
      transaction.add(inode_.allocated, -bytes_of(extent.storage()));
    transaction.retire(extent);
    transaction.commit();
  }

  Session& session_;
  Inode& inode_;
  uint64_t first_;
  uint64_t end_;
  bool counted_;
};

void gather(Session& session, Shared<Extent>& link) {
  constexpr unsigned kMaxGatheredLevel = 2;
  Volume& volume = session.volume();
  const Extent tree = link.get();
  if (tree.kind() != Extent::kTree) return;
  const uint64_t step = level_bytes(tree.level() - 1);
  auto& children = volume.at<TreeNode>(tree.offset()).children;
  for (Shared<Extent>& child : children) gather(session, child);
  const auto is_local = [](const Shared<Extent>& child) { return child.get().kind() == Extent::kLocal; };
  if (tree.level() > kMaxGatheredLevel || !std::ranges::all_of(children, is_local)) return;

  Transaction transaction(session);
  const Offset run = transaction.allocate(run_class(tree.level()));
  if (run == Offset::kNone) return;
  for (unsigned index = 0; index < kFanOut; ++index) {
    volume.media().copy(volume.data(run + index * step), volume.data(children[index].get().offset()), step);
    transaction.retire(children[index].get());
  }
  transaction.retire(tree);
  transaction.set(link, Extent(Extent::kLocal, tree.level(), run));
  transaction.commit();
}

}  // namespace

Status fill_hole(Session& session, Inode& inode, uint64_t offset, uint64_t wanted_bytes) {
  offset = round_down(offset, kBlockBytes);
  unsigned level = kMaxRunLevel;
  while (level > 0 && (offset % level_bytes(level) != 0 || level_bytes(level) > wanted_bytes)) --level;
  const auto no_child = [](unsigned) { return kHoleExtent; };

  for (;;) {
    const Span hole = find_span(session.volume(), inode, offset);
    if (hole.extent.kind() == Extent::kReserved) return redeem(session, inode, *hole.link);
    Status error = 0;
    if (hole.link == nullptr) {
      const Extent root = inode.data.get();
      error = add_node(session, inode.data, root.level() + 1,
                       [root](unsigned index) { return index == 0 ? root : kHoleExtent; });
    } else {
      const unsigned hole_level = hole.link == &inode.data ? std::max(level, level_reaching(offset))
                                                           : level_reaching(hole.end - hole.start - 1);
      level = std::min(level, hole_level);
      if (level < hole_level) {
        error = add_node(session, *hole.link, hole_level, no_child);
      } else if (error = add_leaf(session, inode, *hole.link, level); error == 0 || level == 0) {
        return error;
      } else {
        --level;
        error = 0;
      }
    }
    if (error != 0) return error;
  }
}

Status regrow(Session& session, const Handle& file, uint64_t bytes) {
  Volume& volume = session.volume();
  Transaction transaction(session);
  const Extent old = file.inode->data.get();
  const Extent grown = allocate_blob(transaction, bytes);
  if (grown.is_zero()) return ENOSPC;
  const uint64_t needed = std::min(file.inode->size.get(), bytes_of(grown.storage()));
  const uint64_t kept = old.is_zero() ? 0 : std::min(needed, bytes_of(old.storage()));
  char* storage = volume.data(grown.offset());
  if (kept != 0) volume.media().copy(storage, volume.data(old.offset()), kept);
  if (kept != needed) volume.media().zero(storage + kept, needed - kept);
  transaction.set(file.inode->data, grown);
  transaction.set(file.inode->allocated, bytes_of(grown.storage()));
  if (!old.is_zero()) {
    transaction.retire(old);
    begin_change(file.shadow->lock);
  }
  transaction.commit();
  return 0;
}

Status split_leaf(Session& session, Shared<Extent>& link) {
  const Extent run = link.get();
  const Volume& volume = session.volume();
  if (can_spill(volume) && run.is_run()) note_change(volume, run);
  return add_node(session, link, run.level(), [&](unsigned index) {
    const Extent part(run.kind(), run.level() - 1, run.offset() + index * level_bytes(run.level() - 1));
    if (can_spill(volume) && run.is_run()) warmth_of(volume, part.offset()).set(Warmth::now());
    return part;
  });
}

void zero_range(Volume& volume, Inode& inode, uint64_t first, uint64_t end) {
  while (first < end) {
    const Span span = find_span(volume, inode, first);
    if (span.extent.has_bytes()) {
      if (can_spill(volume)) note_change(volume, span.extent);
      volume.media().zero(volume.data(span.storage_at(first)), std::min(end, span.end) - first);
    } else if (span.extent.kind() == Extent::kSpilled && first == span.start && end >= span.end) {
      span.link->set(span.extent.as(Extent::kReserved));
      volume.media().flush(*span.link);
    }
    first = span.end;
  }
}

void free_range(Session& session, Inode& inode, uint64_t first, uint64_t end) {
  RangeFreer(session, inode, first, end, true).clear(inode.data, 0);
}

void gather_extents(Session& session, Inode& inode) { gather(session, inode.data); }

void destroy_extents(Session& session, Inode& inode) {
  RangeFreer(session, inode, 0, UINT64_MAX, false).clear(inode.data, 0);
}

}  // namespace headpond::fs
