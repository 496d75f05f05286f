#include "fs/shared_contents_ranges.h"

#include "fs/unlocked_read.h"

namespace headpond::fs {

// The first link that ends at `end` or later. `trail` gets the last before it on each level. Needs a head.
Line RangeList::find(uint64_t end, Trail& trail) const {
  Link* at = &link(head_.get());
  for (unsigned level = kLevels; level-- > 0;) {
    for (Line next; (next = at->next[level].get()) != Line::kNone && link(next).end.get() < end;)
      at = &link(next);
    trail[level] = at;
  }
  return at->next[0].get();
}

uint64_t RangeList::count() const { return head_.get() == Line::kNone ? 0 : link(head_.get()).first.get(); }

uint64_t RangeList::end() const {
  if (head_.get() == Line::kNone) return 0;
  Trail trail;
  find(ByteRange::kNever, trail);
  return trail[0]->end.get();
}

ByteRange RangeList::next(uint64_t offset) const {
  Trail trail;
  const Line line = head_.get() == Line::kNone ? Line::kNone : find(offset + 1, trail);
  return line == Line::kNone ? ByteRange{} : ByteRange{link(line).first.get(), link(line).end.get()};
}

uint64_t RangeList::reach(uint64_t offset) const {
  const ByteRange range = next(offset);
  return range.first <= offset ? range.end : offset;
}

uint64_t RangeList::reach_unlocked(uint64_t offset) const {
  const uint32_t unlinks = unlinks_->get();
  const UnlockedRead unlocked;  // Until `unlinks` is compared, which comes before any Line is followed.
  const Line head = head_.get();
  if (head == Line::kNone) return offset;
  const Link* at = &link(head);
  for (unsigned level = kLevels; level-- > 0;) {
    for (Line next; (next = at->next[level].get()) != Line::kNone; at = &link(next)) {
      if (unlinks_->get() != unlinks) return offset;
      const ByteRange range{link(next).first.get(), link(next).end.get()};
      if (range.first > offset) break;
      if (range.end > offset) return unlinks_->get() == unlinks ? range.end : offset;
    }
  }
  return offset;
}

Status RangeList::insert(ByteRange range, const Trail& trail) {
  Transaction transaction(session_);
  const Offset offset = transaction.allocate(Class::kRecord);
  if (offset == Offset::kNone) return ENOSPC;
  const Line line = session_.volume().line_at(offset);
  // Each level has a quarter of the links of the one below.
  uint64_t hash = (range.first ^ raw(line)) * 0x9e37'79b9'7f4a'7c15;
  hash = (hash ^ hash >> 32) * 0x9e37'79b9'7f4a'7c15;
  const unsigned height = 1 + std::countl_zero(hash) / 2;
  Link& fresh = link(line);
  fresh.first.set(range.first);
  fresh.end.set(range.end);
  for (unsigned level = 0; level < kLevels; ++level) {
    fresh.next[level].set(level < height ? trail[level]->next[level].get() : Line::kNone);
    if (level < height) transaction.set(trail[level]->next[level], line);
  }
  transaction.add(link(head_.get()).first, 1);
  transaction.commit();
  return 0;
}

void RangeList::stage_unlink(Transaction& transaction, Line line) {
  Trail trail;
  find(link(line).end.get(), trail);
  for (unsigned level = 0; level < kLevels && trail[level]->next[level].get() == line; ++level)
    transaction.set(trail[level]->next[level], link(line).next[level].get());
  transaction.add(link(head_.get()).first, -1);
  if (unlinks_ != nullptr) transaction.add(*unlinks_, 1);
  transaction.retire(line, Class::kRecord);
}

void RangeList::unlink(Line line) {
  Transaction transaction(session_);
  stage_unlink(transaction, line);
  transaction.commit();
}

Status RangeList::add(ByteRange range) {
  if (head_.get() == Line::kNone) {
    Transaction transaction(session_);
    const Offset offset = transaction.allocate(Class::kRecord);
    if (offset == Offset::kNone) return ENOSPC;
    Link& head = session_.volume().at<Link>(offset);
    head.first.set(0);
    head.end.set(0);
    for (Shared<Line>& next : head.next) next.set(Line::kNone);
    transaction.set(head_, session_.volume().line_at(offset));
    transaction.commit();
  }
  Trail trail;
  const Line line = find(range.first, trail);
  if (line == Line::kNone || link(line).first.get() > range.end) return insert(range, trail);

  Link& grown = link(line);
  if (range.first < grown.first.get()) grown.first.set(range.first);
  for (Line next; (next = grown.next[0].get()) != Line::kNone && link(next).first.get() <= range.end;) {
    Transaction transaction(session_);
    transaction.set(grown.end, link(next).end.get());
    stage_unlink(transaction, next);
    transaction.commit();
  }
  if (range.end > grown.end.get()) grown.end.set(range.end);
  return 0;
}

void RangeList::remove(ByteRange range) {
  while (head_.get() != Line::kNone) {
    Trail trail;
    const Line line = find(range.first + 1, trail);
    if (line == Line::kNone || link(line).first.get() >= range.end) return;
    Link& met = link(line);
    const uint64_t end = met.end.get();
    if (met.first.get() < range.first) {
      met.end.set(range.first);
      if (end > range.end) add({range.end, end});
    } else if (end > range.end) {
      met.first.set(range.end);
    } else {
      unlink(line);
    }
  }
}

void RangeList::clear() {
  const Line head = head_.get();
  if (head == Line::kNone) return;
  while (link(head).next[0].get() != Line::kNone) unlink(link(head).next[0].get());
  Transaction transaction(session_);
  transaction.set(head_, Line::kNone);
  if (unlinks_ != nullptr) transaction.add(*unlinks_, 1);
  transaction.retire(head, Class::kRecord);
  transaction.commit();
}

}  // namespace headpond::fs
