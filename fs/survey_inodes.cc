// The part of a survey that checks each living inode and marks its storage.
#include <sys/stat.h>

#include "fs/parallel.h"
#include "fs/segment.h"
#include "fs/spill_file.h"
#include "fs/survey.h"
#include "fs/xattr_list.h"

namespace headpond::fs {
namespace {

constexpr int kAnyLevel = -1;

bool has_possible_shape(Extent extent, int level) {
  if (level != kAnyLevel &&
      (extent.level() != static_cast<unsigned>(level) || extent.kind() == Extent::kInline)) {
    return false;
  }
  switch (extent.kind()) {
    case Extent::kTree: return extent.level() >= 1 && extent.level() <= kMaxTreeLevel;
    case Extent::kInline: return extent.level() <= raw(Class::kTiny2048) - raw(Class::kTiny64);
    case Extent::kLocal:
    case Extent::kUnwritten: return extent.level() <= kMaxRunLevel;
    case Extent::kSpilled:
    case Extent::kReserved:
      return extent.level() <= kMaxRunLevel && extent.offset() != Offset::kNone &&
             raw(extent.offset()) % kBlockBytes == 0 && Place::of(extent).end < kMaxSpillBytes;
    default: return false;
  }
}

}  // namespace

// False if it is not storage of that class, or is already in use.
bool Survey::mark(Offset offset, Class of) {
  const uint64_t block = raw(offset) / kBlockBytes;
  if (of < Class::kRun0) {
    const uint64_t bit = object_bit(offset, of);
    return is_object(offset, of) && (used_objects_[slab_numbers_[block] - 1].fetch_or(bit) & bit) == 0;
  }
  if (block >= block_count_ || raw(offset) % bytes_of(of) != 0) return false;
  const uint64_t blocks = bytes_of(of) / kBlockBytes;
  const uint64_t bits = blocks >= 64 ? ~uint64_t{0} : ((uint64_t{1} << blocks) - 1) << block % 64;
  const std::span words(&used_blocks_[block / 64], (blocks + 63) / 64);
  // Looking first keeps a bad extent from taking the rest of its run away from good ones.
  return std::ranges::all_of(words, [&](const auto& word) { return (word.get() & bits) == 0; }) &&
         std::ranges::all_of(words, [&](auto& word) { return (word.fetch_or(bits) & bits) == 0; });
}

bool Survey::mark_blob(Extent blob, uint64_t max_bytes) {
  return blob.has_bytes() && has_possible_shape(blob, kAnyLevel) && bytes_of(blob.storage()) <= max_bytes &&
         mark(blob.offset(), blob.storage());
}

// Returns the bytes in its leaves. Each node is marked before it is entered, so none is entered twice.
uint64_t Survey::check_tree(InodeId id, Shared<Extent>& link, int level) {
  const Extent extent = link.get();
  if (extent.is_zero()) return 0;
  // With no sign of a spill file, such a kind is more likely damage than a feature bit that was lost.
  const bool spills = (at<Superblock>(Offset::kNone).added_features.get() & kSpillFeature) != 0 ||
                      at<SpillRecord>(kSpillRecordOffset).path[0] == '/';
  if (!has_possible_shape(extent, level) ||
      !(extent.is_cold() ? spills : mark(extent.offset(), extent.storage()))) {
    report(about(id) + " has an extent that is malformed, out of range or used twice", link, kHoleExtent);
    return 0;
  }
  if (extent.is_cold()) {
    const std::scoped_lock lock(results_);
    cold_leaves_.push_back({id, &link});
  }
  if (extent.kind() != Extent::kTree) return bytes_of(extent.storage());
  uint64_t bytes = 0;
  for (Shared<Extent>& child : at<TreeNode>(extent.offset()).children) {
    bytes += check_tree(id, child, static_cast<int>(extent.level()) - 1);
  }
  return bytes;
}

void Survey::check_contents(InodeId id) {
  Inode& own = inode(id);
  const uint64_t size = own.size.get();
  const Extent data = own.data.get();
  uint64_t allocated = 0;
  if (S_ISREG(own.mode.get())) {
    if (size > kMaxFileBytes)
      report(about(id) + " has an impossible size", own.size, own.allocated.get() & kMaxFileBytes);
    allocated = check_tree(id, own.data, kAnyLevel);
  } else if (S_ISLNK(own.mode.get())) {
    if (size == 0 || size >= kMaxPathBytes || !mark_blob(data, kBlockBytes) ||
        size > bytes_of(data.storage()) || std::memchr(&at<char>(data.offset()), 0, size) != nullptr) {
      report(about(id) + " is a symbolic link with a damaged target", own.mode, S_IFREG | 0600);
    }
  } else {
    if (size != 0) report(about(id) + " has a size, but is not a file", own.size, 0);
    if (!data.is_zero()) report(about(id) + " has data, but is not a file", own.data, kHoleExtent);
  }
  if (own.allocated.get() != allocated)
    report(about(id) + " miscounts its storage", own.allocated, allocated);
}

void Survey::check_inode(InodeId id) {
  Inode& own = inode(id);
  mark(offset_of(id), Class::kInode);
  const uint32_t mode = own.mode.get();
  if ((mode & ~(S_IFMT | 07777)) != 0)
    report(about(id) + " has an impossible mode", own.mode, mode & (S_IFMT | 07777));
  // A lost file counts as having the one name that it will be given.
  uint32_t links = S_ISDIR(mode) ? 2 + facts(id).subdirectories : std::max(facts(id).names, 1U);
  if (is_kept(id) && !S_ISDIR(mode)) links = facts(id).names + own.elsewhere.get();
  if (is_kept(id) && own.links.get() == 0 && S_ISDIR(mode) && !facts(id).has_children) links = 0;
  if (own.links.get() != links) report(about(id) + " miscounts its links", own.links, links);
  check_contents(id);
  const Extent xattrs = own.xattrs.get();
  if (!xattrs.is_zero() &&
      !(mark_blob(xattrs, kMaxXattrBytes) && for_each_xattr(pool_, xattrs, [](auto, auto) {}))) {
    report(about(id) + " has damaged extended attributes", own.xattrs, kHoleExtent);
  }
}

// An inode with no name is left from an unfinished create or an open file that was removed, unless it has
// contents and thinks that it has a name.
void Survey::check_inodes() {
  for (const uint32_t block : std::span(slabs_).first(inode_slab_count_)) {
    for (uint64_t within = 0; within < kBlockBytes; within += sizeof(Inode)) {
      const InodeId id = inode_at(Offset{block * kBlockBytes + within});
      if (facts(id).names != 0 || id == root_ || is_kept(id)) {
        inodes_.push_back(id);
      } else if (const Inode& own = inode(id);
                 facts(id).has_children ||
                 (own.links.get() != 0 && S_ISREG(own.mode.get()) && own.size.get() != 0)) {
        report(about(id) + " has contents, but has lost its name");
        lost_.push_back(id);
      }
    }
  }
  // Lost ones come last, so that storage which two claim stays with the one that has a name.
  inodes_.insert(inodes_.end(), lost_.begin(), lost_.end());
  in_parallel(inodes_.size(), mend_ ? SIZE_MAX : 4096, [this](size_t first, size_t end) {
    for (size_t index = first; index < end; ++index) check_inode(inodes_[index]);
  });
  check_cold_leaves();
}

void Survey::check_cold_leaves() {
  Shared<uint64_t>& features = at<Superblock>(Offset::kNone).added_features;
  if (!cold_leaves_.empty() && (features.get() & kSpillFeature) == 0)
    report("the pool has spilled data, and does not say so", features, features.get() | kSpillFeature);
  if (Shared<uint64_t>& lost_end = at<SpillRecord>(kSpillRecordOffset).lost_end;
      lost_end.get() % kBlockBytes != 0 || lost_end.get() >= kMaxSpillBytes) {
    report("the record of the spill file is malformed", lost_end, 0);
  }
  std::ranges::stable_sort(cold_leaves_, {}, [](const ColdLeaf& leaf) { return leaf.link->get().offset(); });
  uint64_t end = 0;
  for (const ColdLeaf& leaf : cold_leaves_) {
    const Place place = Place::of(leaf.link->get());
    if (place.first < end) {
      report(about(leaf.inode) + " has a place in the spill file that is used twice", *leaf.link,
             kHoleExtent);
    } else {
      end = place.end;
    }
  }
}

}  // namespace headpond::fs
