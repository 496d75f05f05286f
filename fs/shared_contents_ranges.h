// A set of a file's bytes, in auxiliary state: a skip list of ranges that neither overlap nor touch.
#pragma once

#include "fs/transaction.h"

namespace headpond::fs {

struct ByteRange {
  static constexpr uint64_t kNever = UINT64_MAX;
  uint64_t first = kNever, end = kNever;

  uint64_t bytes() const { return end - first; }
  bool operator==(const ByteRange&) const = default;
};

// All but reach_unlocked require the lock that guards `head`, and changes a ChangeScope. A thread that is
// killed in add() leaves all that was there, and perhaps some of what it was adding.
class RangeList {
 public:
  // `unlinks` is for a list that has readers with no lock.
  RangeList(Session& session, Shared<Line>& head, Shared<uint32_t>* unlinks = nullptr)
      : session_(session), head_(head), unlinks_(unlinks) {}

  uint64_t count() const;
  uint64_t end() const;  // Of the last range, or 0.

  // The first range that ends after `offset`. It starts at kNever if there is none.
  ByteRange next(uint64_t offset) const;

  // Where the range that holds `offset` ends, or else `offset`. Without the lock it may miss one.
  uint64_t reach(uint64_t offset) const;
  uint64_t reach_unlocked(uint64_t offset) const;

  Status add(ByteRange range);   // ENOSPC, with nothing added.
  void remove(ByteRange range);  // For lack of room it may remove the rest of a range that it splits.
  void clear();                  // Which leaves `head` kNone.

 private:
  static constexpr unsigned kLevels = 12;
  struct Link {
    Shared<uint64_t> first;  // In the head, the count.
    Shared<uint64_t> end;
    Shared<Line> next[kLevels];
  };
  static_assert(sizeof(Link) == kLineBytes);
  using Trail = Link* [kLevels];

  Link& link(Line line) const { return session_.volume().at<Link>(line); }
  Line find(uint64_t end, Trail& trail) const;
  Status insert(ByteRange range, const Trail& trail);
  void stage_unlink(Transaction& transaction, Line line);
  void unlink(Line line);

  Session& session_;
  Shared<Line>& head_;
  Shared<uint32_t>* unlinks_;
};

}  // namespace headpond::fs
