#include "fs/path_cache.h"

#include <sys/mman.h>

#include "fs/format.h"
#include "fs/os.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace headpond::fs {
namespace {

constexpr uint64_t kOff = 1;

constexpr uint64_t address_of(uint64_t table) { return round_down(table, kBlockBytes); }
constexpr uint64_t size_of(uint64_t table) { return uint64_t{1} << table % kBlockBytes; }

Result<uint64_t> make_table(uint64_t wanted_bytes) {
  const uint64_t bytes = std::bit_ceil(std::max(wanted_bytes, kBlockBytes));
  const long address =
      os::call(SYS_mmap, 0L, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);
  if (address < 0) return Error{static_cast<Status>(-address)};
  os::call(SYS_madvise, address, bytes, MADV_HUGEPAGE);
  return address + std::countr_zero(bytes);
}

}  // namespace

Node PathCache::Place::recall() const {
  for (const Item& item : items_) {
    const Node directory = item.directory.get();
    if ((item.seal.get() ^ raw(directory)) == check_) return directory;
  }
  return Node::kNone;
}

void PathCache::Place::remember(Node directory) const {
  if (items_.empty()) return;
  const auto usable = std::ranges::find_if(items_, [this](const Item& item) {
    const Node held = item.directory.get();
    return held == Node::kNone || (item.seal.get() ^ raw(held)) == check_;
  });
  Item& item = usable != items_.end() ? *usable : items_[check_ % kItems];
  item.directory.set(directory);
  item.seal.set(check_ ^ raw(directory));
}

PathCache::Place PathCache::find(const WalkMemory::Key& key, uint64_t seed) const {
  Place place;
  const uint64_t table = table_.get();
  if (address_of(table) == 0) return place;
  const uint64_t terms[] = {raw(key.start), key.tree_version, key.walker};
  const XXH128_hash_t hash = XXH3_128bits_withSeed(key.text.data(), key.text.size(),
                                                   XXH3_64bits_withSeed(terms, sizeof(terms), seed));
  static_assert(Place::kItems * sizeof(Place::Item) == kLineBytes);
  const uint64_t line = address_of(table) + round_down(hash.low64 & (size_of(table) - 1), kLineBytes);
  place.items_ = {reinterpret_cast<Place::Item*>(line), Place::kItems};
  place.check_ = hash.high64;
  return place;
}

uint64_t PathCache::swap_table(uint64_t table) {
  uint64_t old = table_.get();
  while (!table_.replace(old, table)) old = table_.get();
  return old;
}

Status PathCache::resize(size_t directories) {
  if (directories > kMaxDirectories) return EINVAL;
  const Result<uint64_t> table = directories == 0 ? kOff : make_table(directories * sizeof(Place::Item));
  if (!table) return table.error();
  // Another thread may still be looking at the old one, so only its memory goes, and not its addresses.
  const uint64_t old = swap_table(*table);
  if (address_of(old) != 0) os::call(SYS_madvise, address_of(old), size_of(old), MADV_DONTNEED);
  return 0;
}

void PathCache::start_by_default() {
  if (table_.get() != 0) return;
  const Result<uint64_t> table = make_table(kDefaultDirectories * sizeof(Place::Item));
  if (table && !table_.replace(0, *table)) os::call(SYS_munmap, address_of(*table), size_of(*table));
}

void PathCache::discard() {
  const uint64_t old = swap_table(0);
  if (address_of(old) != 0) os::call(SYS_munmap, address_of(old), size_of(old));
}

}  // namespace headpond::fs
