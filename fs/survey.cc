#include "fs/survey.h"

#include <dirent.h>
#include <libpmem.h>
#include <sys/stat.h>

#include "fs/parallel.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace headpond::fs {
namespace {

constexpr size_t kMaxProblemsKept = 100;
constexpr uint64_t kInodesPerBlock = kBlockBytes / sizeof(Inode);

template <typename T>
T* zeros(size_t count) {
  void* memory = std::calloc(count, sizeof(T));
  if (memory == nullptr) std::abort();
  return static_cast<T*>(memory);
}

bool has_known_type(mode_t mode) {
  return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ||
         S_ISCHR(mode) || S_ISBLK(mode);
}

std::string about(Offset entry) { return "the entry at byte " + std::to_string(raw(entry)); }

}  // namespace

void persist_mend(const void* address, size_t bytes) { pmem_persist(address, bytes); }

Survey::Survey(char* pool, bool mend)
    : pool_(pool),
      mend_(mend),
      block_count_(at<Superblock>(Offset::kNone).pool_bytes / kBlockBytes),
      classes_(class_table_offset(at<Superblock>(Offset::kNone).intent_count)),
      storage_(storage_offset(at<Superblock>(Offset::kNone).intent_count, block_count_ * kBlockBytes)),
      root_(at<Superblock>(Offset::kNone).root),
      used_blocks_(zeros<Shared<uint64_t>>(block_count_ / 64), &std::free),
      slab_numbers_(zeros<uint32_t>(block_count_), &std::free) {
  check_root();
  find_slabs();
  if (!is_inode(root_)) return;
  std::vector<HashedEntry> found = find_entries();
  drop_duplicates(found);
  count_names();
  for (const Offset entry : entries_) {
    if (at<Entry>(entry).type == DT_DIR) check_reach(at<Entry>(entry).inode.get());
  }
  check_inodes();
}

void Survey::report(std::string problem) {
  const std::scoped_lock lock(results_);
  if (++problem_count_ <= kMaxProblemsKept) problems_.push_back(std::move(problem));
}

bool Survey::is_object(Offset offset, Class of) const {
  const uint64_t block = raw(offset) / kBlockBytes;
  return block < block_count_ && slab_numbers_[block] != 0 && block_class(block).get() == of &&
         raw(offset) % bytes_of(of) == 0;
}

bool Survey::is_inode(InodeId id) const {
  return raw(id) < block_count_ * kInodesPerBlock && is_object(offset_of(id), Class::kInode);
}

Survey::Facts& Survey::facts(InodeId id) {
  return facts_[(slab_numbers_[raw(id) / kInodesPerBlock] - 1) * kInodesPerBlock + raw(id) % kInodesPerBlock];
}

void Survey::check_root() {
  Shared<Class>& of = block_class(raw(root_) / kInodesPerBlock);
  if (of.get() != Class::kInode)
    report("the root directory's block is not listed as inodes", of, Class::kInode);
  if (!S_ISDIR(inode(root_).mode.get()))
    report("the root is not a directory", inode(root_).mode, S_IFDIR | 0700);
}

void Survey::find_slabs() {
  std::vector<uint32_t> others;
  for (uint64_t block = 0; block < block_count_; ++block) {
    const Class of = block_class(block).get();
    const bool holds_tables = block * kBlockBytes < raw(storage_);
    if (of > Class::kTiny2048 || (holds_tables && of != Class::kNone)) {
      report("block " + std::to_string(block) + " has an impossible class", block_class(block), Class::kNone);
      if (!holds_tables) continue;
    } else if (of != Class::kNone) {
      (of == Class::kInode ? slabs_ : others).push_back(block);
    } else if (!holds_tables) {
      continue;
    }
    used_blocks_[block / 64].fetch_or(uint64_t{1} << block % 64);
  }
  inode_slab_count_ = slabs_.size();
  slabs_.insert(slabs_.end(), others.begin(), others.end());
  for (size_t index = 0; index < slabs_.size(); ++index) slab_numbers_[slabs_[index]] = index + 1;
  used_objects_ = std::vector<Shared<uint64_t>>(slabs_.size());
  facts_.resize(inode_slab_count_ * kInodesPerBlock);
}

const char* Survey::fault_of(Entry& entry, Class of) {
  if (entry.length == 0 || entry_class(entry.length) != of) return " has a name of an impossible length";
  const std::string_view name = entry.name();
  if (name == "." || name == ".." || name.find('/') != name.npos || name.find('\0') != name.npos) {
    return " has an impossible name";
  }
  if (!is_inode(entry.parent.get()) || !S_ISDIR(inode(entry.parent.get()).mode.get()))
    return " is in no directory";
  const InodeId id = entry.inode.get();
  return !is_inode(id) || id == root_ || !has_known_type(inode(id).mode.get()) ? " names no file" : nullptr;
}

