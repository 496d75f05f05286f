// Finds the pages that programs have stored to through mappings, by a hash of each. So a page that a node has
// only read is never published. The hashes are in the log too.
#pragma once

#include "services/sharing/contents/own_copy.h"

namespace headpond::services::contents {

// Of one file, and for one thread at a time.
class WatchedPages {
 public:
  static constexpr size_t kGroupPages = 64;

  WatchedPages(Context& context, GlobalId id) : context_(context), id_(id) {}

  bool empty() const { return groups_.empty(); }
  void restore(uint64_t group, const Numbers& hashes);

  void watch(OwnCopy& copy, ByteRange range);
  void forget();

  // Makes the pages of the range that have changed dirty.
  void collect(OwnCopy& copy, ByteRange range);
  // After the daemon's own change to the range, which collect() came before.
  void accept(OwnCopy& copy, ByteRange range);
  // Runs `change`, which may shorten the copy, but not to less than `size`. What it zeroes is no store.
  void around_cut(OwnCopy& copy, uint64_t size, const std::function<void()>& change);

  // Leaves out the pages that held only zeros, so that no store to them is ever zeroed.
  Ranges without_blank(const Ranges& ranges) const;

 private:
  enum class Look { kWatch, kCollect, kAccept };
  using Hashes = std::array<uint64_t, kGroupPages>;  // 0 for a page that is not watched.

  void look(OwnCopy& copy, ByteRange range, Look purpose);
  void for_each_group(ByteRange range, const std::function<void(uint64_t group, ByteRange pages)>& visit);
  // Of the pages that are watched, or else of those that are not. Gives the ones that have changed.
  static Ranges rehash(OwnCopy& copy, Hashes& hashes, ByteRange range, bool unwatched);

  Context& context_;
  const GlobalId id_;
  std::map<uint64_t, Hashes> groups_;
};

}  // namespace headpond::services::contents
