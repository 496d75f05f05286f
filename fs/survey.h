// The mark phase: one pass over a pool's core state that finds what is alive, what storage that uses, and
// what is wrong. Both recovery and the verifier are built on it. It trusts nothing but the checked
// superblock.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "fs/format.h"

namespace headpond::fs {

class Survey {
 public:
  // With `mend`, each problem other than a lost inode is put right in the pool, or what it spoils is dropped.
  // That can bring others to light, so survey again until only lost inodes remain.
  Survey(char* pool, bool mend);

  void report(std::string problem);  // Any thread may add one.
  uint64_t problem_count() const { return problem_count_; }
  const std::vector<std::string>& problems() const { return problems_; }  // The first hundred.

  const std::vector<InodeId>& inodes() const {
    return inodes_;
  }                                                           // All that are alive, in order; then the lost.
  const std::vector<InodeId>& lost() const { return lost_; }  // They have contents, and no name.
  const std::vector<Offset>& entries() const { return entries_; }

  // A bit for each of 64 blocks that is in a run, is a slab, or holds the pool's tables.
  uint64_t used_blocks(uint64_t word) const { return used_blocks_[word].get(); }
  // A bit for each live object of a slab.
  uint64_t used_objects(uint32_t block) const { return used_objects_[slab_numbers_[block] - 1].get(); }
  uint64_t used_bytes() const;

  // The extents that are in the spill file, in its order.
  struct ColdLeaf {
    InodeId inode;
    Shared<Extent>* link;
  };
  const std::vector<ColdLeaf>& cold_leaves() const { return cold_leaves_; }

 private:
  enum class Reach : uint8_t { kUnknown, kBeingFollowed, kSettled };
  struct Facts {
    Offset entry;
    uint32_t names;
    uint32_t subdirectories;
    bool has_children;
    Reach reach;
  };
  struct HashedEntry {
    uint64_t hash;
    Offset offset;
    auto operator<=>(const HashedEntry&) const = default;
  };

  // Zeros that take no memory until they are written.
  template <typename T>
  using Sparse = std::unique_ptr<T[], decltype(&std::free)>;

  template <typename T>
  T& at(Offset offset) const {
    return *reinterpret_cast<T*>(pool_ + raw(offset));
  }
  Inode& inode(InodeId id) const { return at<Inode>(offset_of(id)); }
  Shared<Class>& block_class(uint64_t block) const { return at<Shared<Class>>(classes_ + block); }
  Facts& facts(InodeId id);
  bool is_object(Offset offset, Class of) const;
  bool is_inode(InodeId id) const;
  bool is_kept(InodeId id) const {  // In the shared tree, where its names may be on other nodes.
    return (at<Superblock>(Offset::kNone).added_features.get() & kSharedFeature) != 0 &&
           inode(id).keeping.get() != Inode::kByName;
  }

  template <typename T>
  void report(std::string problem, T& field, const T& mended);
  template <typename T>
  void report(std::string problem, Shared<T>& word, std::type_identity_t<T> mended);

  // In survey.cc: slabs and names.
  void find_slabs();
  void check_root();
  const char* fault_of(Entry& entry, Class of);
  std::vector<HashedEntry> find_entries();
  void drop_duplicates(std::vector<HashedEntry>& found);
  void count_names();
  void check_reach(InodeId directory);

  // In survey_inodes.cc: inodes and their storage.
  bool mark(Offset offset, Class of);
  bool mark_blob(Extent blob, uint64_t max_bytes);
  uint64_t check_tree(InodeId id, Shared<Extent>& link, int level);
  void check_contents(InodeId id);
  void check_inode(InodeId id);
  void check_inodes();
  void check_cold_leaves();

  char* pool_;
  bool mend_;
  uint64_t block_count_;
  Offset classes_;
  Offset storage_;
  InodeId root_;

  Sparse<Shared<uint64_t>> used_blocks_;
  Sparse<uint32_t> slab_numbers_;  // For each slab, from 1; those of inodes come first.
  std::vector<uint32_t> slabs_;
  size_t inode_slab_count_ = 0;
  std::vector<Shared<uint64_t>> used_objects_;
  std::vector<Facts> facts_;

  std::mutex results_;
  uint64_t problem_count_ = 0;
  std::vector<std::string> problems_;
  std::vector<InodeId> inodes_, lost_;
  std::vector<Offset> entries_;
  std::vector<ColdLeaf> cold_leaves_;
};

// Writes back what a survey mends.
void persist_mend(const void* address, size_t bytes);

template <typename T>
void Survey::report(std::string problem, T& field, const T& mended) {
  report(std::move(problem));
  if (!mend_) return;
  field = mended;
  persist_mend(&field, sizeof(field));
}

template <typename T>
void Survey::report(std::string problem, Shared<T>& word, std::type_identity_t<T> mended) {
  report(std::move(problem));
  if (!mend_) return;
  word.set(mended);
  persist_mend(&word, sizeof(word));
}

inline std::string about(InodeId id) { return "inode " + std::to_string(raw(id)); }

}  // namespace headpond::fs
