#include "fs/index.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace headpond::fs {
namespace {

constexpr unsigned kEntryBits = 37;  // Enough for the lines of the largest pool.
constexpr unsigned kTagBits = 32;
constexpr uint64_t kEntryMask = (uint64_t{1} << kEntryBits) - 1;
constexpr unsigned kLinks = 1 << Branch::kBits;
constexpr unsigned kMaxDepth = 60;

constexpr Offset entry_of(uint64_t item) { return Offset{(item & kEntryMask) * kLineBytes}; }
constexpr uint32_t tag_of(uint64_t hash) { return hash >> (64 - kTagBits); }
constexpr bool is_branch(uint32_t link) { return (link & 1) != 0; }
constexpr Line line_of(uint32_t link) { return Line{link >> 1}; }
constexpr unsigned link_index(uint64_t hash, unsigned depth) { return hash >> (64 - depth) & (kLinks - 1); }

// In a directory that has died this may wander through others' branches, but it always ends on a bucket or on
// nothing. False for nothing.
[[gnu::always_inline]] inline bool descend(const Volume& volume, const Handle& directory, uint64_t hash,
                                           BucketSpot& spot) {
  Shared<uint32_t>* link = &directory.shadow->index;
  uint32_t value = link->get();
  unsigned depth = 0;
  while (is_branch(value) && depth < kMaxDepth) {
    depth += Branch::kBits;
    link = &volume.at<Branch>(line_of(value)).links[link_index(hash, depth)];
    value = link->get();
  }
  spot = {&volume.at<Bucket>(line_of(value)), link, value, depth};
  __builtin_prefetch(&spot.bucket->lock);
  __builtin_prefetch(&spot.bucket->items[Bucket::kItems - 1]);
  return value != 0 && !is_branch(value);
}

// Finds the bucket, and starts a read of it. False if the directory is gone.
[[gnu::always_inline]] inline bool begin_read(Session& session, const Handle& directory, uint64_t hash,
                                              BucketSpot& spot, ReadCheck& check) {
  do {
    if (!descend(session.volume(), directory, hash, spot)) return false;
    check = ReadCheck(session, spot.bucket->lock);
  } while (spot.link->get() != spot.link_value);
  return directory.alive();
}

// Fetches the inode nearest to the entry that has the item's low bits. Not inlined, GCC would drop it as
// useless.
[[gnu::always_inline]] inline void prefetch_inode(const Volume& volume, uint64_t item) {
  const uint64_t near = raw(inode_at(entry_of(item)));
  const InodeId guess{near +
                      (static_cast<int64_t>((item & ~kEntryMask) - (near << kEntryBits)) >> kEntryBits)};
  const uintptr_t base = reinterpret_cast<uintptr_t>(volume.pool_base());
  __builtin_prefetch(reinterpret_cast<void*>(base + raw(offset_of(guess))));
  __builtin_prefetch(reinterpret_cast<void*>(base + raw(offset_of(guess)) + kLineBytes));
  __builtin_prefetch(
      reinterpret_cast<void*>(base + raw(volume.layout().shadows) + raw(guess) * sizeof(Shadow)));
}

// The index of the name's item, or Bucket::kItems.
[[gnu::always_inline]] inline unsigned find_item(const Volume& volume, const Bucket& bucket, uint64_t hash,
                                                 std::string_view name, Offset& entry) {
  unsigned matches = 0;  // Without a branch for each, which would be mispredicted.
#pragma GCC unroll 16
  for (unsigned index = 0; index < Bucket::kItems; ++index)
    matches |= (bucket.tags[index].get() == tag_of(hash) ? 1U : 0U) << index;
  for (; matches != 0; matches &= matches - 1) {
    const unsigned index = std::countr_zero(matches);
    const uint64_t item = bucket.items[index].get();
    if (item == 0) continue;
    prefetch_inode(volume, item);
    entry = entry_of(item);
    if (volume.at<Entry>(entry).name() == name) return index;
  }
  return Bucket::kItems;
}

// The links that share the spot's bucket.
std::span<Shared<uint32_t>> group_of(const BucketSpot& spot, uint64_t hash) {
  if (spot.depth == 0) return {spot.link, 1};
  const unsigned index = link_index(hash, spot.depth);
  Shared<uint32_t>* links = spot.link - index;
  unsigned size = 1;
  while (size < kLinks && links[index ^ size].get() == spot.link_value) size *= 2;
  return {links + round_down(index, size), size};
}

// An empty bucket, locked. Whoever else has its lock followed a stale link, and lets go at once.
Result<uint32_t> new_bucket(Transaction& transaction) {
  const Offset offset = transaction.allocate(Class::kBucket);
  if (offset == Offset::kNone) return Error{ENOSPC};
  Bucket& bucket = transaction.volume().at<Bucket>(offset);
  lock(transaction.session(), bucket.lock);
  begin_change(bucket.lock);
  for (Shared<uint64_t>& item : bucket.items) item.set(0);
  return raw(transaction.volume().line_at(offset)) << 1;
}

// Puts a branch above a bucket that has only one link.
Status deepen(Transaction& transaction, const BucketSpot& spot) {
  const Offset offset = spot.depth < kMaxDepth ? transaction.allocate(Class::kBranch) : Offset::kNone;
  if (offset == Offset::kNone) return ENOSPC;
  for (Shared<uint32_t>& link : transaction.volume().at<Branch>(offset).links) link.set(spot.link_value);
  transaction.set(*spot.link, raw(transaction.volume().line_at(offset)) << 1 | 1);
  return 0;
}

// Gives the upper half of a bucket's links, and their items, to a new bucket.
Status halve(Transaction& transaction, const BucketSpot& spot, std::span<Shared<uint32_t>> group) {
  const Volume& volume = transaction.volume();
  const Result<uint32_t> upper = new_bucket(transaction);
  if (!upper) return upper.error();
  const unsigned bit = spot.depth - std::countr_zero(group.size());  // From the top of the hash.
  Bucket& from = *spot.bucket;
  Bucket& to = volume.at<Bucket>(line_of(*upper));
  for (unsigned index = 0; index < Bucket::kItems; ++index) {
    const uint64_t item = from.items[index].get();
    const uint32_t tag = from.tags[index].get();
    const uint64_t hash = bit < kTagBits ? uint64_t{tag} << (64 - kTagBits)
                                         : hash_name(volume, volume.at<Entry>(entry_of(item)).name());
    if ((hash >> (63 - bit) & 1) == 0) continue;
    to.tags[index].set(tag);
    to.items[index].set(item);
    transaction.set(from.items[index], 0);
  }
  for (Shared<uint32_t>& link : group.last(group.size() / 2)) transaction.set(link, *upper);
  return 0;
}

// Frees all that hangs from the first of `links`, and clears every one of them that is the same.
void destroy_first(Session& session, std::span<Shared<uint32_t>> links) {
  const uint32_t value = links[0].get();
  if (value == 0) return;
  if (is_branch(value)) {
    const std::span below(session.volume().at<Branch>(line_of(value)).links);
    for (unsigned index = 0; index < kLinks; ++index) destroy_first(session, below.subspan(index));
  }
  Transaction transaction(session);
  for (Shared<uint32_t>& link : links) {
    if (link.get() == value) transaction.set(link, 0);
  }
  transaction.retire(line_of(value), is_branch(value) ? Class::kBranch : Class::kBucket);
  transaction.commit();
}

}  // namespace

