// A file's tree of extents. Every step leaves a valid tree, and no node moves while the file grows, so a
// reader or a writer that has its range walks it without the lock. Functions that change it require the
// inode's lock.
#pragma once

#include "fs/inode.h"

namespace headpond::fs {

// The leaf or the hole that covers an offset.
struct Span {
  Extent extent;
  uint64_t start;
  uint64_t end;
  Shared<Extent>* link;  // Null past what the root covers.

  Offset storage_at(uint64_t offset) const { return extent.offset() + (offset - start); }
};

// `valid` is asked before each node is entered. If it says no, the result is a hole that must not be
// believed.
template <typename Valid>
Span find_span(const Volume& volume, Inode& inode, uint64_t offset, Valid valid) {
  constexpr uint64_t kEnd = kMaxFileBytes + 1;
  Shared<Extent>* link = &inode.data;
  Extent extent = link->get();
  if (extent.is_zero()) return {extent, 0, kEnd, link};
  uint64_t bytes =
      extent.kind() == Extent::kInline ? bytes_of(extent.storage()) : level_bytes(extent.level());
  if (offset >= bytes) return {kHoleExtent, bytes, kEnd, nullptr};
  while (extent.kind() == Extent::kTree) {
    if (!valid()) return {kHoleExtent, 0, kEnd, nullptr};
    bytes /= kFanOut;
    link = &volume.at<TreeNode>(extent.offset()).children[offset >> std::countr_zero(bytes) & (kFanOut - 1)];
    extent = link->get();
  }
  const uint64_t start = offset & ~(bytes - 1);
  return {extent, start, start + bytes, link};
}

inline Span find_span(const Volume& volume, Inode& inode, uint64_t offset) {
  return find_span(volume, inode, offset, [] { return true; });
}

// Puts one unwritten extent in the hole at `offset`: the largest aligned run that fits, that can be had, and
// that is no longer than `wanted_bytes` (but at least a block). The file must not be inline. A reserved
// extent counts as a hole, and may only be turned into one.
Status fill_hole(Session& session, Inode& inode, uint64_t offset, uint64_t wanted_bytes);

// Moves the bytes of an inline or empty file to one piece of at least `bytes`, at most a block.
Status regrow(Session& session, const Handle& file, uint64_t bytes);

// Moves an inline file to a block.
inline Status leave_inline(Session& session, const Handle& file) {
  return file.inode->data.get().kind() == Extent::kInline ? regrow(session, file, kBlockBytes) : 0;
}

// Puts a node of its eight parts in the place of a leaf that is longer than a block.
Status split_leaf(Session& session, Shared<Extent>& link);

// Writes zeros over what is stored in a range. It passes over a spilled extent that reaches out of the range:
// see isolate().
void zero_range(Volume& volume, Inode& inode, uint64_t first, uint64_t end);

// Frees the storage in a range of whole blocks. Requires that the file is drained, marked as changing and not
// pinned. Where an extent cannot be split for lack of room it stays, with zeros in the range.
void free_range(Session& session, Inode& inode, uint64_t first, uint64_t end);

// Copies each eight neighbouring local extents into one, up to 256 KiB, as far as there is room.
// Requires that the file is drained, marked as changing and not mapped.
void gather_extents(Session& session, Inode& inode);

// Frees the tree of an inode that nothing reaches.
void destroy_extents(Session& session, Inode& inode);

}  // namespace headpond::fs