std::vector<Survey::HashedEntry> Survey::find_entries() {
  std::vector<HashedEntry> found;
  in_parallel(slabs_.size(), mend_ ? SIZE_MAX : 256, [&](size_t first, size_t end) {
    std::vector<HashedEntry> own;
    for (const uint32_t block : std::span(slabs_).subspan(first, end - first)) {
      const Class of = block_class(block).get();
      for (uint64_t within = 0; is_entry(of) && within < kBlockBytes; within += bytes_of(of)) {
        const Offset offset{block * kBlockBytes + within};
        Entry& entry = at<Entry>(offset);
        if (entry.inode.get() == InodeId::kNone) continue;
        if (const char* fault = fault_of(entry, of)) {
          report(about(offset) + fault, entry.inode, InodeId::kNone);
          continue;
        }
        const auto type = static_cast<uint8_t>(IFTODT(inode(entry.inode.get()).mode.get()));
        if (entry.type != type) report(about(offset) + " has the wrong type", entry.type, type);
        if (entry.type != type) continue;
        own.push_back(
            {XXH3_64bits_withSeed(entry.name().data(), entry.length, raw(entry.parent.get())), offset});
        mark(offset, of);
      }
    }
    std::ranges::sort(own);
    const std::scoped_lock lock(results_);
    const auto added = found.insert(found.end(), own.begin(), own.end());
    std::inplace_merge(found.begin(), added, found.end());
  });
  return found;
}

// Leaves the rest in entries_, in the order in which they lie in the pool.
void Survey::drop_duplicates(std::vector<HashedEntry>& found) {
  for (size_t index = 1; index < found.size(); ++index) {
    Entry& entry = at<Entry>(found[index].offset);
    for (size_t other = index; other > 0 && found[other - 1].hash == found[index].hash; --other) {
      const Entry& earlier = at<Entry>(found[other - 1].offset);
      if (earlier.parent.get() != entry.parent.get() || earlier.name() != entry.name()) continue;
      report(about(found[index].offset) + " repeats a name in its directory", entry.inode, InodeId::kNone);
      break;
    }
  }
  entries_.reserve(found.size());
  for (size_t index = inode_slab_count_; index < slabs_.size(); ++index) {
    const Class of = block_class(slabs_[index]).get();
    for (uint64_t bits = used_objects_[index].get(); bits != 0; bits &= bits - 1) {
      const Offset offset{slabs_[index] * kBlockBytes + std::countr_zero(bits) * bytes_of(of)};
      if (at<Entry>(offset).inode.get() != InodeId::kNone) entries_.push_back(offset);
    }
  }
}

void Survey::count_names() {
  std::erase_if(entries_, [this](Offset offset) {
    Entry& entry = at<Entry>(offset);
    Facts& own = facts(entry.inode.get());
    if (entry.type == DT_DIR && own.names != 0) {
      report(about(offset) + " is a second name for a directory", entry.inode, InodeId::kNone);
      return true;
    }
    own.entry = offset;
    ++own.names;
    Facts& parent = facts(entry.parent.get());
    parent.has_children = true;
    parent.subdirectories += entry.type == DT_DIR ? 1 : 0;
    return false;
  });
}

// Follows parents up to the root, a lost directory, or one seen before. Meeting our own trail is a cycle.
void Survey::check_reach(InodeId directory) {
  if (directory == InodeId::kNone) return;
  const auto parent_of = [this](InodeId id) { return at<Entry>(facts(id).entry).parent.get(); };
  InodeId top = directory;
  for (; facts(top).names != 0 && facts(top).reach == Reach::kUnknown; top = parent_of(top)) {
    facts(top).reach = Reach::kBeingFollowed;
  }
  if (facts(top).reach == Reach::kBeingFollowed) {
    report(about(top) + " is a directory inside itself", at<Entry>(facts(top).entry).inode, InodeId::kNone);
  }
  for (InodeId id = directory; facts(id).reach == Reach::kBeingFollowed; id = parent_of(id)) {
    facts(id).reach = Reach::kSettled;
  }
}

uint64_t Survey::used_bytes() const {
  uint64_t blocks = 0;
  for (uint64_t word = 0; word < block_count_ / 64; ++word) blocks += std::popcount(used_blocks(word));
  uint64_t bytes = (blocks - slabs_.size()) * kBlockBytes;
  for (const uint32_t block : slabs_)
    bytes += std::popcount(used_objects(block)) * bytes_of(block_class(block).get());
  return bytes;
}

}  // namespace headpond::fs