[[gnu::flatten]] uint64_t hash_name(const Volume& volume, std::string_view name) {
  return XXH3_64bits_withSeed(name.data(), name.size(), volume.header().hash_seed);
}

Result<Found> lookup(Session& session, const Handle& directory, std::string_view name) {
  const Volume& volume = session.volume();
  const uint64_t hash = hash_name(volume, name);
  for (;;) {
    BucketSpot spot;
    ReadCheck check;
    if (!begin_read(session, directory, hash, spot, check)) return Error{ENOENT};
    const UnlockedRead unlocked;  // Until `check` is asked.
    Offset offset = Offset::kNone;
    if (find_item(volume, *spot.bucket, hash, name, offset) == Bucket::kItems) {
      if (check.valid()) return Error{ENOENT};
      continue;
    }
    const Entry& entry = volume.at<Entry>(offset);
    const InodeId id = entry.inode.get();
    const uint8_t type = entry.type;
    if (!check.valid()) continue;  // Before the id is followed: it could be anything.
    const Node node = make_node(id, volume.shadow(id).generation.get());
    if (check.valid()) return Found{node, offset, type};
  }
}

void LockedName::aim(const Volume& volume, const Handle& directory, std::string_view name) {
  directory_ = directory;
  name_ = name;
  hash_ = hash_name(volume, name);
  exists_ = descend(volume, directory, hash_, spot_);
}

Status LockedName::acquire(Session& session) {
  const Volume& volume = session.volume();
  const Handle& directory = directory_;
  if (name_.size() > kMaxNameBytes) return overlong_name(directory);
  if (!exists_) return ENOENT;
  if (const Status busy = try_lock(session, spot_.bucket->lock)) return busy;
  if (spot_.link->get() != spot_.link_value) return kBusy;
  // A remover takes the drain and then looks at each bucket's lock; we did the reverse, so one sees the
  // other.
  if (directory.shadow->drain.held()) {
    session.obstacle() = &directory.shadow->drain;
    return kBusy;
  }
  if (unlocked_get(directory.inode->links) == 0 || !directory.alive()) return ENOENT;
  Offset unused;
  item_ = find_item(volume, *spot_.bucket, hash_, name_, unused);
  exists_ = item_ != Bucket::kItems;
  return 0;
}

Offset LockedName::entry() const { return entry_of(spot_.bucket->items[item_].get()); }

Handle LockedName::target(const Volume& volume) const {
  const InodeId id = volume.at<Entry>(entry()).inode.get();
  return {volume, make_node(id, volume.shadow(id).generation.get())};
}

Status LockedName::make_room(Session& session) {
  unsigned free = 1U << Bucket::kItems;
#pragma GCC unroll 16
  for (unsigned index = 0; index < Bucket::kItems; ++index)
    free |= (spot_.bucket->items[index].get() == 0 ? 1U : 0U) << index;
  item_ = std::countr_zero(free);
  if (item_ != Bucket::kItems) return 0;
  Transaction transaction(session);
  const std::span group = group_of(spot_, hash_);
  if (const Status error =
          group.size() == 1 ? deepen(transaction, spot_) : halve(transaction, spot_, group)) {
    return error;
  }
  begin_change(spot_.bucket->lock);
  transaction.commit();
  return kBusy;
}

void LockedName::stage_set(Transaction& transaction, Offset entry, InodeId inode) {
  begin_change(spot_.bucket->lock);
  transaction.set(spot_.bucket->tags[item_], tag_of(hash_));
  transaction.set(spot_.bucket->items[item_], raw(inode) << kEntryBits | raw(entry) / kLineBytes);
}

void LockedName::stage_remove(Transaction& transaction) {
  begin_change(spot_.bucket->lock);
  transaction.set(spot_.bucket->items[item_], 0);
}

Status view_bucket(Session& session, const Handle& directory, uint64_t hash, BucketView& view) {
  BucketSpot spot;
  if (!begin_read(session, directory, hash, spot, view.check)) return ENOENT;
  const unsigned shared_bits = spot.depth - std::countr_zero(group_of(spot, hash).size());
  view.last_hash = hash | ~uint64_t{0} >> shared_bits;
  view.lock = &spot.bucket->lock;
  view.count = 0;
  for (const Shared<uint64_t>& item : spot.bucket->items) {
    if (const uint64_t value = item.get()) view.entries[view.count++] = entry_of(value);
  }
  return 0;
}

Status hold_empty(Session& session, const Handle& directory) {
  if (const Status busy = try_lock(session, directory.shadow->drain)) return busy;
  BucketView view;
  for (uint64_t hash = 0;; hash = view.last_hash + 1) {
    if (const Status error = view_bucket(session, directory, hash, view)) return error;
    if (view.count != 0 && view.check.valid()) return ENOTEMPTY;
    if (view.lock->held() || !view.check.valid()) {
      session.obstacle() = view.lock;
      return kBusy;
    }
    if (view.last_hash == UINT64_MAX) return 0;
  }
}

Status create_index(Transaction& transaction, Shadow& shadow) {
  const Result<uint32_t> link = new_bucket(transaction);
  if (link) transaction.set(shadow.index, *link);
  return link.error();
}

void destroy_index(Session& session, Shadow& shadow) { destroy_first(session, {&shadow.index, 1}); }

}  // namespace headpond::fs
